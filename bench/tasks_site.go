package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology/export"
)

//go:embed celery_peer.py
var celeryPeer []byte

// tick is how many tasks a peer process reports with one byte of output.
const tick = 100

// taskLoad is the setting of one comparison.
type taskLoad struct {
	queue string
	redis bool
	// fromPython sends messages as Celery does: with all its headers, and never through the delay queues.
	fromPython bool
}

func (l taskLoad) String() string {
	text := l.queue + " queue"
	if l.redis {
		text += ", results in Redis"
	}
	if l.fromPython {
		text += ", all of Celery's headers"
	}
	return text
}

// taskSite is one run's vhost, Redis and peer processes.
type taskSite struct {
	*harness.Run
	taskLoad
	vhost    *harness.VHost
	config   task.Config
	redisURL string
	ticks    *os.File // what the peers write to output
	output   *os.File
}

func (l taskLoad) side(name string, run func(*taskSite, context.Context) error) harness.Side {
	return harness.Side{Name: name, Run: func(ctx context.Context, r *harness.Run) (err error) {
		s := &taskSite{Run: r, taskLoad: l}
		if s.vhost, err = r.VHost(ctx, fmt.Sprintf(
			"version: 1\nqueues: {%s: {type: %s}}\nroutes: [{task: empty, queue: %[1]s}]\ndelayed_delivery: {max: 2h}\n", workQueue, l.queue,
		)); err != nil {
			return err
		}
		s.config = task.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Results: task.ResultsDisabled}
		if l.redis {
			server, err := testbed.StartRedis(ctx)
			if err != nil {
				return err
			}
			r.Cleanup(func() error { server.Stop(); return nil })
			s.config.Results, s.redisURL = server.URL, server.URL
		}
		if s.ticks, s.output, err = os.Pipe(); err != nil {
			return err
		}
		r.Cleanup(func() error { return errors.Join(s.ticks.Close(), s.output.Close()) })
		return run(s, ctx)
	}}
}

// fill submits empty tasks from one goroutine, and waits for their confirms.
func (s *taskSite) fill(ctx context.Context, count int, opts ...task.Option) error {
	config := s.config
	if s.fromPython {
		config.PublishHooks = []publisher.Hook{sendAsCelery}
	}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close(ctx)
	// The window has room for fewer than this, so a task has its confirm before its place is needed.
	pending := make(chan *task.Pending[struct{}], 8192)
	for n := 0; n < count || len(pending) > 0; {
		if n == count || len(pending) == cap(pending) {
			if _, err := (<-pending).Wait(ctx); err != nil {
				return err
			}
			continue
		}
		p, err := emptyTask.DelayAsync(ctx, client, struct{}{}, opts...)
		if err != nil {
			return err
		}
		pending <- p
		n++
	}
	return nil
}

func sendAsCelery(_ context.Context, m *publisher.Message) func(error) {
	headers := map[string]any{
		"lang": "py", "root_id": m.ID, "shadow": nil, "eta": nil, "expires": nil, "group": nil, "group_index": nil, "retries": 0, "timelimit": []any{nil, nil},
		"parent_id": nil, "argsrepr": "()", "kwargsrepr": "{}", "origin": "gen1234@host", "ignore_result": true,
		"replaced_task_nesting": 0, "stamped_headers": nil, "stamps": map[string]any{},
	}
	maps.Copy(headers, m.Headers)
	m.Headers, m.Delay, m.ReplyTo = headers, 0, "6f1c0b9e-3d52-4a7b-9c11-0e8f5a2d7b43"
	m.CorrelationID, m.ContentEncoding = m.ID, "utf-8"
	m.Body = []byte(`[[], {}, {"callbacks": null, "errbacks": null, "chain": null, "chord": null}]`)
	return nil
}

func (s *taskSite) startCeleryWorker(ctx context.Context) (int, error) {
	return s.startPython(ctx, "-m", "celery", "--quiet", "-A", "celery_peer", "worker", "-Q", workQueue, "--pool", "solo", "--concurrency", "1",
		"--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "error")
}

func (s *taskSite) startPython(ctx context.Context, args ...string) (int, error) {
	python, err := testbed.FindPython()
	if err != nil {
		return 0, err
	}
	settings, err := export.Celery(s.vhost.Topology)
	if err := errors.Join(err,
		os.WriteFile(filepath.Join(s.vhost.Dir, "celeryconfig.py"), []byte(settings), 0o600),
		os.WriteFile(filepath.Join(s.vhost.Dir, "celery_peer.py"), celeryPeer, 0o600),
	); err != nil {
		return 0, err
	}
	return s.start(exec.CommandContext(ctx, python, args...))
}

func (s *taskSite) startGoWorker(ctx context.Context) (int, error) {
	program := filepath.Join(s.vhost.Dir, "taskworker")
	if out, err := exec.CommandContext(ctx, "go", "-C", "bench", "build", "-o", program, "./taskworker").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build the worker, from the top of the checkout: %w: %s", err, out)
	}
	return s.start(exec.CommandContext(ctx, program))
}

func (s *taskSite) start(cmd *exec.Cmd) (pid int, err error) {
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.vhost.Dir, s.output, os.Stderr
	cmd.Env = append(os.Environ(), "BROKER="+s.vhost.URL, "BACKEND="+s.redisURL, "C_FORCE_ROOT=1", "PYTHONWARNINGS=ignore")
	process, err := child.Start(cmd)
	if err != nil {
		return 0, err
	}
	s.Cleanup(func() error { process.Kill(); return nil })
	s.Watch(cmd.Process.Pid)
	return cmd.Process.Pid, nil
}

func (s *taskSite) awaitTicks(n int) error {
	_ = s.ticks.SetReadDeadline(time.Now().Add(2 * time.Minute))
	if got, err := io.CopyN(io.Discard, s.ticks, int64(n)); err != nil {
		return fmt.Errorf("the peer did %d of %d tasks: %w", got*tick, n*tick, err)
	}
	return nil
}

// awaitQueue waits until a queue holds count messages.
func (s *taskSite) awaitQueue(ctx context.Context, name string, count int) error {
	conn, err := amqp.Dial(s.vhost.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		q, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || q.Messages == count {
			return err
		}
		if !broker.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("%s holds %d messages, not %d", name, q.Messages, count)
		}
	}
}

func (s *taskSite) checkResults(count int) error {
	if !s.redis {
		return nil
	}
	options, err := redis.ParseURL(s.redisURL)
	if err != nil {
		return err
	}
	client := redis.NewClient(options)
	defer client.Close()
	stored, err := client.DBSize(context.Background()).Result()
	if err == nil && stored < int64(count) {
		err = fmt.Errorf("%d results are stored, for %d tasks", stored, count)
	}
	return err
}
