package reconcile_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// awaitSign waits until the broker's statistics have reached the plan.
func (s *site) awaitSign(text, sign string) {
	s.t.Helper()
	testbed.Eventually(s.t, "the plan says: "+sign, func() bool {
		time.Sleep(500 * time.Millisecond)
		plan := s.plan(text)
		return slices.ContainsFunc(append(plan.Changes, plan.Extra...), func(c reconcile.Change) bool {
			return strings.Contains(c.Refusal+c.Note, sign)
		})
	})
}

// publishingAtDeletion returns the site as seen by a run whose request to delete
// the queue q is overtaken by a confirmed publish through the default exchange.
func (s *site) publishingAtDeletion() *site {
	const deleteQ = "\x00\x32\x00\x28\x00\x00\x01q"
	through, proxy := s.behindProxy()
	ch := s.channel()
	proxy.Before(deleteQ, func() {
		confirm, err := ch.PublishWithDeferredConfirm("", "q", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
		assert.True(s.t, err == nil && confirm.Wait())
	})
	return through
}

func TestMigrationStopsForTheDefaultExchange(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		settings string
		consumer bool
	}{
		"backlog grows":          {"type: classic", false},
		"consumer keeps up":      {"type: quorum", true},
		"single active consumer": {"type: classic, single_active_consumer: true", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			before := queueWith(tc.settings)
			s.apply(before)
			var deliveries <-chan amqp.Delivery
			if tc.consumer {
				deliveries = s.consume("q")
			}
			stop := s.keepPublishing("", "q")
			s.requireUndone(before, queueWith(tc.settings+", ttl: 1h"), migratePaused, "still arriving through the default exchange")
			confirmed := stop()
			if !tc.consumer {
				deliveries = s.consume("q")
			}
			testbed.Eventually(t, "every message has come", func() bool {
				for ; confirmed > 0; confirmed-- {
					select {
					case <-deliveries:
					case <-time.After(time.Second):
						return false
					}
				}
				return true
			})
		})
	}
}

func TestRarePublisherByNameStopsMigrationAndPruning(t *testing.T) {
	s := newSite(t)
	const text = `
queues:
  q: {type: classic, dead_letter: none, %[1]s}
  quiet: {type: classic, dead_letter: none, %[1]s}
  old: {type: classic, dead_letter: none}`
	s.apply(fmt.Sprintf(text, ""))
	for _, queue := range []string{"q", "old"} {
		s.publish("", queue, 1)
		_, got, err := s.channel().Get(queue, true)
		require.True(t, got, err)
	}

	after := fmt.Sprintf(text, "ttl: 1h")
	s.awaitSign(after, "perhaps through the default exchange")
	require.Empty(t, s.plan(after).Changes[1].Refusal, "a queue that had no messages")
	s.shell(after).Run("apply", "--migrate", "--yes").Fails("nothing was changed", "queue q", "--publishers-paused")
	s.shell(after).Run("apply", "--migrate", "--publishers-paused").OK("matches the file")

	sh := s.shell("owns: [old]")
	s.awaitSign("owns: [old]", "perhaps through the default exchange")
	sh.Run("apply", "--prune").Fails("queue old", "--publishers-paused")
	require.Contains(t, s.names(), "queue old")
	sh.Run("apply", "--prune", "--publishers-paused").OK("matches the file")
	require.NotContains(t, s.names(), "queue old")
}

func TestBacklogFromTheDefaultExchangeStopsAMigration(t *testing.T) {
	s := newSite(t)
	before := queueWith("type: classic")
	s.apply(before)
	s.publish("amq.topic", "a", 2)
	// Coming so late, it is in no statistics when the run begins.
	opts := reconcile.ApplyOptions{Migrate: true, Confirm: func(*reconcile.Plan) error { s.publish("", "q", 1); return nil }}
	s.requireUndone(before, queueWith("type: quorum"), opts, "holds a message that came through the default exchange")
	s.awaitReady("q", 3)
}

func TestDeadLettersByNameAreFoundBehindAWildcard(t *testing.T) {
	s := newSite(t)
	s.apply("queues: {job.a: {type: classic, dead_letter: none}, other: {type: classic, dead_letter: none}}")
	s.declare("later", amqp.Table{"x-dead-letter-exchange": ""}, "job.*")
	s.publish("amq.topic", "job.a", 1)
	s.awaitReady("later", 1)
	s.refuse("queues: {job.a: {dead_letter: none}}", migrate, "queue later holds messages that it may dead-letter here")
	_, err := s.reconciler("owns: [job.a, other]").Apply(t.Context(), prune)
	require.ErrorIs(t, err, reconcile.ErrInUse)
	require.Equal(t, []string{"queue job.a", "queue later", "amq.topic -> later job.*"}, s.names())
}

func TestPublishThatOvertakesTheDeletionIsKept(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"type: classic", "type: quorum"} {
		t.Run("migrate "+kind, func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith(kind))
			// This consumer would hold the message, and lose it with the queue.
			_, err := s.channel().Consume("q", "", false, false, false, false, nil)
			require.NoError(t, err)
			s.publishingAtDeletion().applyWith(queueWith("ttl: 1h"), migratePaused)
			s.awaitReady("q", 1)
		})
		t.Run("prune "+kind, func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith(kind))
			_, err := s.publishingAtDeletion().reconciler("owns: [q]").Apply(t.Context(), prune)
			require.ErrorIs(t, err, reconcile.ErrInUse)
			require.Empty(t, s.plan(queueWith(kind)).Changes, "it has its settings and its binding")
			s.awaitReady("q", 1)
		})
	}
}
