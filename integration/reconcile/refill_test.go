package reconcile_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// Both limits allow 100 of the messages that site.publish sends.
var limitsOf100 = []string{"max_length: 100", "max_bytes: 700"}

func TestRefillLeavesRoomForPublishers(t *testing.T) {
	t.Parallel()
	for _, limit := range limitsOf100 {
		t.Run(limit, func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith("type: classic"))
			after := queueWith("type: classic, " + limit)
			s.killAt(after, reconcile.StepDeclared, nil)
			const backlog, rounds, burst = 300, 5, 40
			s.publish("amq.topic", "a", backlog)

			ch := s.channel()
			require.NoError(t, ch.Qos(1, 0, false))
			deliveries, err := ch.Consume("q", "", false, false, false, false, nil)
			require.NoError(t, err)
			applied := make(chan error, 1)
			r := s.reconciler(after)
			go func() {
				_, err := r.Apply(t.Context(), migrate)
				applied <- err
			}()
			take := func(n int) {
				for range n {
					require.NoError(t, (<-deliveries).Ack(false))
				}
			}
			for range rounds {
				testbed.Eventually(t, "the queue is refilled", func() bool {
					q, err := ch.QueueDeclarePassive("q", false, false, false, false, nil)
					require.NoError(t, err)
					return q.Messages >= 50
				})
				s.publish("amq.topic", "a", burst) // which fails if one is refused
				take(burst + 20)
			}
			take(backlog - rounds*20)
			require.NoError(t, <-applied)
		})
	}
}

func TestRefillFinishesWithoutProgressByConsumers(t *testing.T) {
	t.Parallel()
	for _, stuckConsumer := range []bool{false, true} {
		t.Run(fmt.Sprint("stuck consumer: ", stuckConsumer), func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith("type: classic"))
			s.publish("amq.topic", "a", 100)
			ch, held := s.channel(), 0
			require.NoError(t, ch.Qos(1, 0, false))
			opts := reconcile.ApplyOptions{Migrate: true, DrainTimeout: 5 * time.Second, Progress: func(_ reconcile.Change, step reconcile.Step) {
				if stuckConsumer && step == reconcile.StepDeclared {
					_, err := ch.Consume("q", "", false, false, false, false, nil)
					assert.NoError(t, err)
					held = 1
				}
			}}
			s.applyWith(queueWith("type: classic, max_length: 100"), opts)
			s.awaitReady("q", 100-held)
		})
	}
}
