package messaging_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

func TestAHeldMessageGivesWayOnlyToAnother(t *testing.T) {
	t.Parallel()
	s := work(t, "prefetch: 1")
	var seen diary
	s.handle("work", seen.handler(func(_ context.Context, m *consumer.Message) error {
		if m.Task == "nap" && seen.len() == 1 {
			return consumer.Snooze(3 * time.Second)
		}
		return nil
	}))
	s.channel(func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclare("copies", true, false, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind("copies", "", "work.in", false, nil)
	})
	s.publish(publisher.Message{Task: "nap"})
	seen.await(s, 2)
	equal(t, "times that it was published again", s.ready("copies"), 0)
}

func TestADeliveryCountFromAnotherQueueCostsNoPlace(t *testing.T) {
	t.Parallel()
	s := work(t, "type: classic")
	messages := numbered(3)
	messages[1].Headers = map[string]any{"x-delivery-count": 20}
	must(t, s.pub.PublishBatch(t.Context(), messages))
	c, err := consumer.New(consumer.Config{URL: s.url, Logger: s.log}) // which cannot tell the queue's type
	must(t, err)
	var seen diary
	c.Handle("work", seen.handler(func(context.Context, *consumer.Message) error {
		if seen.len() == 1 {
			time.Sleep(1200 * time.Millisecond) // for two looks at those that wait
		}
		return nil
	}))
	s.run(c)
	seen.await(s, 3)
	seen.inOrder(t, 3)
}
