package tasks_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

func TestRetriesFollowTheQueueAndThenTheCallerGetsTheError(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		hooked := make(chan string, 1)
		w := s.newWorker(task.WorkerConfig{OnFailure: func(_ context.Context, r *protocol.Request, err error) {
			hooked <- fmt.Sprint(r.Task, ": ", err)
			panic("a hook that panics must not keep the task from being parked")
		}})
		job.Handle(w, func(ctx context.Context, succeedAt int) (int, error) {
			if info := task.Current(ctx); info.Attempt != succeedAt {
				return 0, fmt.Errorf("attempt %d", info.Attempt)
			}
			return task.Current(ctx).Retries, nil
		})
		s.run(w)
		require.Equal(s, 2, call[int](s, job.With(3)))
		require.EqualError(s, s.failure(job.With(4)), "TaskError: attempt 3")
		require.Equal(s, "go.job: attempt 3", receive(s, hooked))
		require.Equal(s, 3, s.parked(1)[0].Attempts)
	})
}

func TestATaskSetsItsOwnMaximumAndAHandlerItsOwnDelay(t *testing.T) {
	s := byReply(t, withDelays)
	stubborn := task.Define[struct{}, int]("go.stubborn", task.MaxRetries(4))
	var last atomic.Int64
	w := s.newWorker(task.WorkerConfig{})
	stubborn.Handle(w, func(ctx context.Context, _ struct{}) (int, error) {
		switch attempt, since := task.Current(ctx).Attempt, time.Since(time.Unix(0, last.Swap(time.Now().UnixNano()))); {
		case attempt == 1:
			return 0, task.RetryAfter(errors.New("busy"), 700*time.Millisecond)
		case attempt == 2 && since < 700*time.Millisecond:
			return 0, task.Permanent(errors.New("back too early"))
		default:
			panic(attempt)
		}
	})
	s.run(w)
	require.EqualError(t, s.failure(stubborn.With(struct{}{})), "TaskError: panic: 5")
}

func TestATimeLimitEndsTheContext(t *testing.T) {
	s := byReply(t, oneQueue)
	s.work(func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
	require.ErrorIs(t, s.failure(job.With(0, task.TimeLimit(20*time.Millisecond))), task.ErrTimeLimit)
}

func TestAnExpiredTaskIsRevokedAndParked(t *testing.T) {
	eachBackend(t, withDelays, func(s *scene) {
		s.work(nil)
		e := s.failure(add.With(pair{}, task.Countdown(500*time.Millisecond), task.Expires(100*time.Millisecond)))
		require.ErrorIs(s, e, task.ErrRevoked)
		require.Equal(s, "expired", e.Message)
		require.Equal(s, "expired", s.parked(1)[0].Reason)
	})
}

func TestArgumentsThatDoNotFitParkTheTaskAtOnce(t *testing.T) {
	s := byReply(t, oneQueue)
	s.work(nil)
	res, err := s.client.Send(s.ctx, "go.add", []any{1}, map[string]any{"z": 2})
	require.NoError(t, err)
	_, err = res.Get(s.ctx)
	require.ErrorContains(t, err, `TypeError: the arguments do not fit tasks_test.pair: there is no argument "z"; it takes (x, y)`)
	require.Equal(t, 1, s.parked(1)[0].Attempts)
}

func TestMessagesThatAreNotTasksAreParkedWithTheReason(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.work(nil)
	channel := s.channel()
	cases := map[string]amqp.Publishing{
		"no task header":           {ContentType: protocol.ContentType, Body: []byte(`{"user": 42}`)},
		"is not [args, kwargs":     {ContentType: protocol.ContentType, Headers: amqp.Table{"task": "go.add", "id": "cut"}, Body: []byte(`[[1, 2`)},
		"the eta header is not a ": {ContentType: protocol.ContentType, Headers: amqp.Table{"task": "go.add", "id": "eta", "eta": "soon"}, Body: []byte(`[[1,2],{},{}]`)},
	}
	for reason, p := range cases {
		p.MessageId = reason
		require.NoError(t, channel.Publish("", "go", false, false, p))
	}
	for _, m := range s.parked(len(cases)) {
		require.Contains(t, m.Error, m.ID)
	}
	_, err := add.Result(s.client, "cut").Get(s.ctx)
	require.ErrorContains(t, err, "DecodeError")
}

func TestAnUnknownTaskWaitsForADeployAndThenIsParked(t *testing.T) {
	s := byReply(t, withDelays)
	received := make(chan task.Stage, 16)
	old := s.newWorker(task.WorkerConfig{Config: task.Config{Observers: []task.Observer{func(e task.Event) { received <- e.Stage }}}})
	stop := s.run(old)
	res := start[int](s, job.With(0))
	receive(s, received)
	require.NoError(t, stop())

	w := s.newWorker(task.WorkerConfig{UnknownRetries: 1})
	job.Handle(w, func(ctx context.Context, _ int) (int, error) { return task.Current(ctx).Attempt, nil })
	s.run(w)
	require.Equal(t, 1, get(s, res), "waiting for the deploy costs no attempt")

	require.ErrorIs(t, s.failure(task.Define[int, int]("go.nobody").With(0)), task.ErrNotRegistered)
	require.Contains(t, s.parked(1)[0].Error, `no worker on queue "go" has a handler`)
}

const envCrashingWorker = "CRASHING_WORKER_URL"

func TestMain(m *testing.M) {
	url := os.Getenv(envCrashingWorker)
	if url == "" {
		m.Run()
		return
	}
	topo, _ := topology.Parse("topology.yaml", []byte(oneQueue))
	w, err := task.NewWorker(task.WorkerConfig{Config: task.Config{URL: url, Topology: topo}})
	if err == nil {
		job.Handle(w, func(context.Context, int) (int, error) { os.Exit(42); return 0, nil })
		err = w.Run(context.Background())
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func TestATaskThatKillsItsWorkersFailsWithAResult(t *testing.T) {
	s := byReply(t, oneQueue)
	res := start[int](s, job.With(0))
	failed := make(chan error, 1)
	go func() { _, err := res.Get(s.ctx); failed <- err }()
	for crashes := 0; ; crashes++ {
		cmd := exec.CommandContext(s.ctx, os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), envCrashingWorker+"="+s.vhost.URL), t.Output()
		worker, err := child.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(worker.Kill)
		select {
		case <-worker.Done():
			require.Equal(t, 42, cmd.ProcessState.ExitCode())
		case err := <-failed:
			require.ErrorIs(t, err, task.ErrWorkerLost)
			require.Equal(t, "crashed", s.parked(1)[0].Reason)
			require.Positive(t, crashes)
			return
		}
	}
}

func TestARedisOutageDelaysTasksAndLosesNone(t *testing.T) {
	s := withRedis(t, oneQueue)
	var runs atomic.Int64
	w := s.work(func(_ context.Context, n int) (int, error) {
		if runs.Add(1); n == 0 {
			s.redis.Kill()
		}
		return n, nil
	})
	require.Equal(t, 1, call[int](s, job.With(1)))

	results := []*task.Result[int]{start[int](s, job.With(0))}
	waited := make(chan error, 1)
	go func() { _, err := results[0].Get(s.ctx); waited <- err }()
	testbed.Eventually(t, "the worker reports the outage", func() bool { return w.Health() != nil })
	require.ErrorContains(t, w.Health(), "Redis")
	more, err := job.DelayBatch(s.ctx, s.client, []int{1, 2, 3, 4, 5, 6, 7, 8, 9})
	require.NoError(t, err)

	require.NoError(t, s.redis.Restart(s.ctx))
	require.NoError(t, receive(s, waited))
	for i, res := range slices.Concat(results, more) {
		require.Equal(t, i, get(s, res))
	}
	require.EqualValues(t, 11, runs.Load(), "no task ran twice")
	testbed.Eventually(t, "the worker is healthy", func() bool { return w.Health() == nil })
}

func TestAShutdownDuringARedisOutageHandsTheTaskBack(t *testing.T) {
	s := withRedis(t, oneQueue)
	w := s.newWorker(task.WorkerConfig{ShutdownTimeout: 100 * time.Millisecond})
	job.Handle(w, func(context.Context, int) (int, error) { s.redis.Kill(); return 0, nil })
	stop := s.run(w)
	res := start[int](s, job.With(0))
	testbed.Eventually(t, "the worker waits for Redis", func() bool { return w.Health() != nil })
	require.NoError(t, stop())

	require.NoError(t, s.redis.Restart(s.ctx))
	s.work(func(ctx context.Context, _ int) (int, error) { return task.Current(ctx).Attempt, nil })
	require.Equal(t, 1, get(s, res))
}

func TestAReplyWaitsWhileTheCallerReconnects(t *testing.T) {
	s := byReply(t, oneQueue)
	proxy, config := faultproxy.New(t, s.vhost.URL), s.config
	config.URL = proxy.URL()
	res, err := add.Delay(s.ctx, s.newClient(config), pair{1, 2})
	require.NoError(t, err)
	proxy.Refuse()
	proxy.Cut()
	s.run(s.newWorker(task.WorkerConfig{Concurrency: 1}))
	call[int](s, add.With(pair{})) // behind the first in the queue
	proxy.Resume()
	require.Equal(t, 3, get(s, res))
}

func TestAReplayedTaskReplacesItsFailure(t *testing.T) {
	s := withRedis(t, oneQueue)
	var fixed atomic.Bool
	s.work(func(_ context.Context, n int) (int, error) {
		if !fixed.Load() {
			return 0, task.Permanent(errors.New("a bug"))
		}
		return n, nil
	})
	res := start[int](s, task.Chord([]task.Step{job.With(1), add.With(pair{1, 1})}, sum.Piped()))
	_, err := res.Get(s.ctx)
	require.ErrorIs(t, err, task.ErrChord)
	s.parked(1)

	fixed.Store(true)
	_, err = s.deadLetters().Replay(s.ctx, "go", deadletter.Filter{})
	require.NoError(t, err)
	testbed.Eventually(t, "the chord has completed", func() bool { n, err := res.Get(s.ctx); return err == nil && n == 3 })
}
