package reconcile_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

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
			s.requireUndone(before, queueWith(tc.settings+", ttl: 1h"), migrate, "still arriving through the default exchange")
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

func TestBacklogOfAPausedPublisherByNameIsMigrated(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("type: classic"))
	s.publish("", "q", 3)
	s.applyWith(queueWith("type: classic, ttl: 1h"), migrate)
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
			s.publishingAtDeletion().applyWith(queueWith("ttl: 1h"), migrate)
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
