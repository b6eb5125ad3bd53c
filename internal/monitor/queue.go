package monitor

import (
	"slices"
	"time"

	"github.com/amqproute/amqproute/topology/reconcile"
)

const (
	// chartSpan is how long samples are kept.
	chartSpan = 10 * time.Minute
	// A queue is growing if its backlog rose in both halves of the last trendSpan,
	// by minGrowth in all.
	trendSpan = 30 * time.Second
	minGrowth = 10
)

// A condition is something about a queue that a person should look at.
type condition string

// The conditions, the gravest first.
const (
	missing    condition = "missing"
	holdsDead  condition = "dead"
	unattended condition = "unattended"
	growing    condition = "growing"
	drifted    condition = "drifted"
)

var conditions = []condition{missing, holdsDead, unattended, growing, drifted}

// Label is the condition as a badge shows it.
func (c condition) Label() string {
	return map[condition]string{
		missing: "Missing", holdsDead: "Dead letters", unattended: "No consumer", growing: "Growing", drifted: "Drifted",
	}[c]
}

// Tone is the class that colours it.
func (c condition) Tone() string {
	if c == missing || c == holdsDead {
		return "bad"
	}
	return "warn"
}

// A sample is one reading of a queue, kept small because there are many.
type sample struct {
	At       int64   `json:"at_ms"`
	Ready    int     `json:"ready"` // a stream can outgrow 32 bits
	Unacked  int32   `json:"unacked"`
	Retrying int32   `json:"retrying"`
	Dead     int32   `json:"dead"`
	In       float32 `json:"in"`
	Out      float32 `json:"out"`
	// AfterGap is set if the broker could not be read just before.
	AfterGap bool `json:"after_gap,omitempty"`
}

// A queue is one row of a reading. It never changes once it is published.
type queue struct {
	reconcile.QueueStatus
	// Traffic is nil where the broker has no statistics.
	Traffic    *reconcile.Traffic `json:"per_second"`
	Conditions []condition        `json:"conditions"`
	// Samples is oldest first. Successive readings share its array, and each
	// only appends past the end of the one before.
	Samples []sample `json:"-"`
}

// record adds the queue's present figures to its earlier samples.
func (q *queue) record(earlier []sample, at time.Time, afterGap bool) {
	s := sample{
		At: at.UnixMilli(), AfterGap: afterGap,
		Ready: q.Ready, Unacked: int32(q.Unacked), Retrying: int32(q.Retrying), Dead: int32(q.Dead),
	}
	if q.Traffic != nil {
		s.In, s.Out = float32(q.Traffic.In), float32(q.Traffic.Out)
	}
	q.Samples = append(since(earlier, s.At-chartSpan.Milliseconds()), s)
}

// add counts another queue into a total.
func (q *queue) add(other *queue) {
	q.Ready += other.Ready
	q.Unacked += other.Unacked
	q.Retrying += other.Retrying
	q.Dead += other.Dead
	q.Consumers += other.Consumers
	if other.Traffic != nil {
		if q.Traffic == nil {
			q.Traffic = &reconcile.Traffic{}
		}
		q.Traffic.In += other.Traffic.In
		q.Traffic.Out += other.Traffic.Out
	}
}

// judge sets the conditions. A stream keeps what was read, so its length is no backlog.
func (q *queue) judge(stream, differs bool) {
	holds := map[condition]bool{
		missing:    q.Missing,
		holdsDead:  q.Dead > 0,
		unattended: !stream && q.Ready > 0 && q.Consumers == 0,
		growing:    !stream && rising(q.Samples),
		drifted:    differs && !q.Missing,
	}
	q.Conditions = []condition{}
	for _, c := range conditions {
		if holds[c] {
			q.Conditions = append(q.Conditions, c)
		}
	}
}

// Tone is that of the gravest condition, or empty.
func (q *queue) Tone() string {
	if len(q.Conditions) == 0 {
		return ""
	}
	return q.Conditions[0].Tone()
}

// urgency is higher for a graver condition, and 0 for none.
func (q *queue) urgency() int {
	if len(q.Conditions) == 0 {
		return 0
	}
	return len(conditions) - slices.Index(conditions, q.Conditions[0])
}

// rising tells a backlog that keeps growing from one burst, and from one that drains.
func rising(samples []sample) bool {
	if len(samples) < 3 {
		return false
	}
	last := samples[len(samples)-1]
	recent := since(samples, min(last.At-trendSpan.Milliseconds(), samples[len(samples)-3].At))
	first, middle := recent[0], recent[len(recent)/2]
	return first.Ready < middle.Ready && middle.Ready < last.Ready && last.Ready-first.Ready >= minGrowth
}

func since(samples []sample, at int64) []sample {
	for len(samples) > 0 && samples[0].At < at {
		samples = samples[1:]
	}
	return samples
}
