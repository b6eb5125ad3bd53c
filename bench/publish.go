package main

import (
	"context"
	"slices"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/publisher"
)

const callers = 64

var publishSuite = harness.Suite{
	Name:  "publish",
	About: "confirmed publishing, against watermill-amqp and hand-tuned amqp091-go",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const async, batch, waiting = "amqproute async", "amqproute batch", "amqproute 64 callers"
		const watermill, tuned = "watermill 64 callers", "amqp091 pipelined"
		for _, w := range workloads(env) {
			all = append(all, harness.Comparison{
				Title: w.String(),
				Sides: []harness.Side{
					w.side(async, (*job).publishAsync, (*job).checkFull),
					w.side(batch, (*job).publishBatch, (*job).checkFull),
					w.side(waiting, (*job).publishFromCallers, (*job).checkFull),
					w.side(watermill, (*job).publishWatermill, (*job).checkFull),
					w.side(tuned, (*job).publishPipelined, (*job).checkFull),
					w.side("amqp091 64 callers", (*job).publishPlainFromCallers, (*job).checkFull),
				},
				Targets: []harness.Target{
					{Metric: harness.Rate, Side: async, Against: watermill, AtLeast: w.bound(2.5)},
					{Metric: harness.Rate, Side: async, Against: tuned, AtLeast: w.bound(0.9)},
					{Metric: harness.Rate, Side: batch, Against: watermill, AtLeast: w.bound(2.5)},
					{Metric: harness.Rate, Side: batch, Against: tuned, AtLeast: w.bound(0.9)},
					{Metric: harness.Rate, Side: waiting, Against: watermill, AtLeast: w.bound(1.6)},
					{Metric: harness.ClientCPU, Side: waiting, Against: watermill, AtMost: w.bound(0.5)},
				},
			})
		}
		return all
	},
}

const p50, p99 harness.Metric = "p50 µs", "p99 µs"

var latencySuite = harness.Suite{
	Name:  "latency",
	About: "Publish from one caller, against bare amqp091-go",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const ours, bare = "amqproute", "amqp091"
		for _, w := range workloads(env) {
			w.count = max(w.count/30, 100)
			all = append(all, harness.Comparison{
				Title: w.String(),
				Sides: []harness.Side{
					w.side(ours, (*job).latency, (*job).checkFull),
					w.side(bare, (*job).latencyPlain, (*job).checkFull),
				},
				Targets: []harness.Target{
					{Metric: p50, Side: ours, Against: bare, AtMost: w.bound(1.05)},
					{Metric: p99, Side: ours, Against: bare, AtMost: w.bound(1.05)},
				},
			})
		}
		return all
	},
}

func (j *job) publishAsync(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	return j.Time(j.count, func() error { return j.sendAsync(ctx, pub) })
}

// sendAsync publishes the workload and checks every outcome, keeping no more
// of them than a stream without end could.
func (j *job) sendAsync(ctx context.Context, pub *publisher.Publisher) error {
	ring := make([]*publisher.Pending, 8192)
	for i := range j.count + len(ring) {
		slot := &ring[i%len(ring)]
		if *slot != nil {
			if err := (*slot).Wait(ctx); err != nil {
				return err
			}
		}
		if i < j.count {
			var err error
			if *slot, err = pub.PublishAsync(ctx, j.message()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *job) publishBatch(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	batch := slices.Repeat([]publisher.Message{j.message()}, j.count)
	return j.Time(j.count, func() error { return pub.PublishBatch(ctx, batch) })
}

func (j *job) publishFromCallers(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	return j.timeCallers(func() error { return pub.Publish(ctx, j.message()) })
}

func (j *job) timeCallers(send func() error) error {
	return j.Time(j.count, func() error { return fromCallers(callers, j.count, send) })
}

func (j *job) latency(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	return j.timeEach(func() error { return pub.Publish(ctx, j.message()) })
}

// timeEach records the percentiles of one call after another. The first tenth
// warm the connection and the queue up, and are left out of them.
func (j *job) timeEach(send func() error) error {
	took := make([]time.Duration, 0, j.count)
	err := j.Time(j.count, func() error {
		return fromCallers(1, j.count, func() error {
			defer func(start time.Time) { took = append(took, time.Since(start)) }(time.Now())
			return send()
		})
	})
	if err != nil {
		return err
	}
	took = took[len(took)/10:]
	slices.Sort(took)
	j.Record(p50, took[len(took)/2].Seconds()*1e6)
	j.Record(p99, took[len(took)*99/100].Seconds()*1e6)
	return nil
}
