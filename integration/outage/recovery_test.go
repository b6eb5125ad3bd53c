package outage_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/publisher"
)

func TestFailoverBetweenURLs(t *testing.T) {
	t.Parallel()
	cluster := rabbitnode.NewCluster(t, 3, rabbitnode.Options{})
	first := cluster.Nodes[0] // the clients' node, and the queue's leader
	s := stage(t, first)
	pub := s.publisher(publisher.Config{URL: cluster.URL()})
	s.consume(consumer.Config{URL: cluster.URL()}, func(_ context.Context, m *consumer.Message) error {
		if m.Attempt == 1 {
			return errors.New("each message takes the way through the retry queue")
		}
		return nil
	})
	s.must(pub.Publish(t.Context(), job("before")))
	s.awaitHandled("before")

	first.Kill()
	s.must(pub.Publish(t.Context(), job("from a running publisher")))
	s.must(s.publisher(publisher.Config{URL: cluster.URL()}).Publish(t.Context(), job("from a new publisher")))
	s.awaitHandled("from a running publisher", "from a new publisher")
}

func TestAnOutageIsWaitedOutButFailsAStart(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})
	s := stage(t, node)
	pub := s.publisher(publisher.Config{URL: node.URL()})
	c := s.consume(consumer.Config{URL: node.URL()}, nil)

	_, err := node.Control(t.Context(), "stop_app")
	s.must(err)
	s.until("both report the outage", func() bool { return pub.Health() != nil && c.Health() != nil })
	if late, err := publisher.New(t.Context(), publisher.Config{URL: node.URL()}); err == nil {
		_ = late.Close(t.Context())
		t.Error("a publisher started with no broker")
	}
	pending, err := pub.PublishAsync(t.Context(), job("sent during the outage"))
	s.must(err)

	_, err = node.Control(t.Context(), "start_app")
	s.must(err)
	s.must(pending.Wait(t.Context()))
	s.awaitHandled("sent during the outage")
	s.until("both are healthy", func() bool { return pub.Health() == nil && c.Health() == nil })
}

func TestTheConsumerComesBackAfterTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{
		Config:    "consumer_timeout = 1000",
		Intervals: map[string]time.Duration{"channel_tick_interval": 200 * time.Millisecond},
	})
	s := stage(t, node)
	pub := s.publisher(publisher.Config{URL: node.URL()})

	// The first run lasts until the broker has taken the message away and sent it again.
	var runs atomic.Int32
	redelivered := make(chan struct{})
	c := s.consume(consumer.Config{URL: node.URL()}, func(ctx context.Context, m *consumer.Message) error {
		if string(m.Body) != "slow" {
			return nil
		}
		switch runs.Add(1) {
		case 1:
			select {
			case <-redelivered:
			case <-ctx.Done():
			}
		case 2:
			close(redelivered)
		}
		return nil
	})
	s.must(pub.Publish(t.Context(), job("slow")))
	s.until("both runs have ended", func() bool { return len(s.attempts("slow")) >= 2 })

	if got := s.attempts("slow"); slices.Max(got) != 1 {
		t.Errorf("handled as attempts %v, but a timeout costs none", got)
	}
	if !s.logged("timed out") {
		t.Error("the log does not name the timeout")
	}
	s.must(pub.Publish(t.Context(), job("next")))
	s.awaitHandled("next")
	s.until("the consumer is healthy", func() bool { return c.Health() == nil })
}
