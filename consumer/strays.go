package consumer

import "time"

// Strays are the deliveries that a quorum queue has on their way to a
// subscription when it is cancelled. The broker returns them unseen, a moment
// later. Until then, a new subscription would get later messages first, and
// messages that are handed back would lose their place to them.

// strayPatience is how long strays get to be back in the queue, where nothing shows that they are.
const strayPatience = 500 * time.Millisecond

// mayStray reports whether a cancel could leave strays that matter. A full
// window has none, and among other consumers no order is kept.
func (s *session) mayStray() bool {
	return s.deliveries != nil && s.unacked < s.prefetch && s.lane.plan.Load().orderedByUs() && !s.surelyShared()
}

// straying reports whether strays may still be on their way back. The queue counts
// their subscription until then, but also while we have deliveries of it to answer.
func (s *session) straying() bool {
	if time.Now().After(s.straysBack) || len(s.open) == 0 && !s.shared() {
		s.straysBack = time.Time{}
		return false
	}
	s.lane.pool.touch() // this wait is not idleness
	return true
}

// putOff reports whether a renewal that could leave strays is to wait for a
// full window. More prefetch is of no use before that. And an external queue may
// be a classic one, which deletes itself when it is left without a subscription.
func (s *session) putOff(prefetch int) bool {
	if prefetch <= s.prefetch && (prefetch == 0 || !s.lane.plan.Load().queue.External) {
		return false
	}
	s.putOffAt = time.Now()
	return true
}

// stillPutOff reports whether it is too early to try that renewal again: no
// message has come, and none has waited long for another consumer.
func (s *session) stillPutOff() bool {
	return s.latest.Before(s.putOffAt) && (len(s.open) == 0 || time.Since(s.putOffAt) < strayPatience)
}
