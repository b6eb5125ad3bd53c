package messaging_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

func TestPrefetchFollowsTheHandlers(t *testing.T) {
	eachType(t, "concurrency: 2", func(s *scene) {
		gate, open := newGate(s)
		var slow atomic.Bool
		var seen diary
		c, _ := s.handle("work", seen.handler(func(ctx context.Context, m *consumer.Message) error {
			if slow.Load() {
				return blocked(gate)(ctx, m)
			}
			return nil
		}))
		equal(s, "prefetch at the start", c.Stats()[0].Prefetch, 3)
		sent := 0
		s.until("the prefetch is deep", func() bool {
			s.fill(200)
			sent += 200
			return c.Stats()[0].Prefetch > 100
		})
		seen.await(s, sent)

		slow.Store(true)
		s.fill(100)
		s.until("it has given back what it hoarded", func() bool { return c.Stats()[0].Prefetch == 3 && s.ready("work") >= 94 })
		open()
		seen.await(s, sent+100)
	})
}

func TestLargeBodiesKeepThePrefetchShallow(t *testing.T) {
	t.Parallel()
	s := work(t, "type: classic")
	var deepest atomic.Int64
	var handled atomic.Int64
	c := s.consumer(consumer.Config{})
	c.Handle("work", func(context.Context, *consumer.Message) error {
		deepest.Store(max(deepest.Load(), int64(c.Stats()[0].Prefetch)))
		handled.Add(1)
		return nil
	})
	s.run(c)
	for range 40 {
		s.publish(publisher.Message{Task: "job", Body: make([]byte, 4<<20)})
	}
	s.until("all are handled", func() bool { return handled.Load() == 40 })
	if deepest.Load() > 12 {
		t.Errorf("the prefetch reached %d messages of 4 MiB", deepest.Load())
	}
}

func TestConcurrencyFollowsTheBacklog(t *testing.T) {
	t.Parallel()
	s := work(t, "concurrency: {min: 2, max: 12}")
	gate, open := newGate(t)
	c, _ := s.handle("work", blocked(gate))
	equal(t, "at the start", c.Stats()[0].Concurrency, 2)
	s.fill(100)
	s.until("twelve are running", func() bool { return c.Stats()[0].Running == 12 })
	open()
	s.until("it has scaled down", func() bool { return c.Stats()[0].Concurrency < 12 })
}

func TestLargeMessagesBehindSmallOnesAreNotAllKept(t *testing.T) {
	t.Parallel()
	const large = 80 // of 2 MiB
	for _, settings := range []string{"concurrency: 1", "concurrency: 2, type: classic"} {
		t.Run(settings, func(t *testing.T) {
			s := work(t, settings)
			proxy := s.faulty("?heartbeat=600")
			gate, open := newGate(t)
			var small atomic.Int64
			var seen diary
			c, _ := s.handle("work", func(ctx context.Context, m *consumer.Message) error {
				if m.Task != "large" {
					small.Add(1)
					return nil
				}
				m.Body = []byte(m.ID)
				return seen.handler(blocked(gate))(ctx, m)
			})
			sent := int64(0)
			s.until("the prefetch is deep", func() bool {
				s.fill(500)
				sent += 500
				return c.Stats()[0].Prefetch > 2*large
			})
			s.until("the small ones are handled", func() bool { return small.Load() == sent })

			// All are on their way before the consumer has seen one.
			proxy.StallReplies()
			body := make([]byte, 2<<20)
			for i := range large {
				s.publish(publisher.Message{Task: "large", ID: strconv.Itoa(i), Body: body})
			}
			proxy.Resume()
			most := 0
			s.until("the consumer has shrunk its prefetch", func() bool {
				stats := c.Stats()[0]
				most = max(most, stats.Waiting)
				return stats.Prefetch < large
			})
			if most = max(most, c.Stats()[0].Waiting); most > 70 {
				t.Errorf("%d waited in the consumer", most)
			}
			open()
			s.until("all are handled", func() bool { return seen.distinct() == large })
			equal(t, "runs", seen.len(), large)
			if settings == "concurrency: 1" {
				seen.inOrder(t, large)
			}
		})
	}
}
