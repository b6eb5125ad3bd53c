package beat

import (
	"fmt"
	"time"

	"github.com/google/uuid"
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
	// At is the scheduled time.
	At time.Time
	// Missed is the time of the first of the earlier runs that this one stands
	// for as well. It is zero if there are none.
	Missed time.Time
}

// TaskID returns the id of the task that is sent: the version 5 UUID, in the
// URL namespace, of "amqproute:beat:NAME:TASK:MILLISECONDS".
func (f Firing) TaskID() string {
	return uuid.NewSHA1(uuid.NameSpaceURL, fmt.Appendf(nil, "amqproute:beat:%s:%s:%d", f.Entry.Name, f.Entry.Task, f.At.UnixMilli())).String()
}

// agenda works out what a scheduler owes for the schedules that it leads. It does no I/O and reads no clock.
type agenda struct {
	marks map[string]mark
	slots map[string]*slot
	dirty bool // a firing is not in the checkpoint yet
}

func newAgenda() agenda { return agenda{marks: map[string]mark{}, slots: map[string]*slot{}} }

// slot is where a schedule stands.
type slot struct {
	entry   Entry
	next    time.Time // zero if it never fires again
	stopped bool      // paused, or on its way out
	sending bool
	failure error
	pause   time.Duration
	retryAt time.Time
}

// adopt switches to a list of schedules. A schedule that is new or has a new
// timing starts now. Those that the list lacks stop, and stay until retain.
func (a *agenda) adopt(list *listing, now time.Time) {
	for _, s := range a.slots {
		s.stopped = true
	}
	for _, e := range list.entries {
		old := a.marks[e.Name]
		m := mark{When: e.When(), Through: old.Through, DownUntil: old.DownUntil, Paused: e.Paused || list.partial && old.Paused}
		switch {
		case old.When != m.When && e.Source == Redis:
			m.Through = e.since
		case old.When != m.When, old.Paused && !m.Paused && e.since.IsZero(), old.Through.After(now.Add(maxSkew)):
			m.Through = now
		}
		if e.since.After(m.Through) {
			m.Through = e.since
		}
		if a.slots[e.Name] == nil {
			a.slots[e.Name] = &slot{}
		}
		s := a.slots[e.Name]
		a.marks[e.Name], s.entry, s.next, s.stopped = m, e, e.times(m.Through), m.Paused
	}
}

// retain forgets the other schedules, once no firing of theirs is on its way.
func (a *agenda) retain(keep func(name string) bool) {
	for name := range a.marks {
		if !keep(name) && !a.sending(name) {
			delete(a.marks, name)
			delete(a.slots, name)
		}
	}
}

func (a *agenda) sending(name string) bool { return a.slots[name] != nil && a.slots[name].sending }

// due returns at most one firing of each schedule, so that a crash repeats no
// more, and when to ask again, if sooner than limit. Each firing must be settled.
func (a *agenda) due(now, limit time.Time) (firings []Firing, wake time.Time) {
	wake = limit
	for _, s := range a.slots {
		at := s.next
		if s.sending || s.stopped || at.IsZero() {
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
		} else if down := a.marks[s.entry.Name].DownUntil; s.next.Before(down) {
			f.At = s.entry.times.latest(s.next, down)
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
	s := a.slots[name]
	if m := a.marks[name]; failure == nil && f.At.After(m.Through) {
		m.Through = f.At
		a.marks[name] = m
	}
	a.dirty = a.dirty || failure == nil || s.stopped
	s.sending, s.failure, s.next = false, failure, s.entry.times(a.marks[name].Through)
	if failure == nil {
		s.pause, s.retryAt = 0, time.Time{}
		return
	}
	s.pause = min(max(2*s.pause, firstRetry), lastRetry)
	s.retryAt = now.Add(s.pause)
}
