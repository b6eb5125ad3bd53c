// Chain runs three tasks one after another: each takes the result of the one
// before, and the caller waits for the last. It needs only RabbitMQ.
//
// Run it from the top of the checkout:
//
//	export AMQPROUTE_URL=amqp://guest:guest@localhost
//	amqproute apply -f examples/topology.yaml
//	go run ./examples/chain
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

type totals struct {
	Orders int `json:"orders"`
	Cents  int `json:"cents"`
}

type letter struct {
	Text string `json:"text"`
	To   string `json:"to"`
}

var (
	addUp  = task.Define[[]int, totals]("report.add_up")
	render = task.Define[totals, string]("report.render")
	send   = task.Define[letter, string]("mail.report")
)

func handle(w *task.Worker) {
	addUp.Handle(w, func(_ context.Context, orders []int) (t totals, _ error) {
		for _, cents := range orders {
			t.Orders, t.Cents = t.Orders+1, t.Cents+cents
		}
		return t, nil
	})
	render.Handle(w, func(_ context.Context, t totals) (string, error) {
		return fmt.Sprintf("%d orders, $%d.%02d", t.Orders, t.Cents/100, t.Cents%100), nil
	})
	send.Handle(w, func(_ context.Context, l letter) (string, error) {
		return fmt.Sprintf("told %s: %s", l.To, l.Text), nil
	})
}

func report(ctx context.Context, client *task.Client) error {
	res, err := task.Start[string](ctx, client, task.Chain(
		addUp.With([]int{1250, 499, 2000}),
		render.Piped(),
		send.PipedWith(letter{To: "sales@example.com"}), // Text is the previous result
	))
	if err != nil {
		return err
	}
	outcome, err := res.Get(ctx)
	if err == nil {
		fmt.Println(outcome)
	}
	return err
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
	config := task.Config{URL: os.Getenv("AMQPROUTE_URL"), Topology: topo}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close(ctx)
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	if err != nil {
		return err
	}
	handle(worker)

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return worker.Run(running) })
	group.Go(func() error {
		defer worker.Shutdown()
		return report(running, client)
	})
	return group.Wait()
}
