package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// sideTimeout ends a side that hangs.
const sideTimeout = 10 * time.Minute

// A Comparison is one piece of work, done in several ways.
type Comparison struct {
	Title   string
	Sides   []Side
	Targets []Target
	// MaxRuns, if set, caps the number of runs of slow work.
	MaxRuns int
}

// A Side is one way of doing the work. Run is called once for each run: it
// sets up, measures through r, and checks that the work was really done.
type Side struct {
	Name string
	Run  func(ctx context.Context, r *Run) error
}

// A Metric is something measured, named by its column heading. A suite may define its own.
type Metric string

// The metrics that [Run.Time] records, and other common ones.
const (
	Rate      Metric = "per second"
	ClientCPU Metric = "client CPU µs each"
	BrokerCPU Metric = "broker CPU µs each"
	Millis    Metric = "ms"
	MemoryMiB Metric = "MiB"
)

// results holds every run's value for each side and metric.
type results struct {
	sides   []string
	metrics []Metric
	values  map[string]map[Metric][]float64
}

// measure interleaves the sides, and starts each round with another one, so
// that drift in the machine or the broker falls on all alike.
func (c Comparison) measure(ctx context.Context, env *Env, runs int) (*results, error) {
	res := &results{values: map[string]map[Metric][]float64{}}
	for _, side := range c.Sides {
		res.sides = append(res.sides, side.Name)
		res.values[side.Name] = map[Metric][]float64{}
	}
	if c.MaxRuns > 0 {
		runs = min(runs, c.MaxRuns)
	}
	for round := range runs {
		for i := range c.Sides {
			side := c.Sides[(round+i)%len(c.Sides)]
			if err := res.runOnce(ctx, env, side); err != nil {
				return nil, fmt.Errorf("%s: %w", side.Name, err)
			}
		}
	}
	return res, nil
}

func (res *results) runOnce(ctx context.Context, env *Env, side Side) error {
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	r := &Run{Env: env, record: func(m Metric, value float64) {
		if !slices.Contains(res.metrics, m) {
			res.metrics = append(res.metrics, m)
		}
		res.values[side.Name][m] = append(res.values[side.Name][m], value)
	}}
	err := side.Run(ctx, r)
	for _, cleanup := range slices.Backward(r.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// summary returns the median, and half the range as a fraction of it.
func (res *results) summary(side string, m Metric) (median, spread float64, ok bool) {
	values := slices.Sorted(slices.Values(res.values[side][m]))
	n := len(values)
	if n == 0 {
		return 0, 0, false
	}
	median = (values[(n-1)/2] + values[n/2]) / 2
	if median != 0 {
		spread = (values[n-1] - values[0]) / 2 / median
	}
	return median, spread, true
}
