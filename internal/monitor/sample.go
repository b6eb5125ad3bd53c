package monitor

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/amqproute/amqproute/topology/reconcile"
)

// A sample is one reading of a queue, kept small because there are many. A
// figure that the broker did not give is negative.
type sample struct {
	At                      int64
	Ready                   int // a stream can outgrow 32 bits
	Unacked, Retrying, Dead int32
	In, Out                 float32
	// AfterGap is set if the broker could not be read just before.
	AfterGap bool
}

const unknownFigure = -1

// MarshalJSON writes an unknown figure as null.
func (s sample) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		At       int64    `json:"at_ms"`
		Ready    *int     `json:"ready"`
		Unacked  *int32   `json:"unacked"`
		Retrying *int32   `json:"retrying"`
		Dead     *int32   `json:"dead"`
		In       *float32 `json:"in"`
		Out      *float32 `json:"out"`
		AfterGap bool     `json:"after_gap,omitempty"`
	}{s.At, ifKnown(s.Ready), ifKnown(s.Unacked), ifKnown(s.Retrying), ifKnown(s.Dead), ifKnown(s.In), ifKnown(s.Out), s.AfterGap})
}

func ifKnown[T int | int32 | float32](figure T) *T {
	if figure < 0 {
		return nil
	}
	return &figure
}

// record adds the queue's present figures to its earlier samples.
func (q *queue) record(earlier []sample, at time.Time, afterGap bool) {
	figure := func(f reconcile.Figure) int {
		if n := q.Count(f); n != nil {
			return *n
		}
		return unknownFigure
	}
	s := sample{
		At: at.UnixMilli(), AfterGap: afterGap, In: unknownFigure, Out: unknownFigure,
		Ready: figure(reconcile.FigureReady), Unacked: int32(figure(reconcile.FigureUnacked)),
		Retrying: int32(figure(reconcile.FigureRetrying)), Dead: int32(figure(reconcile.FigureDead)),
	}
	if q.Traffic != nil {
		s.In, s.Out = float32(q.Traffic.In), float32(q.Traffic.Out)
	}
	q.Samples = append(since(earlier, s.At-chartSpan.Milliseconds()), s)
}

// rising tells a backlog that keeps growing from one burst, and from one that drains.
func rising(samples []sample) bool {
	if len(samples) < 3 {
		return false
	}
	last := samples[len(samples)-1]
	recent := since(samples, min(last.At-trendSpan.Milliseconds(), samples[len(samples)-3].At))
	if slices.ContainsFunc(recent, func(s sample) bool { return s.Ready == unknownFigure }) {
		return false
	}
	first, middle := recent[0], recent[len(recent)/2]
	return first.Ready < middle.Ready && middle.Ready < last.Ready && last.Ready-first.Ready >= minGrowth
}

func since(samples []sample, at int64) []sample {
	for len(samples) > 0 && samples[0].At < at {
		samples = samples[1:]
	}
	return samples
}
