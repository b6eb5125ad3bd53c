package consumer

import (
	"maps"
	"slices"
	"time"

	"github.com/amqproute/amqproute/internal/wire"
)

// Without delayed_delivery, a message that is not due is held here, unacked.
// Once such messages fill the window, nothing behind them would be delivered.
// So those with the longest wait go back to the broker.

const (
	// maxRound is how many go round through their own queue in one sample period.
	// They are soon back, so this is a load on the broker for as long as they wait.
	maxRound = 100
	// soon is a wait that is too short to give way for.
	soon = 2 * requeuePause
)

// makeRoom has held messages give way to those in the queue, if they leave the
// handlers too little of a window that cannot grow.
func (s *session) makeRoom(load load) {
	p := s.lane.plan.Load()
	if load.held == 0 || min(load.held, s.unacked)+load.limit <= s.prefetch || s.wanted > s.prefetch || p.stream() {
		return
	}
	if queue, err := s.inspect(); err != nil || queue.Messages == 0 && !s.lane.uncounted.Load() {
		return
	}
	s.lane.pool.evict(func(held []*delivery) []*delivery {
		held = slices.DeleteFunc(held, func(d *delivery) bool { return d.parking != nil || d.setback > 0 || time.Until(d.due) < soon })
		slices.SortFunc(held, func(a, b *delivery) int { return b.due.Compare(a.due) })
		n := min(len(held), max(len(held)/2, load.limit))
		if n > maxRound && p.shelter(time.Until(held[n-1].due)) == "" {
			n = maxRound
		}
		return held[:n]
	})
}

// evict ends the hold of the deliveries that choose returns, and puts them ahead of the others.
func (p *pool) evict(choose func(held []*delivery) []*delivery) {
	p.mu.Lock()
	defer p.mu.Unlock()
	chosen := choose(slices.Collect(maps.Keys(p.held)))
	for _, d := range chosen {
		p.held[d].Stop()
		delete(p.held, d)
		d.evicted = true
	}
	p.waiting = slices.Insert(p.waiting, 0, chosen...)
	p.staff()
}

// shelter returns the retry queue with the longest delay that is over within wait, or "".
func (p *plan) shelter(wait time.Duration) (name string) {
	for _, delay := range p.queue.RetryDelays() {
		if delay >= soon && delay <= wait {
			name, _ = p.queue.RetryQueue(delay)
		}
	}
	return name
}

// giveWay has an evicted message spend a part of its wait in a retry queue, or else at the back of its own.
func (l *lane) giveWay(d *delivery) {
	d.evicted = false
	name := d.plan.shelter(time.Until(d.due))
	if name == "" {
		l.renew(d)
		return
	}
	e := d.copy(l.relay.retryInlet(name))
	e.Headers[wire.HeaderDue] = d.due.UnixMilli() + 1
	l.replace(d, e, nil)
}
