package tasks_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

func TestAThrottledTaskDoesNotStarveItsQueue(t *testing.T) {
	for name, file := range map[string]string{"in the broker": withDelays, "in the worker": oneQueue} {
		t.Run(name, func(t *testing.T) {
			s := byReply(t, file)
			slow := task.Define[int, int]("go.slow", task.RateLimit("1/h"), task.IgnoreResult())
			var runs atomic.Int64
			w := s.newWorker(task.WorkerConfig{Concurrency: 1})
			slow.Handle(w, func(context.Context, int) (int, error) { runs.Add(1); return 0, nil })
			s.run(w)
			_, err := slow.DelayBatch(s.ctx, s.client, make([]int, 200))
			require.NoError(t, err)
			require.Equal(t, 2, call[int](s, add.With(pair{1, 1})))
			require.EqualValues(t, 1, runs.Load())
		})
	}
	t.Parallel()
}

func TestARateLimitHoldsOnEachWorkerOrAcrossThemWithRedis(t *testing.T) {
	eachBackend(t, withDelays, func(s *scene) {
		paced := task.Define[int, int]("go.paced")
		workers := 1
		if s.redis != nil {
			workers = 3
		}
		for range workers {
			w := s.newWorker(task.WorkerConfig{})
			paced.Handle(w, func(context.Context, int) (int, error) { return 0, nil })
			s.run(w)
			require.NoError(s, w.SetRateLimit("go.paced", topology.Rate{Count: 10, Per: time.Second}))
		}
		began := time.Now()
		results, err := paced.DelayBatch(s.ctx, s.client, make([]int, 24))
		require.NoError(s, err)
		for _, res := range results {
			get(s, res)
		}
		// 23 intervals, less the 300 ms by which a task may be early.
		require.GreaterOrEqual(s, time.Since(began), 2*time.Second)
	})
}

func TestARevokedTaskNeverRunsEvenOnALaterWorker(t *testing.T) {
	s := withRedis(t, oneQueue)
	res := start[int](s, task.Chain(job.With(1, task.ID("doomed")), job.Piped()))
	require.NoError(t, s.client.Revoke(s.ctx, "doomed"))
	_, err := res.Get(s.ctx)
	require.ErrorIs(t, err, task.ErrRevoked)

	require.NoError(t, s.redis.Restart(s.ctx))
	var runs atomic.Int64
	s.work(func(context.Context, int) (int, error) { runs.Add(1); return 0, nil })
	_, err = job.Result(s.client, res.ID).Get(s.ctx)
	require.ErrorIs(t, err, task.ErrRevoked, "the worker has passed it on to the next step")
	require.Zero(t, runs.Load())
}

func TestRevokingManyReachesEachOfThem(t *testing.T) {
	s := withRedis(t, oneQueue)
	ids := make([]string, 1000)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	require.NoError(t, s.client.Revoke(s.ctx, ids...))
	for _, id := range ids {
		state, err := job.Result(s.client, id).State(s.ctx)
		require.NoError(t, err)
		require.Equal(t, protocol.Revoked, state, id)
	}
}

func TestRevokingLeavesASuccessAlone(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.work(nil)
	res := start[int](s, add.With(pair{1, 1}))
	get(s, res)
	require.NoError(t, s.client.Revoke(s.ctx, res.ID))
	require.Equal(t, 2, get(s, res))
}

func TestTerminateEndsARunningTaskForGood(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		running, ended := make(chan struct{}, 4), make(chan error, 4)
		s.work(func(ctx context.Context, _ int) (int, error) {
			running <- struct{}{}
			<-ctx.Done()
			ended <- context.Cause(ctx)
			return 0, ctx.Err()
		})
		res := start[int](s, job.With(0))
		receive(s, running)
		testbed.Eventually(s, "the worker has heard it", func() bool { // a slow start may take tasks before commands
			if err := s.client.Terminate(s.ctx, res.ID); !errors.Is(err, control.ErrNoWorkers) {
				require.NoError(s, err)
			}
			return len(ended) > 0
		})
		require.ErrorIs(s, receive(s, ended), task.ErrRevoked)
		_, err := res.Get(s.ctx)
		require.ErrorIs(s, err, task.ErrRevoked)
	})
}

func TestWaitingTasksThatFillTheWindowHoldUpNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		file    string
		waiting int
	}{
		"more than a worker may fetch": {oneQueue, 4000},
		"a fixed prefetch":             {queueWith("prefetch: 4"), 40},
		"a retry queue to wait in":     {strings.Replace(queueWith("prefetch: 4"), "100ms, 100ms", "2s", 1), 40},
	} {
		t.Run(name, func(t *testing.T) {
			s := byReply(t, c.file)
			// Python's ETA, which no delay in the broker goes with.
			channel := s.channel()
			send := func(id string, eta time.Time) {
				m, err := (&protocol.Request{Task: "go.sum", ID: id, ETA: eta}).Encode()
				require.NoError(t, err)
				require.NoError(t, channel.Publish("", "go", false, false, amqp.Publishing{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType}))
			}
			for i := range c.waiting {
				send(fmt.Sprint("tomorrow-", i), time.Now().Add(24*time.Hour))
			}
			due := time.Now().Add(5 * time.Second).Truncate(time.Second)
			send("soon", due)
			started := make(chan string, c.waiting+1)
			stop := s.run(s.newWorker(task.WorkerConfig{Config: task.Config{Observers: []task.Observer{func(e task.Event) {
				if e.Stage == task.Started {
					started <- e.Request.ID
				}
			}}}}))
			require.Equal(t, "soon", receive(s, started))
			require.False(t, time.Now().Before(due))
			require.Less(t, time.Since(due), 24*time.Second, "it waited for a round of the held ones, which takes 30 s")
			require.NoError(t, stop())
			testbed.Eventually(t, "the others are all in the queue", func() bool {
				queue, err := channel.QueueDeclarePassive("go", true, false, false, false, nil)
				require.NoError(t, err)
				return queue.Messages == c.waiting
			})
		})
	}
}

func TestABusyWorkerStartsNoTaskThatWasRevokedInRedis(t *testing.T) {
	t.Parallel()
	for _, others := range []int{0, 1200} { // it keeps a copy of few revocations, and not of many
		t.Run(fmt.Sprint(others, " others"), func(t *testing.T) {
			s := withRedis(t, oneQueue)
			ids := make([]string, others)
			for i := range ids {
				ids[i] = fmt.Sprint("other-", i)
			}
			require.NoError(t, s.client.Revoke(s.ctx, ids...))
			results, err := job.DelayBatch(s.ctx, s.client, slices.Concat(make([]int, 200), []int{1, 0, 0, 2, 0}))
			require.NoError(t, err)
			w := s.newWorker(task.WorkerConfig{Concurrency: 1, NoRemoteControl: true})
			job.Handle(w, func(ctx context.Context, n int) (int, error) {
				if n == 1 {
					return n, s.client.Revoke(ctx, results[203].ID)
				}
				assert.NotEqual(t, 2, n, "it was revoked")
				return n, nil
			})
			s.run(w)
			get(s, results[204])
			require.Equal(t, 1, get(s, results[200]))
		})
	}
}
