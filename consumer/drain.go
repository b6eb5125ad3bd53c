package consumer

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/topology"
)

// A quorum queue's channel keeps answers back once 32 are under way, and forgets
// them if it closes. No call waits for them. But the queue counts a cancelled
// subscription until it has all its answers, so a lone consumer can wait for that.
const (
	// busyAnswers is how many answers may have been kept back.
	busyAnswers = 16
	// alonePatience bounds that wait, in case another consumer has just come.
	alonePatience = 5 * time.Second
	// linger stands in for it where there may be other consumers. A forgotten
	// ack is one more duplicate.
	linger = 100 * time.Millisecond
	// orderPatience is how long any other step that only keeps the order may take.
	orderPatience = 2 * time.Second
)

// drain stops taking messages, answers those of the running handlers as they
// finish, and hands back the rest: at once, or at the end if order matters.
func (s *session) drain(closed <-chan *amqp.Error) {
	l := s.lane
	l.pool.close()
	s.wanted = 0
	if l.plan.Load().exclusive() {
		s.abdicate(closed)
	} else if s.renew() == nil && s.awaitHandlers(closed) {
		s.leave()
	}
}

// abdicate is drain for a single active consumer. Its cancel would start the
// next one at once, beside the running handlers and ahead of the fetched messages.
// Closing the channel returns those first. A quorum queue does not show whether there is a next one.
func (s *session) abdicate(closed <-chan *amqp.Error) {
	if !s.awaitHandlers(closed) || s.quiesce() != nil {
		return
	}
	// A predecessor with a deeper prefetch may have returned more than this window holds.
	shallow := s.last > uint64(s.prefetch) || s.prefetch < s.target(load{})
	switch latest := s.open[s.last]; {
	case s.unacked < s.prefetch: // otherwise the refill shows that the queue has all the answers
		if s.answers > busyAnswers {
			broker.Sleep(s.lane.engine.waiting, linger)
		}
	case shallow && latest != nil && latest.Redelivered && s.lane.plan.Load().orderedByUs():
		if s.renew() == nil {
			s.leave()
		}
	}
}

// awaitHandlers hands back what no handler has started on, and answers the rest
// as it finishes. It reports whether the channel is still open.
func (s *session) awaitHandlers(closed <-chan *amqp.Error) bool {
	l := s.lane
	for {
		handBack(l.pool.clear())
		if s.flush(); len(s.open) == len(s.deferred) || l.engine.waiting.Err() != nil {
			return true
		}
		select {
		case d, ok := <-s.deliveries:
			if ok {
				s.receive(d)
			} else {
				s.deliveries = nil
			}
		case <-s.wake:
		case <-closed:
			return false
		case <-l.engine.waiting.Done():
		}
	}
}

// leave sees to it that the queue has all the answers, and gets the open
// deliveries back in order, before the channel closes.
func (s *session) leave() {
	restoring := s.deferring && len(s.open) > 0
	if p := s.lane.plan.Load(); !restoring && (s.answers <= busyAnswers || p.queue.Type == topology.Classic || p.stream()) {
		return
	}
	patience := linger
	switch {
	case s.alone:
		patience = alonePatience
	case restoring && !s.joinedOthers: // the count may have held a subscription of its own
		patience = orderPatience
	}
	if s.awaitAnswers(patience) && restoring && broker.Sleep(s.lane.engine.waiting, time.Until(s.straysBack)) {
		s.restore()
	}
}

// awaitAnswers reports whether the queue came to count no subscriptions but
// those with open deliveries. Call it after the cancel.
func (s *session) awaitAnswers(patience time.Duration) bool {
	for began := time.Now(); s.shared(); {
		waited := time.Since(began)
		if waited > patience || s.channel.IsClosed() || !broker.Sleep(s.lane.engine.waiting, min(waited+time.Millisecond, linger)) {
			return false
		}
	}
	return true
}

// restore puts all the open deliveries back in order, where the broker would
// not. Whatever it leaves goes back when the channel closes.
func (s *session) restore() {
	l := s.lane
	var rest []*amqp.Delivery
	for _, d := range s.open {
		rest = append(rest, &amqp.Delivery{DeliveryTag: d.DeliveryTag, ConsumerTag: d.ConsumerTag, Redelivered: d.Redelivered})
	}
	_ = move.Return(l.engine.waiting, s.channel, l.name, rest)
}

// end forgets the deliveries, which the broker now delivers again.
func (s *session) end(reason error) {
	if timedOut(reason) {
		s.lane.outlast(s.open)
	}
	s.dead.Store(true)
	s.lane.accused = s.lane.accused || s.last > 0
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
