package publisher_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

func Example() {
	ctx := context.Background()
	topo, err := topology.Load("topology.yaml")
	if err != nil {
		log.Fatal(err)
	}
	pub, err := publisher.New(ctx, publisher.Config{URL: "amqp://localhost", Topology: topo})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close(ctx)

	err = pub.Publish(ctx, publisher.Message{Task: "sms.send_code", Body: []byte("555-0100"), Delay: time.Minute})
	switch {
	case err == nil:
		fmt.Println("the broker has it")
	case errors.Is(err, publisher.ErrUnknown):
		fmt.Println("the broker may have it:", err)
	default:
		fmt.Println("failed:", err)
	}
}
