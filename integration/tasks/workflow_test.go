package tasks_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
)

func plus(n int) task.Step { return add.PipedWith(pair{Y: n}) }

func value(n int) task.Step { return add.With(pair{X: n}) }

func TestChainsAndGroups(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		s.work(nil)
		chain := task.Chain(value(1), plus(10), task.Chain(plus(100), plus(1000)))
		require.Equal(s, 1111, call[int](s, chain))
		require.Equal(s, 1111, call[int](s, chain), "a step can be started again")
		require.Equal(s, 7, call[int](s, task.Chain(value(1), value(7))))
		require.Equal(s, 5, call[int](s, task.Chain(echo.With(pair{2, 3}), add.Piped())), "an object fills the next step's struct")

		require.Equal(s, []int{1, 1111, 2, 3}, call[[]int](s, task.Group(value(1), chain, task.Group(value(2), value(3)))))
		require.Equal(s, []int{6, 7}, call[[]int](s, task.Chain(value(5), task.Group(plus(1), plus(2)))))
		require.Empty(s, call[[]int](s, task.Group()))

		require.Equal(s, "early", s.failure(task.Chain(fail.With("early"), plus(1), plus(2))).Message)
		require.Equal(s, "one", s.failure(task.Group(value(1), fail.With("one"))).Message)
	})
}

func TestChords(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.work(nil)
	s.work(nil)
	many, want := make([]task.Step, 200), make([]int, 200)
	for i := range many {
		many[i], want[i] = value(i), i
	}
	require.Equal(t, want, call[[]int](s, task.Chord(many, echo.Piped())))
	require.Equal(t, 0, call[int](s, task.Chord(nil, sum.Piped())))
	require.Equal(t, 123, call[int](s, task.Chain(value(10), task.Group(plus(1), plus(2)), sum.Piped(), plus(100))))

	inner := task.Chord([]task.Step{value(1), value(2)}, sum.Piped())
	fanned := task.Chain(value(5), task.Group(plus(1), plus(2)))
	require.Equal(t, []int{3, 6, 7, 9}, call[[]int](s, task.Chord([]task.Step{inner, fanned, value(9)}, echo.Piped())))
	twice := task.Chain(task.Group(value(1), value(2)), task.Group(sum.Piped(), sum.Piped()), sum.Piped())
	require.Equal(t, 6, call[int](s, twice))
}

func TestNobodyWaitsForEverOnAChordWithAFailedMember(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.work(nil)
	bad := fail.With("bad")
	for name, member := range map[string]task.Step{
		"a task":                 bad,
		"the start of a chain":   task.Chain(bad, plus(1)),
		"in a chord":             task.Chord([]task.Step{value(1), bad}, sum.Piped()),
		"before a group":         task.Chain(bad, task.Group(plus(1), plus(2))),
		"before a chord":         task.Chain(bad, task.Group(plus(1)), sum.Piped()),
		"a step that has no way": task.Chain(value(1), task.Define[int, int]("nowhere").Piped()),
	} {
		s.sub(name, func(s *scene) {
			last := start[int](s, task.Chain(task.Chord([]task.Step{value(1), member}, sum.Piped()), plus(1))).ID
			_, err := add.Result(s.client, last).Get(s.ctx)
			require.ErrorIs(s, err, task.ErrChord)
		})
	}
}

func TestARedeliveredMemberCountsOnce(t *testing.T) {
	s := withRedis(t, oneQueue)
	var first publisher.Message
	config := s.config
	config.PublishHooks = []publisher.Hook{func(_ context.Context, m *publisher.Message) func(error) {
		if first.Body == nil {
			first = *m
		}
		return nil
	}}
	var runs atomic.Int64
	settled, release := make(chan string, 8), make(chan struct{})
	w := s.newWorker(task.WorkerConfig{ConsumeHooks: []consumer.Hook{func(_ context.Context, m *consumer.Message, _ consumer.Outcome) { settled <- m.ID }}})
	job.Handle(w, func(ctx context.Context, n int) (int, error) {
		if n == 0 {
			return int(runs.Add(1)), nil // another value each time
		}
		select {
		case <-release:
		case <-s.ctx.Done():
		}
		return n, nil
	})
	s.run(w)
	res, err := task.Start[[]int](s.ctx, s.newClient(config), task.Chord([]task.Step{job.With(0), job.With(50)}, echo.Piped()))
	require.NoError(t, err)
	require.Equal(t, first.ID, receive(s, settled))

	pub, err := publisher.New(s.ctx, publisher.Config{URL: s.vhost.URL, Topology: s.config.Topology})
	require.NoError(t, err)
	defer pub.Close(s.ctx)
	require.NoError(t, pub.Publish(s.ctx, first))
	require.Equal(t, first.ID, receive(s, settled))
	close(release)
	require.Equal(t, []int{2, 50}, get(s, res))
}

func TestLinks(t *testing.T) {
	s := withRedis(t, oneQueue)
	note := task.Define[protocol.Value, struct{}]("go.note")
	notes := make(chan *task.Info, 8)
	w := s.newWorker(task.WorkerConfig{})
	note.Handle(w, func(ctx context.Context, _ protocol.Value) (struct{}, error) {
		notes <- task.Current(ctx)
		return struct{}{}, nil
	})
	s.run(w)
	noted := func() string { return string(receive(s, notes).Args[0]) }

	res := start[int](s, task.Chain(add.With(pair{1, 1}, task.ID("root")), plus(1)).OnSuccess(note.Piped()).OnFailure(note.Piped()))
	linked := receive(s, notes)
	require.Equal(t, []string{"3", "root", res.ID}, []string{string(linked.Args[0]), linked.RootID, linked.ParentID})

	_ = s.failure(task.Chain(value(1), fail.With("x", task.ID("culprit")), plus(1)).OnSuccess(note.Piped()).OnFailure(note.Piped()))
	require.Equal(t, `"culprit"`, noted())

	_ = s.failure(task.Chord([]task.Step{fail.With("x"), fail.With("y")}, sum.Piped(task.ID("body"))).OnFailure(note.Piped()))
	require.Equal(t, `"body"`, noted())
}
