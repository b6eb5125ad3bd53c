package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/bench/harness"
)

// turn is how many calls one client makes before the other takes over. The
// disk's speed drifts by more within a second than the two clients differ.
const turn = 20

var latencySuite = harness.Suite{
	Name:  "latency",
	About: "Publish from one caller, against bare amqp091-go",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		const side = "amqproute / amqp091"
		for _, w := range workloads(env) {
			w.count = 2 * turn * max(w.count/15/turn, 5)
			all = append(all, harness.Comparison{
				Title: w.String(),
				Sides: []harness.Side{w.side(side, (*job).latencies, (*job).checkFull)},
				Targets: []harness.Target{
					{Metric: "p50 ratio", Side: side, AtMost: w.bound(1.05)},
					{Metric: "p99 ratio", Side: side, AtMost: w.bound(1.05)},
				},
			})
		}
		return all
	},
}

// latencies has both clients publish to one queue in turns, one call after another.
func (j *job) latencies(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	bare, err := j.sender(amqp.Config{})
	if err != nil {
		return err
	}
	clients := [2]func() error{func() error { return pub.Publish(ctx, j.message()) }, bare.andWait}
	var took [2][]time.Duration
	for i := range j.count {
		who, start := i/turn%2, time.Now()
		if err := clients[who](); err != nil {
			return err
		}
		if i >= j.count/10 { // the first tenth warm the connections and the queue up
			took[who] = append(took[who], time.Since(start))
		}
	}
	for _, p := range []int{50, 99} {
		ours := percentile(took[0], p)
		j.Record(harness.Metric(fmt.Sprintf("p%d µs", p)), ours)
		j.Record(harness.Metric(fmt.Sprintf("p%d ratio", p)), ours/percentile(took[1], p))
	}
	return nil
}

// percentile is in microseconds.
func percentile(took []time.Duration, p int) float64 {
	slices.Sort(took)
	return took[len(took)*p/100].Seconds() * 1e6
}
