package reconcile_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// delaying is a file with one queue that has these settings, and no `owns`.
func delaying(queue, settings, longest string) string {
	text := fmt.Sprintf("exchanges: {tasks: {type: topic}}\nqueues: {%s: {bindings: [{exchange: tasks, keys: [job]}], %s}}\n", queue, settings)
	if longest == "" {
		return text
	}
	return text + "delayed_delivery: {max: " + longest + "}"
}

// delayByName publishes a delayed message in the form that release 0.1 stores,
// and reports whether it reached a queue.
func (s *site) delayByName(text string, delay time.Duration, queue string) bool {
	s.t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file(text)))
	require.NoError(s.t, err)
	entry, headers, err := topo.Delay(delay, []string{queue})
	require.NoError(s.t, err)
	channel := s.channel()
	require.NoError(s.t, channel.Confirm(false))
	returns := channel.NotifyReturn(make(chan amqp.Return, 1))
	confirm, err := channel.PublishWithDeferredConfirm(entry, "job", true, false, amqp.Publishing{Headers: headers, DeliveryMode: amqp.Persistent})
	require.NoError(s.t, err)
	return confirm.Wait() && len(returns) == 0
}

// delay publishes a message to the exchange tasks, with the shortest delay.
func (s *site) delay(text, key string) {
	s.t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file(text)))
	require.NoError(s.t, err)
	way, err := topo.DelayedWay(time.Millisecond, "tasks", key, nil)
	require.NoError(s.t, err)
	require.NoError(s.t, s.channel().Publish(way.Entry, key, false, false, amqp.Publishing{Headers: way.Headers}))
}

// requireOnlyImplied requires that the vhost holds what the file implies, and nothing else.
func (s *site) requireOnlyImplied(text string) {
	s.t.Helper()
	plan := s.plan(text)
	require.Empty(s.t, slices.Concat(plan.Changes, plan.Extra))
}

func TestAChangedLengthLimitLeavesOneWayForDelayedMessages(t *testing.T) {
	t.Parallel()
	limited, unlimited := delaying("q", "max_length: 100", "1s"), delaying("q", "", "1s")
	for name, files := range map[string][2]string{"removed": {limited, unlimited}, "added": {unlimited, limited}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.apply(files[0])
			_, err := s.reconciler(files[1]).Apply(t.Context(), reconcile.ApplyOptions{Migrate: true})
			require.NoError(t, err)
			require.True(t, s.delayByName(files[0], 250*time.Millisecond, "q"))
			require.True(t, s.delayByName(files[0], time.Second, "q"))
			s.awaitReady("q", 2)

			require.Equal(t, name == "removed", slices.Contains(lines(s.plan(files[1])), "remove queue q.due"))
			s.applyWith(files[1], reconcile.ApplyOptions{Prune: true})
			s.requireOnlyImplied(files[1])
			require.Equal(t, 2, s.ready("q"))
		})
	}
}

func TestGeneratedObjectsThatTheFileNoLongerImpliesAreDrift(t *testing.T) {
	s := newSite(t)
	s.apply(delaying("q", "retry: {delays: [1s, 2s]}", "1s"))
	s.declare("q.retry.9s", nil) // it has the name of a retry queue, and is someone else's
	plain := delaying("q", "retry: {delays: [1s]}", "")
	drift := lines(s.plan(plain))
	require.Subset(t, drift, []string{"remove queue q.retry.2s", "remove exchange q.retry.2s.in", "remove queue amqproute.delay.1s"})
	require.NotContains(t, drift, "remove queue q.retry.9s")

	done, err := s.reconciler(plain).Apply(t.Context(), reconcile.ApplyOptions{})
	require.NoError(t, err, "they stop no run")
	require.Empty(t, done.Changes)

	s.applyWith(plain, reconcile.ApplyOptions{Prune: true})
	extra := s.plan(plain).Extra
	require.Len(t, extra, 1)
	require.Equal(t, "keep queue q.retry.9s", extra[0].String())
}

func TestLoweringTheLongestDelayNeverDeliversEarly(t *testing.T) {
	s := newSite(t)
	long, short := delaying("q", "", "8s"), delaying("q", "", "2s")
	s.apply(long)
	guard := topology.DelayGuard(8 * time.Second) // which release 0.1 does not make
	require.NoError(t, s.channel().ExchangeUnbind(guard.Destination, "", guard.Source, false, guard.Arguments))
	unbound := make(chan struct{}, 1)
	var pruning errgroup.Group
	pruning.Go(func() error {
		defer close(unbound)
		_, err := s.reconciler(short).Apply(t.Context(), reconcile.ApplyOptions{Prune: true, Progress: func(_ reconcile.Change, step reconcile.Step) {
			if step == reconcile.StepUnbound {
				broker.Signal(unbound)
			}
		}})
		return err
	})
	<-unbound
	require.False(t, s.delayByName(long, 8*time.Second, "q"))
	require.NoError(t, pruning.Wait())
	require.Zero(t, s.ready("q"))
	s.requireOnlyImplied(short)
}

func TestFilesThatShareTheLadderLeaveEachOtherAlone(t *testing.T) {
	s := newSite(t)
	files := []string{
		delaying("a", "max_length: 5", "8s"), delaying("b", "", "1s"), delaying("c", "", ""),
		"queues: {a: {external: true}}\ndelayed_delivery: {max: 1s}",
	}
	for _, text := range files {
		s.apply(text)
	}
	before := s.live()
	s.applyWith(files[3], reconcile.ApplyOptions{AMQPOnly: true})
	for _, text := range files {
		s.applyWith(text, reconcile.ApplyOptions{Prune: true})
	}
	require.Equal(t, before, s.live())
	require.True(t, s.delayByName(files[3], 250*time.Millisecond, "a"))
	require.True(t, s.delayByName(files[1], time.Second, "b"))
	s.awaitReady("b", 1)
	require.Equal(t, 1, s.ready("a"))
}

func TestPruningLeavesTheLadderOfAnotherTeam(t *testing.T) {
	t.Parallel()
	const ours = "owns: [a.*]\ndelayed_delivery: {max: 1s}\nqueues: {a.q: {}, %s}"
	for name, files := range map[string][2]string{
		"whose queue is external": {delaying("b.q", "", "8s"), fmt.Sprintf(ours, "b.q: {external: true}")},
		"that has no queue":       {"exchanges: {b.events: {type: topic}}\ndelayed_delivery: {max: 8s}", fmt.Sprintf(ours, "")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.apply(files[0])
			s.applyWith(files[1], reconcile.ApplyOptions{Prune: true})
			require.Empty(t, lines(s.plan(files[0])))
		})
	}
}

func TestPruningAQueueAndItsExchangeTakesWhatWasGeneratedForThem(t *testing.T) {
	s := newSite(t)
	const rest = "owns: [old, past]\ndelayed_delivery: {max: 1s}\n"
	s.apply(rest + "exchanges: {past: {type: topic}}\nqueues: {new: {}, old: {max_length: 5, retry: {delays: [1s]}, bindings: [{exchange: past}]}}")
	s.applyWith(rest+"queues: {new: {}}", reconcile.ApplyOptions{Prune: true})
	s.requireOnlyImplied(rest + "queues: {new: {}}")
}

func TestStatusSaysWhyDueMessagesHaveNotArrived(t *testing.T) {
	s := newSite(t)
	text := delaying("q", "type: classic, max_length: 1", "1s")
	s.apply(text)
	s.publish("tasks", "job", 1)
	s.publish("q.retry.due.in", "job", 2)
	s.delay(text, "job")
	r := s.reconciler(text)
	var rows []reconcile.QueueStatus
	testbed.Eventually(t, "the delayed message is overdue", func() bool {
		var err error
		rows, err = r.Status(t.Context())
		return err == nil && len(rows[1].Overdue) > 0 && rows[1].Overdue[0].Queue == topology.DueQueue("q")
	})
	require.Equal(t, []reconcile.Overdue{{Queue: "q.retry.due", Messages: 2, Reason: "queue q is full, or none of its Go consumers runs"}}, rows[0].Overdue)
	require.Equal(t, 1, rows[1].Overdue[0].Messages)
	require.Contains(t, rows[1].Overdue[0].Reason, "queue q, or another that takes the same messages, is full")
}

func TestDelayedMessagesFollowAnExchangesNewType(t *testing.T) {
	s := newSite(t)
	const text = `
exchanges: {tasks: {type: %s}}
queues: {a: {bindings: [{exchange: tasks, keys: [a]}]}, b: {bindings: [{exchange: tasks, keys: [b]}]}}
delayed_delivery: {max: 1s}`
	s.apply(fmt.Sprintf(text, "fanout"))
	direct := fmt.Sprintf(text, "direct")
	_, err := s.reconciler(direct).Apply(t.Context(), reconcile.ApplyOptions{Migrate: true})
	require.NoError(t, err)
	s.delay(direct, "a")
	s.awaitReady("a", 1)
	require.Zero(t, s.ready("b"))
	s.applyWith(direct, reconcile.ApplyOptions{Prune: true})
	s.requireOnlyImplied(direct)
}
