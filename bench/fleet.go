package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

var eventsSuite = harness.Suite{
	Name:  "events",
	About: "what task events cost a worker that runs empty tasks",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const off, on = "events off", "events on"
		for _, queueType := range []string{"quorum", "classic"} {
			w := workload{queueType: queueType, count: env.Size(100_000, 10_000)}
			all = append(all, harness.Comparison{
				Title: fmt.Sprintf("%s queue, %d tasks", queueType, w.count),
				Sides: []harness.Side{
					w.side(off, (*job).fillWithSums, func(j *job, ctx context.Context) error { return j.runSums(ctx, false) }),
					w.side(on, (*job).fillWithSums, (*job).runSumsWithListener),
				},
				Targets: []harness.Target{{Metric: harness.Rate, Side: on, Against: off, AtLeast: 0.85}},
			})
		}
		return all
	},
}

var autoscaleSuite = harness.Suite{
	Name:  "autoscale",
	About: "how soon concurrency follows a backlog of tasks that each wait 50 ms",
	Comparisons: func(env *harness.Env) []harness.Comparison {
		const elastic, fixed = "2 to 64", "always 64"
		w := workload{queueType: "quorum", count: env.Size(5_000, 1_000)}
		side := func(name string, least int) harness.Side {
			return w.side(name, (*job).fillWithSums, func(j *job, ctx context.Context) error { return j.runSlowSums(ctx, least) })
		}
		return []harness.Comparison{{
			Title: fmt.Sprintf("%d tasks", w.count), MaxRuns: 3,
			Sides:   []harness.Side{side(elastic, 2), side(fixed, topConcurrency)},
			Targets: []harness.Target{{Metric: harness.Rate, Side: elastic, Against: fixed}},
		}}
	},
}

const (
	topConcurrency                = 64
	timeToTop      harness.Metric = "ms until 64 run"
)

type summands struct{ A, B int }

var sum = task.Define[summands, int](workKey)

func (j *job) sumsConfig() task.Config {
	return task.Config{URL: j.vhost.URL, Topology: j.vhost.Topology, Results: task.ResultsDisabled}
}

func (j *job) fillWithSums(ctx context.Context) error {
	client, err := task.NewClient(ctx, j.sumsConfig())
	if err != nil {
		return err
	}
	_, err = sum.DelayBatch(ctx, client, make([]summands, j.count))
	return errors.Join(err, client.Close(ctx))
}

// runSums is timed from before the worker connects until the last task has reached its handler.
func (j *job) runSums(ctx context.Context, events bool) error {
	config := task.WorkerConfig{Config: j.sumsConfig()}
	config.Events = events
	worker, err := task.NewWorker(config)
	if err != nil {
		return err
	}
	handled, timeRun := j.tally()
	sum.Handle(worker, func(_ context.Context, in summands) (int, error) {
		handled()
		return in.A + in.B, nil
	})
	return timeRun(ctx, worker.Run)
}

func (j *job) runSlowSums(ctx context.Context, least int) error {
	config := task.WorkerConfig{Config: j.sumsConfig()}
	// A topology is immutable, and this one differs from the applied one only in what the broker does not see.
	var err error
	if config.Topology, err = topology.Parse("topology.yaml", fmt.Appendf(nil,
		"version: 1\nqueues: {%[1]s: {concurrency: {min: %[2]d, max: %[3]d}}}\nroutes: [{task: %[4]s, queue: %[1]s}]",
		workQueue, least, topConcurrency, workKey)); err != nil {
		return err
	}
	worker, err := task.NewWorker(config)
	if err != nil {
		return err
	}
	handled, timeRun := j.tally()
	var running, took atomic.Int64
	began := time.Now()
	sum.Handle(worker, func(_ context.Context, in summands) (int, error) {
		defer handled()
		defer running.Add(-1)
		if running.Add(1) == topConcurrency {
			took.CompareAndSwap(0, int64(time.Since(began)))
		}
		time.Sleep(50 * time.Millisecond)
		return in.A + in.B, nil
	})
	if err := timeRun(ctx, worker.Run); err != nil {
		return err
	}
	if took.Load() == 0 {
		return fmt.Errorf("%d tasks never ran at once", topConcurrency)
	}
	j.Record(timeToTop, float64(took.Load())/float64(time.Millisecond))
	return nil
}

// runSumsWithListener has the broker deliver every event, as it would to a
// dashboard. The listener only counts them: reading them is another machine's work.
func (j *job) runSumsWithListener(ctx context.Context) error {
	conn, err := amqp.Dial(j.vhost.URL)
	if err != nil {
		return err
	}
	var listening sync.WaitGroup
	defer listening.Wait()
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	const tap = "listener"
	_, err = ch.QueueDeclare(tap, false, true, true, false, nil)
	err = errors.Join(err, ch.ExchangeDeclare("celeryev", amqp.ExchangeTopic, true, false, false, false, nil))
	if err = errors.Join(err, ch.QueueBind(tap, "#", "celeryev", false, nil)); err != nil {
		return err
	}
	deliveries, err := ch.Consume(tap, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	heard := make(chan int, 1)
	listening.Go(func() {
		n := 0
		for d := range deliveries {
			if n += bytes.Count(d.Body, []byte(`{"type":"task-`)); d.RoutingKey == "worker.offline" {
				break
			}
		}
		heard <- n
	})
	if err := j.runSums(ctx, true); err != nil {
		return err
	}
	select {
	case n := <-heard:
		if n != 3*j.count {
			return fmt.Errorf("%d events arrived, want %d", n, 3*j.count)
		}
		return nil
	case <-time.After(time.Minute):
		return errors.New("the worker's last event did not arrive")
	}
}
