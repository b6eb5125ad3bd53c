package consumer

import (
	"cmp"
	"time"

	"github.com/amqproute/amqproute/topology"
)

func handBack(deliveries []*delivery) {
	for _, d := range deliveries {
		d.session.finish(d, requeue)
	}
}

// shed gives back what an earlier, deeper subscription fetched for handlers
// that have since slowed down. Order is worth more than that, unless other
// consumers have ended it already.
func (s *session) shed() {
	if time.Since(s.shedAt) < stallAfter {
		return
	}
	s.shedAt = time.Now()
	if s.lane.plan.Load().ordered() && !s.surelyShared() {
		return
	}
	handBack(s.lane.pool.extract(func(d *delivery) bool { return !d.touched && d.ConsumerTag != s.tag }))
}

// refresh hands back the few messages that have waited long behind slow handlers,
// to get them anew. The broker's consumer timeout runs from the delivery, so
// their own handlers would have too little of it left.
func (s *session) refresh(oldest time.Time) {
	p := s.lane.plan.Load()
	if time.Since(oldest) < p.maxWait || p.prefetch > 0 || !p.resizable() {
		return
	}
	// With room in the window, a newer message could overtake them.
	if p.ordered() && (s.unacked < s.prefetch || !s.lane.caughtUp) {
		return
	}
	handBack(s.lane.pool.extract(func(d *delivery) bool {
		n, _ := p.returns(d)
		return !d.touched && n+1 < p.spareReturns()
	}))
}

// shared reports whether the queue has other consumers. A quorum queue goes on
// counting a cancelled subscription until all its deliveries are answered.
func (s *session) shared() bool {
	own := map[string]bool{}
	if s.deliveries != nil {
		own[s.tag] = true
	}
	if s.lane.plan.Load().queue.Type != topology.Classic {
		for _, d := range s.open {
			own[d.ConsumerTag] = true
		}
	}
	queue, err := s.inspect()
	if err == nil && queue.Consumers <= len(own) {
		s.sharedSince = time.Time{}
		return false
	}
	s.sharedSince = cmp.Or(s.sharedSince, time.Now())
	return true
}

// surelyShared is shared for a step that gives up the order. For a moment, an
// ended subscription of its own looks like another consumer.
func (s *session) surelyShared() bool {
	return !s.lane.uncounted.Load() && s.shared() && time.Since(s.sharedSince) >= strayPatience
}
