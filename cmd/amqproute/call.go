package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// sendTimeout is how long call waits for the broker's confirm.
const sendTimeout = 30 * time.Second

func callCommand() command {
	return command{
		name:    "call",
		args:    "TASK",
		summary: "send a task to a Go or Celery worker, and print its id or its result",
		about: "With --wait, the result comes from the Redis at --results, or else by reply\n" +
			"through the broker. A task that fails makes the exit status 1.",
		examples: []string{
			"amqproute call math.add --args '[2, 3]' --wait",
			`amqproute call mail.welcome --kwargs '{"user": 42}' --countdown 10m`,
		},
		flags: append([]cli.Flag{
			&cli.StringFlag{Name: "args", Value: "[]", OnlyOnce: true, Usage: "positional arguments, as a `JSON` list"},
			&cli.StringFlag{Name: "kwargs", Value: "{}", OnlyOnce: true, Usage: "keyword arguments, as a `JSON` object"},
			durationFlag("countdown", "", "have the broker hold the task for `DURATION`"),
			&cli.StringFlag{Name: "eta", Usage: "have the broker hold the task until `TIME`, such as 2027-01-02T15:04:05+01:00"},
			durationFlag("expires", "", "revoke the task if it has not started within `DURATION`"),
			&cli.StringFlag{Name: "queue", Usage: "send to the queue `NAME`, whatever the routes say"},
			&cli.StringFlag{Name: "id", Usage: "the task's `ID`", DefaultText: "a random UUID"},
			&cli.Uint8Flag{Name: "priority", Config: cli.IntegerConfig{Base: 10}, Usage: "a priority `N` from 0 to 255"},
		}, waitFlags()...),
		run: runCall,
	}
}

func resultCommand() command {
	return command{
		name:    "result",
		args:    "ID",
		summary: "print a task's state and result from Redis",
		about: "A task that is unknown, or whose result has expired, is PENDING. One that failed\n" +
			"or was revoked makes the exit status 1.",
		examples: []string{
			"amqproute result 6f1c0b9e-3d52-4a7b-9c11-0e8f5a2d7b43 --results redis://localhost",
			`amqproute result "$(amqproute call report.sales)" --wait --timeout 5m`,
		},
		flags: waitFlags(),
		run:   runResult,
	}
}

func waitFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "wait", Usage: "wait for the task to finish, and print its result as JSON"},
		durationFlag("timeout", "", "with --wait, give up after `DURATION`"),
	}
}

func runCall(ctx context.Context, in *invocation) error {
	args, opts, err := in.taskCall()
	if err != nil {
		return err
	}
	topo, err := in.topology()
	if err != nil {
		return err
	}
	config := task.Config{URL: in.url(), Topology: topo, Results: task.ResultsDisabled, Logger: in.log}
	if in.Bool("wait") {
		config.Results = in.String("results")
		opts = append(opts, task.KeepResult())
	}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close(context.WithoutCancel(ctx))
	sending, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	res, err := task.Define[protocol.Arguments, protocol.Value](in.Args().First()).Delay(sending, client, args, opts...)
	switch {
	case err != nil:
		return err
	case in.Bool("wait"):
		return in.awaitResult(ctx, res.ID, res.Get)
	}
	return in.result(map[string]string{"id": res.ID}, "%s", res.ID)
}

func (in *invocation) taskCall() (args protocol.Arguments, opts []task.Option, err error) {
	if err := json.Unmarshal([]byte(in.String("args")), &args.Args); err != nil {
		return args, nil, in.usagef(`--args takes a JSON list, such as '[2, "three"]', not %.80q`, in.String("args"))
	}
	if err := json.Unmarshal([]byte(in.String("kwargs")), &args.Kwargs); err != nil {
		return args, nil, in.usagef(`--kwargs takes a JSON object, such as '{"user": 42}', not %.80q`, in.String("kwargs"))
	}
	opts = []task.Option{task.ID(in.String("id")), task.Queue(in.String("queue")), task.Priority(in.Uint8("priority")), task.Countdown(in.duration("countdown"))}
	if in.IsSet("expires") {
		opts = append(opts, task.Expires(in.duration("expires")))
	}
	if in.IsSet("eta") {
		eta, err := time.Parse(time.RFC3339, in.String("eta"))
		if err != nil {
			return args, nil, in.usagef("--eta takes a time with its offset, such as 2027-01-02T15:04:05+01:00, not %.80q", in.String("eta"))
		}
		if in.IsSet("countdown") {
			return args, nil, in.usagef("give --countdown or --eta, not both")
		}
		opts = append(opts, task.ETA(eta))
	}
	return args, opts, in.checkWait()
}

func (in *invocation) checkWait() error {
	if in.IsSet("timeout") && !in.Bool("wait") {
		return in.usagef("--timeout goes with --wait")
	}
	return nil
}

func (in *invocation) awaitResult(ctx context.Context, id string, get func(context.Context) (protocol.Value, error)) error {
	if timeout := in.duration("timeout"); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	value, err := get(ctx)
	if _, failed := errors.AsType[*task.Exception](err); failed {
		return fmt.Errorf("task %s failed: %w", id, err)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no result within %s, and the task may still run: %w", in.String("timeout"), err)
	case err != nil:
		return err
	}
	return in.json(value)
}

func runResult(ctx context.Context, in *invocation) error {
	if in.String("results") == "" {
		return in.usagef("results are read from Redis: give its URL in --results or AMQPROUTE_RESULTS")
	}
	if err := in.checkWait(); err != nil {
		return err
	}
	store, err := result.New(result.Config{URL: in.String("results")})
	if err != nil {
		return err
	}
	defer store.Close()
	status, err := store.Get(ctx, in.Args().First())
	if err != nil {
		return err
	}
	if !in.Bool("wait") {
		return in.showStatus(&status)
	}
	return in.awaitResult(ctx, status.ID, func(ctx context.Context) (protocol.Value, error) {
		if err := store.Watch(ctx, []string{status.ID}, func(s protocol.Status) bool {
			status = s
			return s.State.Done() || s.State == protocol.Ignored
		}); err != nil {
			return nil, err
		}
		if status.State == protocol.Ignored {
			return nil, fmt.Errorf("task %s has ended, but its worker gives no result", status.ID)
		}
		return status.Result, status.Err()
	})
}

func (in *invocation) showStatus(s *protocol.Status) error {
	view := struct {
		ID        string         `json:"id"`
		State     protocol.State `json:"state"`
		Result    protocol.Value `json:"result,omitempty"`
		Error     string         `json:"error,omitempty"`
		Traceback string         `json:"traceback,omitempty"`
		Finished  time.Time      `json:"finished,omitzero"`
	}{ID: s.ID, State: s.State, Traceback: s.Traceback, Finished: s.Finished}
	text := string(s.State)
	if err := s.Err(); err != nil {
		view.Error, text = err.Error(), text+" "+err.Error()
	} else if s.State != protocol.Pending {
		view.Result, text = s.Result, text+" "+string(s.Result)
	}
	if err := in.result(view, "%s", text); err != nil || !s.State.Done() || s.State == protocol.Success {
		return err
	}
	return exitFailure
}
