package messaging_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

func TestPrefetchAndConcurrencyAreRespected(t *testing.T) {
	eachType(t, "prefetch: 5, concurrency: 3", func(s *scene) {
		s.fill(50)
		gate, open := newGate(s)
		var seen diary
		c, stop := s.handle("work", seen.handler(blocked(gate)))
		s.until("three run and two wait", func() bool { return c.Stats()[0].Running == 3 && c.Stats()[0].Waiting == 2 })
		s.awaitReady("work", 45)
		equal(s, "started", len(seen.await(s, 3)), 3)
		open()
		seen.await(s, 50)
		must(s, stop())
		equal(s, "handled", seen.len(), 50)
		equal(s, "left", s.ready("work"), 0)
	})
}

func TestASlowHandlerHoldsBackNoAcks(t *testing.T) {
	eachType(t, "prefetch: 8, concurrency: 2", func(s *scene) {
		s.fill(200)
		gate, _ := newGate(s)
		proxy := s.faulty("")
		var seen diary
		c := s.consumer(consumer.Config{ShutdownTimeout: time.Millisecond})
		c.Handle("work", seen.handler(func(ctx context.Context, m *consumer.Message) error {
			if string(m.Body) == "3" {
				return blocked(gate)(ctx, m)
			}
			return nil
		}))
		s.run(c)
		seen.await(s, 200)
		// The slow one was not acked along with the later ones.
		proxy.Refuse()
		proxy.Cut()
		equal(s, "first message back", string(s.take("work").Body), "3")
	})
}

func TestShutdownFinishesRunningHandlersAndHandsBackTheRest(t *testing.T) {
	eachType(t, "prefetch: 10, concurrency: 2", func(s *scene) {
		s.fill(20)
		gate, open := newGate(s)
		var seen diary
		_, stop := s.handle("work", seen.handler(blocked(gate)))
		seen.await(s, 2)
		s.awaitReady("work", 10)
		stopped := make(chan error, 1)
		go func() { stopped <- stop() }()
		s.awaitReady("work", 18)
		equal(s, "Run has returned", len(stopped) > 0, false)
		open()
		must(s, <-stopped)
		equal(s, "handled", seen.len(), 2)
		equal(s, "left", s.ready("work"), 18)
	})
}

func TestTheShutdownDeadlineCostsNoAttempt(t *testing.T) {
	t.Parallel()
	s := work(t, "concurrency: 2")
	s.fill(2)
	gate, open := newGate(t)
	defer open()
	var seen, after diary
	c := s.consumer(consumer.Config{ShutdownTimeout: 50 * time.Millisecond})
	c.Handle("work", seen.handler(func(ctx context.Context, m *consumer.Message) error {
		if string(m.Body) == "0" {
			ctx = context.WithoutCancel(ctx)
		}
		return blocked(gate)(ctx, m)
	}))
	stop := s.run(c)
	seen.await(s, 2)
	if err := stop(); !errors.Is(err, consumer.ErrHandlersRunning) {
		t.Errorf("Run returned %v", err)
	}
	s.handle("work", after.handler(nil))
	for _, e := range after.await(s, 2) {
		equal(t, "attempt", e.Attempt, 1)
	}
	equal(t, "parked", s.ready("work.dead"), 0)
}

func TestAnOldDeliveryIsNeverAckedOnANewChannel(t *testing.T) {
	t.Parallel()
	s := work(t, "concurrency: 2, prefetch: 1")
	proxy := s.faulty("")
	first, finishFirst := newGate(t)
	var seen diary
	c := s.consumer(consumer.Config{ShutdownTimeout: 100 * time.Millisecond})
	c.Handle("work", seen.handler(func(ctx context.Context, m *consumer.Message) error {
		if m.Redelivered {
			return blocked(nil)(ctx, m)
		}
		return blocked(first)(ctx, m)
	}))
	stop := s.run(c)
	s.fill(1)
	seen.await(s, 1)
	proxy.Cut()
	seen.await(s, 2) // the same tag, on the new channel
	finishFirst()
	s.until("the first run has ended", func() bool { return c.Stats()[0].Running == 1 })
	must(t, stop())
	s.awaitReady("work", 1)
}

func TestTheConsumerComesBackAfterItsQueueIsReplaced(t *testing.T) {
	eachType(t, "", func(s *scene) {
		var seen diary
		c, _ := s.handle("work", seen.handler(nil))
		s.deleteQueue("work")
		s.until("Health names the queue", func() bool { return strings.Contains(fmt.Sprint(c.Health()), `"work" does not exist`) })
		s.apply()
		s.fill(1)
		seen.await(s, 1)
		s.until("it is healthy", func() bool { return c.Health() == nil })
	})
}

func TestOnlyATransientQueueIsDeclaredByTheConsumer(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges: {news: {type: fanout}}
queues:
  live: {type: classic, auto_delete: true, dead_letter: none, bindings: [{exchange: news}]}
  kept: {}
`)
	s.deleteQueue("live")
	s.deleteQueue("kept")
	var seen diary
	s.handle("live", seen.handler(nil))
	s.publish(publisher.Message{Exchange: "news"})
	seen.await(s, 1)

	for queue, want := range map[string]string{"kept": "amqproute apply", "typo": `no queue "typo"`} {
		c := s.consumer(consumer.Config{})
		c.Handle(queue, failing)
		if err := c.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: Run returned %v", queue, err)
		}
	}
}

func TestLimitFetchesNoMoreThanItHandles(t *testing.T) {
	eachType(t, "concurrency: 1", func(s *scene) {
		s.fill(400)
		var seen diary
		for _, limit := range []int{1, 7, 300} {
			c := s.consumer(consumer.Config{Limit: limit})
			c.Handle("work", seen.handler(nil))
			must(s, c.Run(s.Context()))
		}
		seen.inOrder(s, 308)
		equal(s, "the next one had been fetched", s.take("work").Redelivered, false)

		c := s.consumer(consumer.Config{Idle: 500 * time.Millisecond})
		c.Handle("work", seen.handler(nil))
		must(s, c.Run(s.Context()))
		s.awaitReady("work", 399-seen.len())
	})
}

func TestARunningConsumerCanBeChanged(t *testing.T) {
	t.Parallel()
	file := func(settings string) string { return "queues:\n  a: {" + settings + "}\n  b: {}\n" }
	s := stage(t, file(""))
	gate, open := newGate(t)
	c, _ := s.handle("a", blocked(gate))
	for range 10 {
		s.publish(publisher.Message{Queue: "a"})
	}
	must(t, c.SetTopology(parse(t, file("concurrency: 4"))))
	s.until("four are running", func() bool { return c.Stats()[0].Running == 4 })
	must(t, c.SetConcurrency("a", 6, 6))
	s.until("six are running", func() bool { return c.Stats()[0].Running == 6 })
	if err := c.SetTopology(parse(t, "queues: {b: {}}")); err == nil {
		t.Error("it took a topology without its queue")
	}
	open()

	var seen diary
	must(t, c.Subscribe(t.Context(), "b", seen.handler(nil)))
	s.publish(publisher.Message{Queue: "b"})
	seen.await(s, 1)
	must(t, c.Unsubscribe(t.Context(), "b"))
	s.publish(publisher.Message{Queue: "b"})
	s.awaitReady("b", 1)
}

func TestMiddlewareWrapsInOrderAndHooksSeeTheOutcome(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	outcomes := make(chan consumer.Outcome, 1)
	c := s.consumer(consumer.Config{Hooks: []consumer.Hook{func(_ context.Context, _ *consumer.Message, o consumer.Outcome) { outcomes <- o }}})
	c.Handle("work", failing)
	for _, name := range []string{"outer", "inner"} {
		c.Use(func(next consumer.Handler) consumer.Handler {
			return func(ctx context.Context, m *consumer.Message) error { return fmt.Errorf("%s: %w", name, next(ctx, m)) }
		})
	}
	s.run(c)
	s.fill(1)
	o := <-outcomes
	equal(t, "outcome", fmt.Sprintf("%s, %s, %v", o.Action, o.Reason, o.Err), "parked, failed, outer: inner: boom")
}

func TestRateLimit(t *testing.T) {
	t.Parallel()
	s := work(t, "rate_limit: 20/s, concurrency: 4")
	s.fill(11)
	var seen diary
	began := time.Now()
	s.handle("work", seen.handler(nil))
	if took := seen.await(s, 11)[10].at.Sub(began); took < 500*time.Millisecond {
		t.Errorf("eleven messages took %s", took)
	}
}

func TestARateLimitRunsNoHandlerOnAnExpiredMessage(t *testing.T) {
	t.Parallel()
	s := work(t, "rate_limit: 20/m")
	var seen diary
	s.handle("work", seen.handler(nil))
	must(t, s.pub.PublishBatch(t.Context(), []publisher.Message{{Task: "first"}, {Task: "second", Expiry: 2 * time.Second}}))
	s.until("the second has ended somewhere", func() bool { return s.ready("work.dead")+seen.len() == 2 })
	equal(t, "handler runs", seen.len(), 1)
}

func TestALostChannelEndsTheWaitForARateLimit(t *testing.T) {
	t.Parallel()
	s := work(t, "rate_limit: 1/h")
	s.fill(2)
	proxy := s.faulty("")
	var seen diary
	c, _ := s.handle("work", seen.handler(nil))
	seen.await(s, 1)
	s.until("the second waits for its turn", func() bool { return c.Stats()[0].Waiting == 0 && c.Stats()[0].Running == 1 })
	proxy.Refuse()
	proxy.Cut()
	s.until("the worker is free", func() bool { return c.Stats()[0].Running == 0 })
	equal(t, "handler runs", seen.len(), 1)
}

func TestAMessageBehindASlowHandlerIsFetchedAnewInItsOrder(t *testing.T) {
	eachType(t, "arguments: {x-consumer-timeout: 9000}", func(s *scene) {
		s.fill(5)
		gate, open := newGate(s)
		var seen diary
		c, _ := s.handle("work", seen.handler(blocked(gate)))
		s.until("the waiting message has come again", func() bool {
			waiting := c.Waiting()
			return len(waiting) == 1 && waiting[0].Redelivered
		})
		open()
		seen.await(s, 5)
		seen.inOrder(s, 5)
		equal(s, "the running one came again", seen.all()[0].Redelivered, false)
	})
}

func TestHigherPriorityComesFirst(t *testing.T) {
	t.Parallel()
	s := work(t, "type: classic, max_priority: 5")
	s.fill(5)
	s.publish(publisher.Message{Task: "urgent", Priority: 5})
	var seen diary
	s.handle("work", seen.handler(nil))
	equal(t, "first task", seen.await(s, 1)[0].Task, "urgent")
}

// Not parallel, since it looks at all goroutines.
func TestNothingIsLeftRunning(t *testing.T) {
	s := work(t, "concurrency: 4, retry: {delays: [10ms]}")
	proxy := s.faulty("")
	before := goleak.IgnoreCurrent()
	for range 3 {
		pub := s.publisher(publisher.Config{})
		var seen diary
		_, stop := s.handle("work", seen.handler(failing))
		proxy.Cut()
		must(t, pub.PublishBatch(t.Context(), numbered(5)))
		seen.await(s, 10)
		must(t, stop())
		must(t, pub.Close(t.Context()))
	}
	proxy.Close()
	s.until("their goroutines have ended", func() bool { return goleak.Find(before) == nil })
}

func TestResizingKeepsAnExternalAutoDeleteQueue(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	s.channel(func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclare("theirs", true, true, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind("theirs", "#", "tasks", false, nil)
	})
	s.fill(2000)
	var seen diary
	c, err := consumer.New(consumer.Config{URL: s.url, Limit: 2000, Logger: s.log})
	must(t, err)
	c.Handle("theirs", seen.handler(nil))
	must(t, c.Run(t.Context()))
	seen.inOrder(t, 2000)
}

func TestShutdownDoesNotWaitForASilentBroker(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("?heartbeat=3600")
	c := s.consumer(consumer.Config{ShutdownTimeout: time.Hour})
	c.Handle("work", failing)
	stop := s.run(c)
	proxy.Stall()
	must(t, stop())
}
