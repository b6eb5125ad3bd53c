// Quickstart applies examples/topology.yaml, publishes an SMS task and handles
// it. The first attempt fails, and the broker brings it back a second later.
//
// Run it from the top of the checkout:
//
//	AMQPROUTE_URL=amqp://guest:guest@localhost go run ./examples/quickstart
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

type sms struct {
	Mobile string `json:"mobile"`
	Code   string `json:"code"`
}

func main() {
	if err := run(os.Getenv("AMQPROUTE_URL")); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	topo, err := topology.Load("examples/topology.yaml")
	if err != nil {
		return err
	}
	if err := apply(ctx, url, topo); err != nil {
		return err
	}

	pub, err := publisher.New(ctx, publisher.Config{URL: url, Topology: topo})
	if err != nil {
		return err
	}
	defer pub.Close(ctx)
	err = pub.Publish(ctx, publisher.Message{Task: "sms.send_code", Body: []byte(`{"mobile": "555-0101", "code": "4821"}`)})
	if err != nil {
		return err
	}
	fmt.Println("published and confirmed")

	c, err := consumer.New(consumer.Config{URL: url, Topology: topo})
	if err != nil {
		return err
	}
	c.Handle("sms", consumer.JSON(func(_ context.Context, m *consumer.Message, in sms) error {
		if m.Attempt == 1 {
			return errors.New("the gateway is busy")
		}
		fmt.Printf("sent %s to %s on attempt %d\n", in.Code, in.Mobile, m.Attempt)
		stop() // a service would run on
		return nil
	}))
	return c.Run(ctx)
}

// apply does what `amqproute apply` does when you deploy.
func apply(ctx context.Context, url string, topo *topology.Topology) error {
	r, err := reconcile.New(reconcile.Config{URL: url, ManagementURL: os.Getenv("AMQPROUTE_MANAGEMENT_URL"), Topology: topo})
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = r.Apply(ctx, reconcile.ApplyOptions{})
	return err
}
