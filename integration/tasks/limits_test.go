package tasks_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task"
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
		require.NoError(s, s.client.Terminate(s.ctx, res.ID))
		require.ErrorIs(s, receive(s, ended), task.ErrRevoked)
		_, err := res.Get(s.ctx)
		require.ErrorIs(s, err, task.ErrRevoked)
	})
}
