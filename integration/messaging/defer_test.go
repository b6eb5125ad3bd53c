package messaging_test

import (
	"context"
	"testing"

	"github.com/amqproute/amqproute/consumer"
)

func TestADeferredResultDecidesAndIsWaitedFor(t *testing.T) {
	eachType(t, "prefetch: 10", func(s *scene) {
		s.fill(5)
		later := make(chan func(error), 3)
		c := s.consumer(consumer.Config{Limit: 5})
		c.Handle("work", func(_ context.Context, m *consumer.Message) error {
			switch done := m.Defer(); string(m.Body) {
			case "0": // before the handler returns
				done(nil)
				done(errBoom)
			case "1":
				done(nil)
				return consumer.Permanent(errBoom)
			default:
				later <- done
			}
			return nil
		})
		stopped := make(chan error, 1)
		go func() { stopped <- c.Run(s.Context()) }()
		equal(s, "parked first", string(s.parked("work.dead", "permanent", "boom", 1).Body), "1")
		s.until("three are deferred", func() bool { return len(later) == 3 && c.Stats()[0].Running == 3 })

		(<-later)(nil)
		(<-later)(errBoom)
		equal(s, "parked second", string(s.parked("work.dead", "failed", "boom", 1).Body), "3")
		equal(s, "Run has returned", len(stopped) > 0, false)
		(<-later)(consumer.Requeue)
		must(s, <-stopped)
		equal(s, "back in the queue", string(s.take("work").Body), "4")
		equal(s, "others left", s.ready("work")+s.ready("work.dead"), 0)
	})
}

func TestACopyOfTheMessageCanDeferAndSetHeaders(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	s.fill(1)
	s.handle("work", func(_ context.Context, m *consumer.Message) error {
		decoded := *m // as middleware may pass on
		decoded.SetHeader("batch", "b1")
		decoded.Defer()(errBoom)
		return nil
	})
	equal(t, "its header", s.parked("work.dead", "failed", "boom", 1).Headers["batch"], "b1")
}
