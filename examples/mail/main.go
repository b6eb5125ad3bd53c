// Mail sends a mail task, and polls for its result by id, as a status page would.
//
// Run it from the top of the checkout:
//
//	export AMQPROUTE_URL=amqp://guest:guest@localhost AMQPROUTE_RESULTS=redis://localhost
//	amqproute apply -f examples/topology.yaml
//	go run ./examples/mail
package main

import (
	"context"
	"fmt"
	"log"
	"net/mail"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

type letter struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
}

type receipt struct {
	Accepted string `json:"accepted"`
}

var sendMail = task.Define[letter, receipt]("mail.send", task.TimeLimit(30*time.Second))

// deliver is where a real worker would talk to its mail server.
func deliver(_ context.Context, in letter) (receipt, error) {
	to, err := mail.ParseAddress(in.To)
	if err != nil {
		return receipt{}, task.Permanent(err)
	}
	return receipt{Accepted: to.Address}, nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	topo, err := topology.Load("examples/topology.yaml")
	if err != nil {
		return err
	}
	config := task.Config{URL: os.Getenv("AMQPROUTE_URL"), Topology: topo, Results: os.Getenv("AMQPROUTE_RESULTS")}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close(ctx)
	sent, err := sendMail.Delay(ctx, client, letter{To: "Sales <sales@example.com>", Subject: "Welcome"})
	if err != nil {
		return err
	}

	worker, err := task.NewWorker(task.WorkerConfig{Config: config, TrackStarted: true})
	if err != nil {
		return err
	}
	sendMail.Handle(worker, deliver)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return worker.Run(running) })
	group.Go(func() error {
		defer worker.Shutdown()
		return poll(running, client, sent.ID)
	})
	return group.Wait()
}

// poll needs only the id, so it could run in another process.
func poll(ctx context.Context, client *task.Client, id string) error {
	res := sendMail.Result(client, id)
	for ; ; time.Sleep(200 * time.Millisecond) {
		state, err := res.State(ctx)
		if err != nil {
			return err
		}
		fmt.Println(state)
		if state.Done() {
			break
		}
	}
	r, err := res.Get(ctx)
	if err == nil {
		fmt.Println("accepted for", r.Accepted)
	}
	return err
}
