package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/topology"
)

func Example() {
	topo, err := topology.Load("topology.yaml")
	if err != nil {
		log.Fatal(err)
	}
	c, err := consumer.New(consumer.Config{URL: "amqp://localhost", Topology: topo})
	if err != nil {
		log.Fatal(err)
	}
	c.Handle("sms", func(_ context.Context, m *consumer.Message) error {
		if len(m.Body) == 0 {
			return consumer.Permanent(errors.New("no number")) // parked without a retry
		}
		_, err := fmt.Printf("texting %s\n", m.Body)
		return err // nil acks, and an error retries
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := c.Run(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleDecide() {
	down := errors.New("the carrier is down")
	first, last := &consumer.Message{Attempt: 1, MaxAttempts: 3}, &consumer.Message{Attempt: 3, MaxAttempts: 3}

	fmt.Println(consumer.Decide(first, nil).Action)
	fmt.Println(consumer.Decide(first, down).Action)
	fmt.Println(consumer.Decide(last, down).Action)
	fmt.Println(consumer.Decide(last, consumer.Snooze(time.Minute)).Action)
	// Output:
	// acked
	// retried
	// parked
	// snoozed
}
