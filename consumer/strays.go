package consumer

import "time"

// Strays are the deliveries that a quorum queue has on their way to a
// subscription when it is cancelled. The broker returns them unseen, a moment
// later. Until then, a new subscription would get later messages first, and
// messages that are handed back would lose their place to them.

// strayPatience is how long strays get to be back in the queue, where nothing shows that they are.
const strayPatience = 500 * time.Millisecond

// mayStray reports whether a cancel could leave strays that matter. A full window has none.
func (s *session) mayStray() bool {
	return s.deliveries != nil && s.unacked < s.prefetch && s.lane.plan.Load().orderedByUs()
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

// typeUnknown reports whether the queue may have strays, but may as well be a
// classic one that deletes itself when it is left without a subscription.
func (s *session) typeUnknown() bool {
	p := s.lane.plan.Load()
	return p.queue.External && p.orderedByUs() && !s.lane.quorum
}

// recognizeQuorum goes before a renewal, and its result after. Only a quorum
// queue then counts the old subscription too, for its unanswered deliveries.
func (s *session) recognizeQuorum() (conclude func()) {
	if !s.typeUnknown() || s.deliveries == nil || s.unacked < s.prefetch {
		return func() {}
	}
	before, failed := s.inspect()
	return func() {
		after, err := s.inspect()
		s.lane.quorum = failed == nil && err == nil && after.Consumers == before.Consumers+1
	}
}
