package outage_test

import (
	"context"
	"errors"
	"testing"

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
