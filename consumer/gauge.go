package consumer

import "time"

const (
	// samplePeriod is how often a lane looks at its load.
	samplePeriod = 50 * time.Millisecond
	// firstSample comes sooner on a new subscription, so that the prefetch ramps up quickly.
	firstSample = 5 * time.Millisecond
	// horizon is how much work is fetched ahead: enough to cover the trip to
	// the broker, and too little to keep it from another worker.
	horizon = 50 * time.Millisecond
	// stallAfter is the wait in the pool that shows the handlers to have slowed down.
	stallAfter = 500 * time.Millisecond
	// calmAfter is how long a lane is underused before its concurrency halves.
	calmAfter = 3 * time.Second

	maxAhead      = 2000
	maxAheadBytes = 32 << 20
	// fixedAhead is fetched ahead where the prefetch cannot change.
	fixedAhead = 64
	decay      = 0.99 // per sample, so the averages remember about five seconds
)

// gauge learns how fast a lane's handlers are and how large its messages, and
// from that how many to fetch and how many handlers to run.
type gauge struct {
	busy, completed float64 // decaying sums
	size            float64 // decaying maximum
	calmSince       time.Time
	calmPeak        int
}

func (g *gauge) received(size int) { g.size = max(g.size, float64(size)) }

// learn takes one sample, and reports whether the pool has stalled.
func (g *gauge) learn(l load) (stalled bool) {
	stalled = !l.oldest.IsZero() && time.Since(l.oldest) > stallAfter
	switch {
	case stalled: // what was learned before no longer holds
		g.busy, g.completed = float64(max(l.busy, time.Duration(l.limit)*samplePeriod)), float64(l.completed)
		if l.completed == 0 {
			g.busy, g.completed = float64(stallAfter), 1
		}
	case l.completed > 0:
		g.busy = g.busy*decay + float64(l.busy)
		g.completed = g.completed*decay + float64(l.completed)
		g.size *= decay
	}
	return stalled
}

// ahead is how many messages to hold beyond those that are being handled.
func (g *gauge) ahead(l load) int {
	if g.completed == 0 {
		return 1
	}
	n := float64(l.limit) * float64(horizon) * g.completed / max(g.busy, 1)
	// Held messages take up prefetch, and must not starve the rest.
	n += float64(2 * l.held)
	return int(max(min(n, maxAhead, maxAheadBytes/max(g.size, 1)), 1))
}

// prefetch returns the prefetch to use. It stays at current unless that is
// well off, since a change costs a new subscription.
func (g *gauge) prefetch(l load, current int) int {
	want, have := g.ahead(l), current-l.limit
	switch {
	case current == 0:
		return l.limit + 1 // the sizes of the messages are not known yet
	case have < 1 || want > have+max(have/2, 1) || want == maxAhead && have < want:
		return min(l.limit+min(want, max(16*have, 64)), maxPrefetch)
	case want < have/3:
		return l.limit + want
	}
	return current
}

// concurrency returns how many handlers the backlog calls for: twice as many
// while messages wait for one, and half as many after a calm spell.
func (g *gauge) concurrency(l load) int {
	g.calmPeak = max(g.calmPeak, l.peak)
	switch {
	case l.waiting > 0 && l.running >= l.limit:
		g.calmSince, g.calmPeak = time.Now(), 0
		return 2 * l.limit
	case time.Since(g.calmSince) >= calmAfter:
		peak := g.calmPeak
		g.calmSince, g.calmPeak = time.Now(), 0
		if peak <= l.limit/2 {
			return l.limit / 2
		}
	}
	return l.limit
}
