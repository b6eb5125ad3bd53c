// Sms verifies a phone number: an HTTP service sends a code by SMS, and checks
// the one that the user types. The request returns as soon as the broker has
// the task, and a worker talks to the gateway.
//
// Run it from the top of the checkout:
//
//	export AMQPROUTE_URL=amqp://guest:guest@localhost AMQPROUTE_RESULTS=redis://localhost
//	amqproute apply -f examples/topology.yaml
//	go run ./examples/sms
//	curl localhost:8080/codes -d mobile=+15550101234
//	curl localhost:8080/codes/check -d mobile=+15550101234 -d code=123456
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/service"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

func main() {
	if err := run(service.UntilSignal()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	topo, err := topology.Load("examples/topology.yaml")
	if err != nil {
		return err
	}
	config := task.Config{URL: os.Getenv("AMQPROUTE_URL"), Topology: topo, Results: task.ResultsDisabled}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close(context.WithoutCancel(ctx))
	options, err := redis.ParseURL(os.Getenv("AMQPROUTE_RESULTS"))
	if err != nil {
		return errors.New("AMQPROUTE_RESULTS must be a Redis URL")
	}
	codes := redis.NewClient(options)
	defer codes.Close()

	// In production the worker is often a process of its own.
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	if err != nil {
		return err
	}
	SendCode.Handle(worker, sender(logGateway{}))

	server := &http.Server{Addr: "127.0.0.1:8080", Handler: routes(client, codes), ReadHeaderTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return worker.Run(ctx) })
	group.Go(server.ListenAndServe)
	group.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// logGateway prints messages. A real Gateway calls an SMS provider.
type logGateway struct{}

func (logGateway) Send(_ context.Context, mobile, text string) error {
	log.Printf("SMS to %s: %s", mobile, text)
	return nil
}
