package consumer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/amqproute/amqproute/topology"
)

// pool holds a lane's deliveries until a worker is free, and owns the workers.
// It outlives sessions, so handlers from a lost channel still count against
// the concurrency.
type pool struct {
	process func(*delivery)

	mu      sync.Mutex
	wake    sync.Cond
	waiting []*delivery // oldest first
	held    map[*delivery]*time.Timer
	bounds  topology.Concurrency
	limit   int // handlers allowed now, within bounds
	workers int
	asleep  int
	running int
	owed    int // results that handlers have deferred
	budget  int // attempts left under Config.Limit, or -1
	closed  bool
	gone    chan struct{} // closed, and without workers or deferred results
	active  time.Time     // when a handler last finished

	// Since the last sample.
	completed int
	busy      time.Duration
	peak      int
}

func newPool(process func(*delivery), bounds topology.Concurrency, budget int) *pool {
	if budget == 0 {
		budget = -1
	}
	p := &pool{
		process: process, bounds: bounds, limit: bounds.Min, budget: budget,
		held: map[*delivery]*time.Timer{}, gone: make(chan struct{}),
	}
	p.wake.L = &p.mu
	return p
}

// push adds deliveries at the back.
func (p *pool) push(deliveries ...*delivery) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, deliveries...)
	p.staff()
}

// staff wakes or starts a worker if there is work for one. Each worker that
// takes a delivery calls it again, so no more are woken than keep busy.
func (p *pool) staff() {
	switch {
	case len(p.waiting) == 0 || p.closed || p.workers-p.asleep > p.running:
	case p.asleep > 0:
		p.asleep--
		p.wake.Signal()
	case p.workers < p.limit:
		p.workers++
		go p.work()
	}
}

func (p *pool) work() {
	var d *delivery
	// Deferred, because a handler may end the goroutine with runtime.Goexit.
	defer func() {
		if d != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.running--
			p.leave()
		}
	}()
	for d = p.next(time.Time{}); d != nil; {
		began := time.Now()
		p.process(d)
		d = p.next(began)
	}
}

// next records the run that began at the given time, if any, and waits for
// another delivery. It returns nil when the worker is to exit.
func (p *pool) next(began time.Time) *delivery {
	took := time.Since(began)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !began.IsZero() {
		p.active = began.Add(took)
		p.running--
		p.completed++
		p.busy += took
	}
	for !p.closed && p.workers <= p.limit {
		if len(p.waiting) == 0 || p.budget == 0 {
			p.asleep++
			p.wake.Wait()
			continue
		}
		d := p.waiting[0]
		p.waiting[0] = nil
		p.waiting = p.waiting[1:]
		if p.budget > 0 {
			p.budget--
		}
		p.running++
		p.peak = max(p.peak, p.running)
		p.staff()
		return d
	}
	p.leave()
	return nil
}

func (p *pool) leave() {
	p.workers--
	p.checkGone()
	p.staff()
}

func (p *pool) checkGone() {
	if p.closed && p.workers == 0 && p.owed == 0 {
		close(p.gone)
	}
}

// owe changes the count of deferred results. Only a worker raises it.
func (p *pool) owe(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owed, p.active = p.owed+n, time.Now()
	p.checkGone()
}

// hold brings a delivery back, ahead of the others, after a pause. It reports
// false if the pool is closed.
func (p *pool) hold(d *delivery, pause time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	p.held[d] = time.AfterFunc(pause, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, ok := p.held[d]; ok {
			delete(p.held, d)
			p.waiting = slices.Insert(p.waiting, 0, d)
			p.staff()
		}
	})
	return true
}

// first puts a worker's delivery back ahead of the others. It reports false if the pool is closed.
func (p *pool) first(d *delivery) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.waiting = slices.Insert(p.waiting, 0, d)
		p.staff()
	}
	return !p.closed
}

// refund gives back the attempt of a delivery that met no handler.
func (p *pool) refund() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.budget >= 0 {
		p.budget++
		p.staff()
	}
}

// clear removes and returns all that no worker has in hand.
func (p *pool) clear() []*delivery {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, timer := range p.held {
		timer.Stop()
	}
	all := slices.AppendSeq(p.waiting, maps.Keys(p.held))
	p.waiting = nil
	clear(p.held)
	return all
}

// extract removes and returns the waiting deliveries that match.
func (p *pool) extract(match func(*delivery) bool) (matched []*delivery) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(d *delivery) bool {
		if !match(d) {
			return false
		}
		matched = append(matched, d)
		return true
	})
	return matched
}

// untouched returns copies of the waiting deliveries that no worker has had.
func (p *pool) untouched() (copies []*delivery) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.waiting {
		if !d.touched {
			copies = append(copies, &delivery{Delivery: d.Delivery, offset: d.offset})
		}
	}
	return copies
}

// bound sets the range of the limit.
func (p *pool) bound(bounds topology.Concurrency) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bounds = bounds
	p.resize(p.limit)
}

// scale moves the limit as far towards n as the bounds allow.
func (p *pool) scale(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resize(n)
}

func (p *pool) resize(n int) {
	if p.limit = min(max(n, p.bounds.Min), p.bounds.Max); p.workers > p.limit {
		p.wakeAll()
	}
	p.staff()
}

func (p *pool) wakeAll() {
	p.asleep = 0
	p.wake.Broadcast()
}

// touch counts now as a moment of activity.
func (p *pool) touch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active = time.Now()
}

// close lets the running handlers finish and starts no others.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.closed = true
		p.checkGone()
		p.wakeAll()
	}
}

// wait returns when a closed pool has no work left, or when ctx ends.
func (p *pool) wait(ctx context.Context) {
	select {
	case <-p.gone:
	case <-ctx.Done():
	}
}
