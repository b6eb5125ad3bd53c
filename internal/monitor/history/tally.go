package history

import (
	"slices"
	"time"
)

const (
	// SlotWidth is the time that one Slot covers.
	SlotWidth = 5 * time.Second
	slots     = 120

	// Past mostKinds task names, further ones are counted together as otherKinds.
	mostKinds  = 1000
	otherKinds = "(other)"
	// unnamedKind counts the tasks whose name was never heard.
	unnamedKind = "(unknown)"

	// recentRuns is how many runs the percentiles are taken over.
	recentRuns = 256
)

// Bounds are the upper bounds of [Kind.Buckets], in seconds.
var Bounds = [...]float64{0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800}

// Tally counts how runs of tasks ended.
type Tally struct {
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Retried   int `json:"retried"`
	// PerSecond is the runs that ended, however they did, over the last two whole slots.
	PerSecond float64 `json:"per_second"`
	// Slots are the whole ones since the first run ended, oldest first, for up to ten minutes.
	Slots []Slot `json:"-"`
}

// Slot counts the runs that ended in one SlotWidth.
type Slot struct{ Succeeded, Failed, Retried int32 }

// Runs is the sum.
func (s Slot) Runs() int32 { return s.Succeeded + s.Failed + s.Retried }

type tally struct {
	totals Tally
	// Slot number n is at n % slots. first and last are 0 until a run has ended.
	ring        [slots]Slot
	first, last int64
}

func slotNumber(t time.Time) int64 { return t.UnixNano() / int64(SlotWidth) }

// turn empties the slots up to now, and never goes back.
func (t *tally) turn(now time.Time) {
	for n := slotNumber(now); t.last < n; {
		t.last = max(t.last+1, n-slots+1)
		t.ring[t.last%slots] = Slot{}
	}
}

func (t *tally) count(state State, now time.Time) {
	t.turn(now)
	if t.first == 0 {
		t.first = t.last
	}
	switch slot := &t.ring[t.last%slots]; state {
	case Succeeded:
		t.totals.Succeeded++
		slot.Succeeded++
	case Failed:
		t.totals.Failed++
		slot.Failed++
	default:
		t.totals.Retried++
		slot.Retried++
	}
}

func (t *tally) read(now time.Time) Tally {
	read := t.totals
	if t.first == 0 {
		return read
	}
	t.turn(now)
	for n := max(t.first, t.last-slots+1); n < t.last; n++ {
		read.Slots = append(read.Slots, t.ring[n%slots])
	}
	latest := read.Slots[max(len(read.Slots)-2, 0):]
	for _, slot := range latest {
		read.PerSecond += float64(slot.Runs()) / SlotWidth.Seconds() / float64(len(latest))
	}
	return read
}

// Kind sums up the tasks of one name.
type Kind struct {
	Name string `json:"name"`
	Tally
	// Median and P95 are over the latest runs that succeeded.
	Median Seconds `json:"runtime_median_seconds"`
	P95    Seconds `json:"runtime_p95_seconds"`
	// Buckets counts all the runs that succeeded within each of Bounds, and Busy sums their time.
	Buckets [len(Bounds)]uint64 `json:"-"`
	Busy    Seconds             `json:"-"`
}

type kind struct {
	name string
	tally
	runs    [recentRuns]Seconds
	buckets [len(Bounds)]uint64
	busy    Seconds
}

func (h *History) kind(name string) *kind {
	if name = head(name, longestName); name == "" {
		name = unnamedKind
	} else if h.kinds[name] == nil && len(h.kinds) >= mostKinds {
		name = otherKinds
	}
	k := h.kinds[name]
	if k == nil {
		k = &kind{name: name}
		h.kinds[name] = k
	}
	return k
}

// time records the run that was last counted as a success.
func (k *kind) time(runtime time.Duration) {
	s := runtime.Seconds()
	k.runs[(k.totals.Succeeded-1)%recentRuns] = Seconds(s)
	k.busy += Seconds(s)
	for i := len(Bounds) - 1; i >= 0 && s <= Bounds[i]; i-- {
		k.buckets[i]++
	}
}

func (k *kind) read(now time.Time) Kind {
	read := Kind{Name: k.name, Tally: k.tally.read(now), Buckets: k.buckets, Busy: k.busy}
	if runs := slices.Clone(k.runs[:min(k.totals.Succeeded, recentRuns)]); len(runs) > 0 {
		slices.Sort(runs)
		read.Median, read.P95 = runs[(len(runs)-1)/2], runs[len(runs)*95/100]
	}
	return read
}
