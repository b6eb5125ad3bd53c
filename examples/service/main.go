// Command service is a task worker made to run unattended: it logs JSON, serves
// health and metrics, follows its topology file and stops gracefully. It reads
// the same AMQPROUTE_ variables as the amqproute command.
package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/amqproute/amqproute/service"
	"github.com/amqproute/amqproute/task"
)

type expiry struct {
	IdleMinutes int `json:"idle_minutes"`
}

var expireSessions = task.Define[expiry, struct{}]("sessions.expire", task.IgnoreResult())

func main() {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if err := run(service.UntilSignal()); err != nil {
		slog.Error("the worker failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	url := cmp.Or(os.Getenv("AMQPROUTE_URL"), "amqp://localhost:5672")
	svc, err := service.New(service.Config{
		URL:    url,
		Paths:  []string{cmp.Or(os.Getenv("AMQPROUTE_FILE"), "config/topology.yaml")},
		Listen: os.Getenv("AMQPROUTE_HEALTH_LISTEN"),
	})
	if err != nil {
		return err
	}
	worker, err := task.NewWorker(task.WorkerConfig{
		Config:       task.Config{URL: url, Topology: svc.Topology(), Results: os.Getenv("AMQPROUTE_RESULTS")},
		ConsumeHooks: svc.Hooks(),
	})
	if err != nil {
		return err
	}
	expireSessions.Handle(worker, func(ctx context.Context, in expiry) (struct{}, error) {
		slog.InfoContext(ctx, "expiring sessions", "idle_minutes", in.IdleMinutes)
		return struct{}{}, nil
	})
	return svc.Run(ctx, worker)
}
