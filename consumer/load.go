package consumer

import (
	"slices"
	"time"
)

// load is a snapshot of a pool.
type load struct {
	limit, running, waiting, held int
	owed, budget                  int
	active                        time.Time
	oldest                        time.Time // arrival of the longest waiting new delivery

	// Since the last sample.
	completed int
	busy      time.Duration
	peak      int
}

func (p *pool) load() load {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.snapshot()
}

// sample is load, and starts a new period.
func (p *pool) sample() load {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.snapshot()
	p.completed, p.busy, p.peak = 0, 0, p.running
	return l
}

func (p *pool) snapshot() load {
	l := load{
		limit: p.limit, running: p.running, owed: p.owed, waiting: len(p.waiting), held: len(p.held), budget: p.budget,
		active: p.active, completed: p.completed, busy: p.busy, peak: p.peak,
	}
	if i := slices.IndexFunc(p.waiting, func(d *delivery) bool { return !d.touched }); i >= 0 {
		l.oldest = p.waiting[i].arrived
	}
	return l
}

// bytes is the size of the bodies that no worker has in hand.
func (p *pool) bytes() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.waiting {
		n += len(d.Body)
	}
	for d := range p.held {
		n += len(d.Body)
	}
	return n
}
