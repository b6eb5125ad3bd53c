package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/consumer"
)

var consumeSuite = harness.Suite{
	Name:  "consume",
	About: "consuming and acking a backlog, against watermill-amqp and hand-tuned amqp091-go",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const ours, watermill, tuned = "amqproute", "watermill prefetch 1000", "amqp091 multi-ack"
		for _, w := range workloads(env) {
			all = append(all, harness.Comparison{
				Title: w.String(),
				Sides: []harness.Side{
					w.side(ours, (*job).fill, (*job).consume, (*job).checkEmpty),
					w.side(watermill, (*job).fill, (*job).consumeWatermill, (*job).checkEmpty),
					w.side(tuned, (*job).fill, (*job).consumeMultiAck, (*job).checkEmpty),
				},
				Targets: []harness.Target{
					{Metric: harness.Rate, Side: ours, Against: watermill, AtLeast: w.bound(1.6)},
					{Metric: harness.Rate, Side: ours, Against: tuned, AtLeast: w.bound(0.9)},
				},
			})
		}
		return all
	},
}

// consume, like the peers, is timed from before it connects until the last
// message has reached the handler.
func (j *job) consume(ctx context.Context) error {
	c, err := consumer.New(consumer.Config{URL: j.vhost.URL, Topology: j.vhost.Topology})
	if err != nil {
		return err
	}
	handled, timeRun := j.tally()
	c.Handle(workQueue, func(context.Context, *consumer.Message) error {
		handled()
		return nil
	})
	return timeRun(ctx, c.Run)
}

// tally returns a function for a handler to call, and one that times run until
// that has happened for each message, and then stops it.
func (j *job) tally() (handled func(), timeRun func(ctx context.Context, run func(context.Context) error) error) {
	var count atomic.Int64
	all := make(chan struct{})
	handled = func() {
		if count.Add(1) == int64(j.count) {
			close(all)
		}
	}
	return handled, func(ctx context.Context, run func(context.Context) error) error {
		ctx, stop := context.WithCancel(ctx)
		var runErr error
		stopped := make(chan struct{})
		err := j.Time(j.count, func() error {
			go func() {
				defer close(stopped)
				runErr = run(ctx)
			}()
			select {
			case <-all:
				return nil
			case <-stopped:
				return fmt.Errorf("the consumer stopped after %d messages", count.Load())
			}
		})
		stop()
		<-stopped
		return errors.Join(err, runErr)
	}
}

// park moves the queue's messages to its dead queue, as a failing handler does.
func (j *job) park(ctx context.Context) error {
	c, err := consumer.New(consumer.Config{
		URL: j.vhost.URL, Topology: j.vhost.Topology, Limit: j.count, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	failure := consumer.Permanent(errors.New("the gateway is down"))
	c.Handle(workQueue, func(context.Context, *consumer.Message) error { return failure }, consumer.Concurrency(256))
	return c.Run(ctx)
}
