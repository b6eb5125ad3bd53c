package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/topology"
)

// A controlMethod is one subcommand of control.
type controlMethod struct {
	name, args, summary, example string
	flags                        []cli.Flag
	// command makes the command from the arguments. Its error is a usage error.
	command func(*invocation) (control.Command, error)
	// heading and rows make the table of the replies. Without them, a reply is a verdict.
	heading []string
	rows    func(control.Reply) ([][]string, error)
}

func controlCommand() command {
	group := command{
		name:    "control",
		summary: "inspect and steer running workers, Go and Python",
		about: `Sends a command to every worker in the vhost, or to those that --worker or
--pattern choose, and prints their replies. It fails if a worker refuses, if a
named one does not reply, or if none does. A change lasts until the worker stops.`,
		examples: []string{"amqproute control ping", "amqproute control autoscale --min 2 --max 64 --pattern 'sms@*'"},
	}
	for _, m := range append(controlReports(), controlChanges()...) {
		group.subcommands = append(group.subcommands, m.subcommand(m.run))
	}
	shutdown := controlMethod{
		name: "shutdown", summary: "have workers finish their running tasks and stop",
		example: "--worker sms@host1", flags: []cli.Flag{yesFlag()},
	}
	group.subcommands = append(group.subcommands, shutdown.subcommand(runShutdown))
	return group
}

func (m controlMethod) subcommand(run func(context.Context, *invocation) error) command {
	return command{
		name: m.name, args: m.args, summary: m.summary, run: run,
		examples: []string{strings.TrimSpace("amqproute control " + m.name + " " + m.example)},
		flags: append(m.flags,
			&cli.StringSliceFlag{Name: "worker", Aliases: []string{"d", "destination"}, Usage: "only the worker of this `NAME`; repeatable"},
			&cli.StringFlag{Name: "pattern", Usage: "only the workers whose names match this `GLOB`"},
			durationFlag("timeout", "1s", "wait this `DURATION` for the next reply"),
		),
	}
}

func always(c control.Command) func(*invocation) (control.Command, error) {
	return func(*invocation) (control.Command, error) { return c, nil }
}

func controlChanges() []controlMethod {
	queueFlag := func() cli.Flag {
		return &cli.StringFlag{Name: "queue", Usage: "only this `QUEUE` of a Go worker, which has a pool for each"}
	}
	return []controlMethod{
		{
			name: "add_consumer", args: "QUEUE", summary: "start taking tasks from a queue", example: "mail",
			command: func(in *invocation) (control.Command, error) { return control.AddConsumer(in.Args().First()), nil },
		},
		{
			name: "cancel_consumer", args: "QUEUE", summary: "stop taking tasks from a queue", example: "mail",
			command: func(in *invocation) (control.Command, error) { return control.CancelConsumer(in.Args().First()), nil },
		},
		{
			name: "rate_limit", args: "TASK RATE", summary: "limit how often a task starts; 0 lifts the limit", example: "sms.send_code 10/m",
			command: func(in *invocation) (control.Command, error) {
				_, err := topology.ParseRate(in.Args().Get(1))
				return control.RateLimit(in.Args().First(), in.Args().Get(1)), err
			},
		},
		{
			name: "time_limit", args: "TASK DURATION", summary: "limit how long a task runs; 0 lifts the limit", example: "report.sales 5m",
			command: func(in *invocation) (control.Command, error) {
				limit, err := topology.ParseDuration(in.Args().Get(1))
				return control.TimeLimit(in.Args().First(), limit, 0), err
			},
		},
		{
			name: "autoscale", summary: "have concurrency follow the backlog within a range", example: "--min 2 --max 64",
			flags: []cli.Flag{countFlag("min", "run at least `N` tasks at once"), countFlag("max", "run at most `N` tasks at once"), queueFlag()},
			command: func(in *invocation) (control.Command, error) {
				least, most := in.Int("min"), in.Int("max")
				if least == 0 || most < least {
					return control.Command{}, errors.New("give --min, and a --max that is no lower")
				}
				return forQueue(in, control.Autoscale(least, most)), nil
			},
		},
		{
			name: "pool_grow", args: "[N]", summary: "run N more tasks at once, by default 1", example: "4 --queue sms",
			flags: []cli.Flag{queueFlag()}, command: poolChange(control.PoolGrow),
		},
		{
			name: "pool_shrink", args: "[N]", summary: "run N fewer tasks at once, by default 1", example: "4 --queue sms",
			flags: []cli.Flag{queueFlag()}, command: poolChange(control.PoolShrink),
		},
		{
			name: "revoke", args: "ID...", summary: "skip tasks that have not started", example: "order-1042 --terminate",
			flags: []cli.Flag{&cli.BoolFlag{Name: "terminate", Usage: "also stop those that are running"}},
			command: func(in *invocation) (control.Command, error) {
				if in.Bool("terminate") {
					return control.Terminate(in.Args().Slice()...), nil
				}
				return control.Revoke(in.Args().Slice()...), nil
			},
		},
		{name: "enable_events", summary: "send events about tasks", command: always(control.EnableEvents())},
		{name: "disable_events", summary: "stop sending events about tasks", command: always(control.DisableEvents())},
	}
}

func poolChange(change func(int) control.Command) func(*invocation) (control.Command, error) {
	return func(in *invocation) (control.Command, error) {
		if !in.Args().Present() {
			return forQueue(in, change(1)), nil
		}
		n, err := strconv.Atoi(in.Args().First())
		if err != nil || n < 1 {
			return control.Command{}, fmt.Errorf("N is a whole number from 1, not %q", in.Args().First()) //nolint:staticcheck // N is the argument's name
		}
		return forQueue(in, change(n)), nil
	}
}

func forQueue(in *invocation, c control.Command) control.Command {
	if in.IsSet("queue") {
		return c.ForQueue(in.String("queue"))
	}
	return c
}

// workers reads the flags that choose workers, and makes a client. The caller closes it.
func (in *invocation) workers() (*control.Client, control.Target, error) {
	to := control.Target{Pattern: in.String("pattern"), Wait: in.duration("timeout")}
	for _, list := range in.StringSlice("worker") {
		for name := range strings.SplitSeq(list, ",") { // as celery's -d takes them
			to.Workers = append(to.Workers, strings.TrimSpace(name))
		}
	}
	// An unset shell variable must not turn a command for one worker into one for all.
	if slices.Contains(to.Workers, "") || in.IsSet("pattern") && to.Pattern == "" || in.IsSet("queue") && in.String("queue") == "" {
		return nil, to, in.usagef("--worker, --pattern and --queue must not be empty")
	}
	config := control.Config{URL: in.url(), Logger: in.log}
	topo, err := in.optionalTopology()
	if err != nil {
		return nil, to, err
	}
	if topo != nil {
		config.VHost = topo.VHost
	}
	client, err := control.NewClient(config)
	return client, to, err
}

func (m controlMethod) run(ctx context.Context, in *invocation) error {
	c, err := m.command(in)
	if err != nil {
		return in.usagef("%v", err)
	}
	client, to, err := in.workers()
	if err != nil {
		return err
	}
	defer client.Close()
	replies, err := client.Call(ctx, c, to)
	return errors.Join(m.show(in, replies), err)
}

// show prints the replies, and returns the refusals among them.
func (m controlMethod) show(in *invocation, replies []control.Reply) error {
	if m.rows == nil {
		m.heading = []string{"REPLY"}
		m.rows = func(r control.Reply) ([][]string, error) { return [][]string{{r.OK()}}, r.Err() }
	}
	var problems []error
	table := [][]string{append([]string{"WORKER"}, m.heading...)}
	for _, reply := range replies {
		if in.Bool("json") {
			problems = append(problems, reply.Err(), in.json(struct {
				Worker string          `json:"worker"`
				Reply  json.RawMessage `json:"reply"`
			}{reply.Worker, reply.Value}))
			continue
		}
		rows, err := m.rows(reply)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		if len(rows) == 0 {
			rows = [][]string{slices.Repeat([]string{"-"}, len(m.heading))}
		}
		for _, row := range rows {
			table = append(table, append([]string{reply.Worker}, row...))
		}
	}
	if len(table) > 1 {
		in.table(table)
	}
	return errors.Join(problems...)
}

// runShutdown finds the workers with a ping, since Python ones stop without a reply.
func runShutdown(ctx context.Context, in *invocation) error {
	client, to, err := in.workers()
	if err != nil {
		return err
	}
	defer client.Close()
	replies, silent := client.Call(ctx, control.Ping(), to)
	if len(replies) == 0 {
		return silent
	}
	names := make([]string, len(replies))
	for i, reply := range replies {
		names[i] = reply.Worker
	}
	if len(to.Workers) == 0 {
		if err := in.confirm(ctx, fmt.Sprintf("Shut down %s (%s)?", plural(len(names), "worker"), strings.Join(names, ", "))); err != nil {
			return err
		}
	}
	if err := client.Send(ctx, control.Shutdown(), control.Target{Workers: names}); err != nil {
		return err
	}
	for i := range replies {
		replies[i].Value = json.RawMessage(`{"ok":"told to shut down"}`)
	}
	return errors.Join(controlMethod{}.show(in, replies), silent)
}
