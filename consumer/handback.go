package consumer

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/topology"
)

const (
	// A quorum queue's channel keeps answers back once 32 are under way, and
	// forgets them if it closes. No call waits for them, so a busy channel
	// stays open for linger after its last answer.
	busyAnswers = 16
	linger      = 100 * time.Millisecond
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
	if s.lane.plan.Load().ordered() && !s.shared() {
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
		n, _ := returns(d)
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
	return err != nil || queue.Consumers > len(own)
}

// restore puts all the open deliveries back in order, where the broker would
// not. Whatever it leaves goes back when the channel closes.
func (s *session) restore() {
	l, patience := s.lane, orderPatience
	if s.peers {
		patience = linger
	}
	for began := time.Now(); s.shared(); {
		// The latest acks may not have reached the queue yet.
		if time.Since(began) > patience || !broker.Sleep(l.engine.waiting, linger/5) {
			return
		}
	}
	var rest []*amqp.Delivery
	for _, d := range s.open {
		rest = append(rest, &amqp.Delivery{DeliveryTag: d.DeliveryTag, ConsumerTag: d.ConsumerTag, Redelivered: d.Redelivered})
	}
	_ = move.Return(l.engine.waiting, s.channel, l.name, rest)
}

// drain ends the subscription, answers the running handlers' messages as they
// finish, and hands back the rest: at once, or at the end if order matters.
func (s *session) drain(closed <-chan *amqp.Error) {
	l := s.lane
	l.pool.close()
	s.wanted = 0
	if s.renew() != nil {
		return
	}
	handBack(l.pool.clear())
	for s.flush(); len(s.open) > len(s.deferred) && l.engine.waiting.Err() == nil; s.flush() {
		select {
		case <-s.wake:
		case <-closed:
			return
		case <-l.engine.waiting.Done():
		}
	}
	if s.deferring && len(s.open) > 0 {
		s.restore()
	}
	if s.answers > busyAnswers {
		broker.Sleep(l.engine.waiting, linger-time.Since(s.answered))
	}
}

// end forgets the deliveries, which the broker now delivers again.
func (s *session) end() {
	s.dead.Store(true)
	s.intake.end()
	s.lane.pool.clear()
	s.lane.caughtUp = s.lane.caughtUp || len(s.open) > 0
	if len(s.open) > 0 && s.lane.plan.Load().stream() {
		var offsets []int64
		for _, d := range s.open {
			offsets = append(offsets, d.offset)
		}
		s.lane.resume = Offset(slices.Min(offsets))
	}
}
