package main

import (
	"context"
	"slices"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/publisher"
)

const callers = 64

var publishSuite = harness.Suite{
	Name:  "publish",
	About: "confirmed publishing, against watermill-amqp and hand-tuned amqp091-go",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const async, batch, waiting = "amqproute async", "amqproute batch", "amqproute 64 callers"
		const watermill, tuned, ceiling = "watermill 64 callers", "amqp091 pipelined", "recorded frames"
		for _, w := range workloads(env) {
			all = append(all, harness.Comparison{
				Title: w.String(),
				Sides: []harness.Side{
					w.side(async, (*job).publishAsync, (*job).checkFull),
					w.side(batch, (*job).publishBatch, (*job).checkFull),
					w.side(waiting, (*job).publishFromCallers, (*job).checkFull),
					w.side(watermill, (*job).publishWatermill, (*job).checkFull),
					w.side(tuned, (*job).publishPipelined, (*job).checkFull),
					w.side(ceiling, (*job).publishRecorded, (*job).checkFull),
					w.side("amqp091 64 callers", (*job).publishPlainFromCallers, (*job).checkFull),
				},
				Targets: []harness.Target{
					{Metric: harness.Rate, Side: async, Against: watermill, AtLeast: w.bound(2.5)},
					{Metric: harness.Rate, Side: async, Against: tuned, AtLeast: w.bound(0.9)},
					{Metric: harness.Rate, Side: batch, Against: watermill, AtLeast: w.bound(2.5)},
					{Metric: harness.Rate, Side: batch, Against: tuned, AtLeast: w.bound(0.9)},
					{Metric: harness.Rate, Side: waiting, Against: watermill, AtLeast: w.bound(1.6)},
					{Metric: harness.ClientCPU, Side: waiting, Against: watermill, AtMost: w.bound(0.5)},
					{Metric: harness.Rate, Side: async, Against: ceiling},
					{Metric: harness.Rate, Side: ceiling, Against: watermill},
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
