package outage_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/publisher"
)

func namesAlarm(err error) bool { return err != nil && strings.Contains(err.Error(), "memory") }

// briefly runs a call with a short deadline. One that ignores it hangs the
// test, since the alarm is cleared only afterwards.
func briefly(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	return call(ctx)
}

// block sends until the broker says that it has stopped reading.
func (s *scene) block(pub *publisher.Publisher) {
	s.Helper()
	s.until("the publisher reports the alarm", func() bool {
		_ = briefly(s.Context(), func(ctx context.Context) error { return pub.Publish(ctx, job("probe")) })
		return namesAlarm(pub.Health())
	})
}

func TestMemoryAlarm(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})
	s := stage(t, node)
	patient := s.publisher(publisher.Config{URL: node.URL()})
	hasty := s.publisher(publisher.Config{URL: node.URL()})
	s.must(patient.PublishBatch(t.Context(), []publisher.Message{job("fails once"), job("backlog")}))

	s.must(node.SetMemoryAlarm(t.Context(), true))
	s.block(patient)
	s.block(hasty)
	waiting, err := patient.PublishAsync(t.Context(), job("waits out the alarm"))
	s.must(err)

	// Enough to fill the socket's buffers, so that a write is stuck too.
	large := publisher.Message{Task: "job", Body: make([]byte, 8<<20)}
	for range 3 {
		err := briefly(t.Context(), func(ctx context.Context) error { return hasty.Publish(ctx, large) })
		if !errors.Is(err, context.DeadlineExceeded) || !namesAlarm(err) {
			t.Errorf("Publish returned %v, want its deadline and the alarm", err)
		}
	}
	_, err = hasty.PublishAsync(t.Context(), job("given up"))
	s.must(err)
	if err := briefly(t.Context(), hasty.Close); !errors.Is(err, publisher.ErrUnknown) || !namesAlarm(err) {
		t.Errorf("Close returned %v, want an unknown outcome and the alarm", err)
	}

	// Consuming is what ends an alarm, so it goes on, though a retry has to wait.
	// The failure comes once the consumer has been seen healthy, since its retry ends that.
	seenHealthy := make(chan struct{})
	c := s.consume(consumer.Config{URL: node.URL()}, func(_ context.Context, m *consumer.Message) error {
		if string(m.Body) == "fails once" && m.Attempt == 1 {
			<-seenHealthy
			return errors.New("not yet")
		}
		return nil
	})
	close(seenHealthy)
	s.awaitHandled("backlog")
	s.until("the consumer reports the alarm", func() bool { return namesAlarm(c.Health()) })

	s.must(node.SetMemoryAlarm(t.Context(), false))
	s.must(waiting.Wait(t.Context()))
	s.must(patient.Publish(t.Context(), job("after")))
	s.awaitHandled("waits out the alarm", "after", "fails once")
	s.until("both are healthy", func() bool { return patient.Health() == nil && c.Health() == nil })
}
