// Command traffic plays a small shop on examples/topology.yaml, so that the
// dashboard has something to show: tasks that succeed, retry and fail, a queue
// that falls behind and catches up, and one that nobody consumes.
//
//	AMQPROUTE_URL=amqp://localhost go run ./examples/traffic examples/topology.yaml
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

type sms struct {
	Mobile string `json:"mobile"`
}

type order struct {
	ID int `json:"order"`
}

type report struct {
	Region string `json:"region"`
}

var (
	sendCode    = task.Define[sms, string]("sms.send_code")
	mailShipped = task.Define[order, string]("mail.order.shipped")
	salesReport = task.Define[report, string]("report.sales")
	flushCache  = task.Define[struct{}, struct{}]("cache.flush")
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Getenv("AMQPROUTE_URL"), os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, files []string) error {
	topo, err := topology.Load(files...)
	if err != nil {
		return err
	}
	// The failures are meant, and are for the dashboard to show.
	config := task.Config{URL: url, Topology: topo, Results: task.ResultsDisabled, Logger: slog.New(slog.DiscardHandler)}
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close(ctx) }()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return work(ctx, config, "notify@shop-1", "sms", "mail") })
	group.Go(func() error { return work(ctx, config, "reports@shop-2", "pdf", "web-cache") })
	group.Go(func() error {
		return call(ctx, client, sendCode, 20, func() sms { return sms{fmt.Sprintf("555-01%02d", rand.N(100))} })
	})
	group.Go(func() error {
		return call(ctx, client, mailShipped, 8, func() order { return order{10_000 + rand.N(90_000)} })
	})
	group.Go(func() error {
		return call(ctx, client, salesReport, 2.5, func() report { return report{[]string{"eu", "us", "apac"}[rand.N(3)]} })
	})
	return group.Wait()
}

// call sends a task at random times, at a rate that swells and ebbs around perSecond.
func call[In, Out any](ctx context.Context, client *task.Client, t *task.Definition[In, Out], perSecond float64, next func() In) error {
	for start := time.Now(); ; {
		rate := perSecond * (1 + 0.7*math.Sin(time.Since(start).Seconds()/30))
		if err := spend(ctx, time.Duration(float64(time.Second)/rate)); err != nil {
			return err
		}
		if _, err := t.Delay(ctx, client, next()); err != nil {
			return err
		}
	}
}

func work(ctx context.Context, config task.Config, node string, queues ...string) error {
	worker, err := task.NewWorker(task.WorkerConfig{Config: config, Node: node, Queues: queues})
	if err != nil {
		return err
	}
	sendCode.Handle(worker, func(ctx context.Context, in sms) (string, error) {
		switch {
		case in.Mobile == "555-0113":
			return "", errors.New("carrier refused the message: 503 Service Unavailable")
		case rand.N(300) == 0:
			return "", task.Permanent(fmt.Errorf("customer %d has opted out of text messages", 10_000+rand.N(90_000)))
		case rand.N(20) == 0:
			return "", errors.New("gateway busy")
		}
		return "delivered", spend(ctx, 40*time.Millisecond)
	})
	mailShipped.Handle(worker, func(ctx context.Context, in order) (string, error) {
		if rand.N(100) == 0 {
			return "", errors.New("SMTP 451: try again later")
		}
		return fmt.Sprintf("mailed order %d", in.ID), spend(ctx, 120*time.Millisecond)
	})
	salesReport.Handle(worker, func(ctx context.Context, in report) (string, error) {
		return "sales-" + in.Region + ".pdf", spend(ctx, 700*time.Millisecond)
	})
	flushCache.Handle(worker, func(ctx context.Context, _ struct{}) (struct{}, error) {
		return struct{}{}, spend(ctx, 5*time.Millisecond)
	})
	return worker.Run(ctx)
}

// spend waits for a random time whose mean is d.
func spend(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(time.Duration(rand.ExpFloat64() * float64(d))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
