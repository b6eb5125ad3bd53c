package beat

import (
	"time"
)

const (
	// maxLag is how late a firing may be and still be sent on its own. Without a
	// bound, the end of a long broker outage would bring a flood.
	maxLag = 5 * time.Minute
	// maxSkew is how far ahead a mark may be before its writer's clock counts as wrong.
	maxSkew = time.Hour

	firstRetry, lastRetry = 250 * time.Millisecond, 30 * time.Second
)

// Firing is one run of a schedule.
type Firing struct {
	Entry Entry
	// At is the scheduled time. With the name, it gives the task's id: see [TaskID].
	At time.Time
	// Missed is the time of the first of the earlier runs that this one stands
	// for as well. It is zero if there are none.
	Missed time.Time
}

// agenda works out what the leader owes. It does no I/O and reads no clock.
type agenda struct {
	marks map[string]mark
	slots map[string]*slot
	// downUntil ends the span in which no scheduler ran. It is zero if there was none.
	downUntil time.Time
	dirty     bool // marks has changed since the last checkpoint
}

// slot is a schedule that can fire.
type slot struct {
	entry   Entry
	next    time.Time // zero if it never fires again
	sending bool
	failure error
	pause   time.Duration
	retryAt time.Time
}

// adopt switches to a list of schedules. A schedule that is new or has a new
// timing starts now. While the list lacks Redis's part, unknown marks stay.
func (a *agenda) adopt(list *listing, now time.Time) {
	marks, slots := map[string]mark{}, map[string]*slot{}
	for name, m := range a.marks {
		if list.partial {
			marks[name] = m
		}
	}
	for _, e := range list.entries {
		old, known := a.marks[e.Name]
		if e.Problem != nil {
			if _, taken := marks[e.Name]; known && !taken {
				marks[e.Name] = old
			}
			continue
		}
		m := mark{When: e.When(), Through: old.Through, Paused: e.Paused || list.partial && old.Paused}
		switch {
		case old.When != m.When && e.Source == Redis:
			m.Through = e.since
		case old.When != m.When, old.Paused && !m.Paused && e.since.IsZero(), old.Through.After(now.Add(maxSkew)):
			m.Through = now
		}
		if e.since.After(m.Through) {
			m.Through = e.since
		}
		marks[e.Name] = m
		if !m.Paused {
			s := &slot{}
			if previous := a.slots[e.Name]; previous != nil {
				s = previous
			}
			s.entry, s.next = e, e.times(m.Through)
			slots[e.Name] = s
		}
	}
	a.marks, a.slots, a.dirty = marks, slots, true
}

// due returns at most one firing of each schedule, so that a crash repeats no
// more, and when to ask again, if sooner than limit. Each firing must be settled.
func (a *agenda) due(now, limit time.Time) (firings []Firing, wake time.Time) {
	wake = limit
	for _, s := range a.slots {
		at := s.next
		if s.sending || at.IsZero() {
			continue
		}
		if s.retryAt.After(at) {
			at = s.retryAt
		}
		if at.After(now) {
			if at.Before(wake) {
				wake = at
			}
			continue
		}
		f := Firing{Entry: s.entry, At: s.next}
		if now.Sub(s.next) > maxLag {
			f.At = s.entry.times.latest(s.next, now)
		} else if s.next.Before(a.downUntil) {
			f.At = s.entry.times.latest(s.next, a.downUntil)
		}
		if f.At.After(s.next) {
			f.Missed = s.next
		}
		s.sending = true
		firings = append(firings, f)
	}
	return firings, wake
}

// settle records what became of a firing. One that failed stays due.
func (a *agenda) settle(f Firing, failure error, now time.Time) {
	name := f.Entry.Name
	if m, ok := a.marks[name]; ok && failure == nil && f.At.After(m.Through) {
		m.Through = f.At
		a.marks[name], a.dirty = m, true
	}
	s := a.slots[name]
	if s == nil {
		return
	}
	s.sending, s.failure, s.next = false, failure, s.entry.times(a.marks[name].Through)
	if failure == nil {
		s.pause, s.retryAt = 0, time.Time{}
		return
	}
	s.pause = min(max(2*s.pause, firstRetry), lastRetry)
	s.retryAt = now.Add(s.pause)
}
