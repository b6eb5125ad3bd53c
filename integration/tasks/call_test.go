package tasks_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

func TestEachFormOfCallGetsItsResult(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		res, err := add.Delay(s.ctx, s.client, pair{2, 3}, task.ID("own id"))
		require.NoError(s, err)
		state, err := res.State(s.ctx)
		require.NoError(s, err)
		require.Equal(s, protocol.Pending, state)

		s.work(nil)
		require.Equal(s, 5, get(s, res))
		require.Equal(s, 5, get(s, res), "a result can be read again")
		require.Equal(s, "own id", res.ID)

		pending, err := add.DelayAsync(s.ctx, s.client, pair{4, 4}, task.Compress())
		require.NoError(s, err)
		res, err = pending.Wait(s.ctx)
		require.NoError(s, err)
		require.Equal(s, 8, get(s, res))
		require.Equal(s, res.ID, pending.ID())

		untyped, err := s.client.Send(s.ctx, "go.add", []any{1}, map[string]any{"y": 9})
		require.NoError(s, err)
		require.Equal(s, "10", string(get(s, untyped)))

		inputs := make([]pair, 300)
		for i := range inputs {
			inputs[i] = pair{i, i}
		}
		results, err := add.DelayBatch(s.ctx, s.client, inputs)
		require.NoError(s, err)
		for i, res := range results {
			require.Equal(s, 2*i, get(s, res))
		}
	})
}

func TestACallThatCannotBeSentSaysWhy(t *testing.T) {
	s := byReply(t, oneQueue)
	_, err := add.Delay(s.ctx, s.client, pair{}, task.Countdown(time.Second))
	require.ErrorContains(t, err, "delayed_delivery")
	_, err = s.client.Send(s.ctx, "nowhere", nil, nil)
	require.ErrorIs(t, err, publisher.ErrUnroutable)
	_, err = echo.Delay(s.ctx, s.client, strings.Repeat("x", protocol.MaxBody))
	require.ErrorIs(t, err, protocol.ErrTooLarge)
	_, err = add.DelayBatch(s.ctx, s.client, []pair{{}, {}}, task.ID("same"))
	require.ErrorContains(t, err, "cannot share an ID")
	_, err = task.Start[int](s.ctx, s.client, task.Chord([]task.Step{add.With(pair{})}, sum.Piped()))
	require.ErrorContains(t, err, "needs a Redis URL")
	_, err = add.Result(s.client, "id").Get(s.ctx)
	require.ErrorIs(t, err, task.ErrNoResult)

	config := s.config
	config.Results = "redis://:secret@127.0.0.1:1:1/x"
	_, err = task.NewClient(s.ctx, config)
	require.ErrorContains(t, err, "is not a Redis URL")
	require.NotContains(t, err.Error(), "secret")
}

func TestAWorkerRefusesAQueueOnWhichATaskCouldNeverFail(t *testing.T) {
	s := byReply(t, strings.Replace(oneQueue, "retry: {delays: [100ms, 100ms]}", "dead_letter: none", 1))
	require.ErrorContains(t, s.newWorker(task.WorkerConfig{}).Run(s.ctx), "nowhere to park")
}

func TestARouteOverrideAndAPriority(t *testing.T) {
	s := byReply(t, strings.Replace(oneQueue, "queues:", "queues:\n  urgent: {type: classic, max_priority: 9, prefetch: 1}", 1))
	start[int](s, job.With(1, task.Queue("urgent"), task.Priority(1)))
	start[int](s, job.With(2, task.Queue("urgent"), task.Priority(9), task.Header("tenant", "acme")))
	seen := make(chan *task.Info, 2)
	w := s.newWorker(task.WorkerConfig{Queues: []string{"urgent"}})
	job.Handle(w, func(ctx context.Context, _ int) (int, error) { seen <- task.Current(ctx); return 0, nil })
	s.run(w)
	first := receive(s, seen)
	require.Equal(t, []any{"urgent", uint8(9), "acme"}, []any{first.Queue, first.Priority, first.Headers["tenant"]})
}

func TestACountdownWaitsInTheBroker(t *testing.T) {
	s := byReply(t, withDelays)
	w := s.work(func(ctx context.Context, _ int) (int, error) { return int(time.Since(task.Current(ctx).ETA)), nil })
	require.GreaterOrEqual(t, call[int](s, job.With(0, task.Countdown(600*time.Millisecond))), 0)

	// As Celery sends it: at once, with an eta header.
	m, err := (&protocol.Request{Task: "go.job", ID: "eta", ETA: time.Now().Add(time.Hour)}).Encode()
	require.NoError(t, err)
	channel := s.channel()
	for range 50 {
		require.NoError(t, channel.Publish("", "go", false, false, amqp.Publishing{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType}))
	}
	testbed.Eventually(t, "the tasks are in a delay queue and the worker holds none", func() bool {
		q, err := channel.QueueDeclarePassive("amqproute.delay.8s", true, false, false, false, nil)
		require.NoError(t, err)
		return q.Messages == 50 && w.Stats()[0].Held == 0
	})
}

func TestAnIgnoredResultIsNotStoredAndAStoredOneExpires(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.config.ResultExpiry = time.Second
	done := make(chan string, 2)
	s.run(s.newWorker(task.WorkerConfig{ConsumeHooks: []consumer.Hook{func(_ context.Context, m *consumer.Message, _ consumer.Outcome) { done <- m.ID }}}))
	state := func(id string) protocol.State {
		state, err := add.Result(s.client, id).State(s.ctx)
		require.NoError(t, err)
		return state
	}

	ignored := start[int](s, add.With(pair{}, task.IgnoreResult()))
	require.Equal(t, protocol.Pending, state(receive(s, done)))
	_, err := ignored.Get(s.ctx)
	require.ErrorIs(t, err, task.ErrNoResult)

	// A client without Redis gets a reply from a worker that has it.
	plain := s.config
	plain.Results = task.ResultsByReply
	res, err := add.Delay(s.ctx, s.newClient(plain), pair{1, 1})
	require.NoError(t, err)
	require.Equal(t, 2, get(s, res))
	testbed.Eventually(t, "the result has expired", func() bool { return state(res.ID) == protocol.Pending })
}

func TestACallByNameGetsAResultThatTheTaskWouldIgnore(t *testing.T) {
	s := byReply(t, oneQueue)
	w := s.newWorker(task.WorkerConfig{})
	task.Define[int, int]("go.quiet", task.IgnoreResult()).Handle(w, func(_ context.Context, n int) (int, error) { return n, nil })
	s.run(w)
	res, err := s.client.Send(s.ctx, "go.quiet", []any{7}, nil)
	require.NoError(t, err)
	require.Equal(t, "7", string(get(s, res)))
}

func TestObserversHooksAndMiddlewareSeeATask(t *testing.T) {
	s := withRedis(t, oneQueue)
	stages, release := make(chan task.Stage, 16), make(chan struct{})
	observers := []task.Observer{func(e task.Event) { stages <- e.Stage }}
	config := s.config
	config.Observers = observers
	config.PublishHooks = []publisher.Hook{func(_ context.Context, m *publisher.Message) func(error) {
		m.Priority = 3
		return nil
	}}
	res, err := job.Delay(s.ctx, s.newClient(config), 0)
	require.NoError(t, err)

	type key struct{}
	w := s.newWorker(task.WorkerConfig{Config: task.Config{Observers: observers}, TrackStarted: true, Middleware: []consumer.Middleware{
		func(next consumer.Handler) consumer.Handler {
			return func(ctx context.Context, m *consumer.Message) error {
				return next(context.WithValue(ctx, key{}, int(m.Priority)), m)
			}
		},
	}})
	job.Handle(w, func(ctx context.Context, _ int) (int, error) {
		if task.Current(ctx).Attempt == 1 {
			return 0, errors.New("once")
		}
		<-release
		priority, _ := ctx.Value(key{}).(int)
		return priority, nil
	})
	s.run(w)
	finish := sync.OnceFunc(func() { close(release) })
	defer finish()
	for _, want := range []task.Stage{task.Sent, task.Received, task.Started, task.Retried, task.Received, task.Started} {
		require.Equal(t, want, receive(s, stages))
	}
	state, err := res.State(s.ctx)
	require.NoError(t, err)
	require.Equal(t, protocol.Started, state)
	require.Equal(t, res.ID, w.Active()[0].ID)
	finish()
	require.Equal(t, task.Succeeded, receive(s, stages))
	require.Equal(t, 3, get(s, res))
}

func TestAClientFollowsANewTopology(t *testing.T) {
	s := byReply(t, oneQueue)
	s.work(nil)
	parse := func(file string) *topology.Topology {
		topo, err := topology.Parse("next.yaml", []byte(file))
		require.NoError(t, err)
		return topo
	}
	require.ErrorContains(t, s.client.SetTopology(parse(oneQueue+"vhost: other\n")), `vhost "other"`)
	require.Equal(t, 2, call[int](s, add.With(pair{1, 1})))
	require.NoError(t, s.client.SetTopology(parse(strings.Replace(oneQueue, `task: "#"`, "task: go.sum", 1))))
	_, err := add.Delay(s.ctx, s.client, pair{})
	require.ErrorIs(t, err, publisher.ErrNoRoute)
}
