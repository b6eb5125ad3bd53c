package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
)

func TestConcurrencyFollowsTheBacklog(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"elastic", "elastic-classic"} {
		t.Run(queue, func(t *testing.T) {
			s := newScene(t)
			w := s.worker("go@test", onQueue(queue))
			current := func() int { return s.stats("go@test").Pool.Concurrency }
			require.Equal(t, 2, current())

			held := s.holdMany(5, task.Queue(queue))
			w.awaitHolding(5)
			require.LessOrEqual(t, current(), 16, "a small backlog does not take it to the top")

			held = append(held, s.holdMany(195, task.Queue(queue))...)
			w.awaitHolding(64)
			require.Equal(t, control.Range{Min: 2, Max: 64, Current: 64}, *s.stats("go@test").Autoscaler)

			close(w.release)
			for _, res := range held {
				require.NoError(t, s.get(res))
			}
			require.EqualValues(t, 64, w.peak.Load())
			require.EqualValues(t, 200, s.stats("go@test").Total["go.hold"], "each ran once")
			s.until("it is back at its minimum", func() bool { return current() == 2 })
		})
	}
}

func TestShrinkingInterruptsNothing(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test", onQueue("elastic"))
	held := s.holdMany(100, task.Queue("elastic"))
	w.awaitHolding(64)
	require.NoError(t, s.ask("go@test", control.PoolShrink(61)).Err())
	require.Equal(t, control.Range{Min: 1, Max: 3, Current: 3}, *s.stats("go@test").Autoscaler)
	require.EqualValues(t, 64, w.holding.Load())

	for range 61 {
		w.release <- none
	}
	w.awaitHolding(3)
	w.peak.Store(0)
	close(w.release)
	for _, res := range held {
		require.NoError(t, s.get(res))
	}
	require.LessOrEqual(t, w.peak.Load(), int64(3))
}

func TestGrowingPastAFixedPrefetchIsRefused(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test", onQueue("capped"))
	s.holdMany(10, task.Queue("capped"))
	require.ErrorContains(t, s.ask("go@test", control.Autoscale(1, 5)).Err(), "fixed prefetch of 4")
	require.NoError(t, s.ask("go@test", control.Autoscale(1, 4)).Err())
	w.awaitHolding(4)
}
