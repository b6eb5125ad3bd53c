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

// A queue is one row of a reading. It never changes once it is published.
type queue struct {
	plainStatus
	// In JSON these take the place of the plain numbers. An unknown one is null.
	ReadyCount    *int `json:"ready"`
	UnackedCount  *int `json:"unacked"`
	RetryingCount *int `json:"retrying"`
	DeadCount     *int `json:"dead"`
	ConsumerCount *int `json:"consumers"`
	// Traffic is nil where the broker has no statistics.
	Traffic    *reconcile.Traffic `json:"per_second"`
	Conditions []condition        `json:"conditions"`
	// Samples is oldest first. Successive readings share its array, and each
	// only appends past the end of the one before.
	Samples []sample `json:"-"`
}

// plainStatus is a status without its methods, whose JSON would replace a queue's.
type plainStatus reconcile.QueueStatus

func newQueue(s reconcile.QueueStatus) *queue {
	return &queue{
		plainStatus: plainStatus(s),
		ReadyCount:  s.Count(reconcile.FigureReady), UnackedCount: s.Count(reconcile.FigureUnacked), RetryingCount: s.Count(reconcile.FigureRetrying),
		DeadCount: s.Count(reconcile.FigureDead), ConsumerCount: s.Count(reconcile.FigureConsumers),
	}
}

// Count returns a figure, or nil if the broker did not give it.
func (q *queue) Count(f reconcile.Figure) *int { return reconcile.QueueStatus(q.plainStatus).Count(f) }

// Lacks reports whether the broker did not give a figure.
func (q *queue) Lacks(f reconcile.Figure) bool { return slices.Contains(q.Unknown, f) }

// Brief writes a figure in a few characters, and an unknown one as a question mark.
func (q *queue) Brief(f reconcile.Figure) string {
	if n := q.Count(f); n != nil {
		return brief(float64(*n))
	}
	return "?"
}

// ConsumerPhrase says how many consumers the queue has.
func (q *queue) ConsumerPhrase() string {
	if q.Lacks(reconcile.FigureConsumers) {
		return "consumers unknown"
	}
	return plural(q.Consumers, "consumer")
}

// add counts another queue into a total, which one unknown part makes unknown.
// The broker never counts a stream's unacked messages, so the total is without them.
func (q *queue) add(other *queue, stream bool) {
	for _, f := range other.Unknown {
		if !q.Lacks(f) && (!stream || f != reconcile.FigureUnacked) {
			q.Unknown = append(q.Unknown, f)
		}
	}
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
		unattended: !stream && q.Ready > 0 && q.Consumers == 0 && !q.Lacks(reconcile.FigureConsumers),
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

// cannotTell reports whether a condition rests on a figure that is unknown.
func (q *queue) cannotTell(c condition) bool {
	needs := map[condition][]reconcile.Figure{
		holdsDead:  {reconcile.FigureDead},
		unattended: {reconcile.FigureReady, reconcile.FigureConsumers},
		growing:    {reconcile.FigureReady},
	}
	return !slices.Contains(q.Conditions, c) && slices.ContainsFunc(needs[c], q.Lacks)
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
