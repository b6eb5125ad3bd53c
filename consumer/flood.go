package consumer

import "errors"

// A prefetch counts messages. One that was sized for small messages lets the
// broker send as many large ones, and nothing calls those back. So past a bound
// the session is flooded: it drops the bodies that still come, hands their
// messages back, and subscribes anew when its handlers have caught up.
const (
	floodBytes = 3 * maxAheadBytes
	// floodCheck is how many bytes may arrive between two looks at the pool.
	floodCheck = maxAheadBytes / 4
)

// errEbbed ends a session that has handed back a flood, and is no fault.
var errEbbed = errors.New("starting over with a smaller prefetch")

// overflows reports whether a body of this size is to be dropped.
func (s *session) overflows(size int) bool {
	if s.unchecked += size; s.unchecked > floodCheck && !s.flooded {
		p := s.lane.plan.Load()
		s.unchecked, s.flooded = 0, p.prefetch == 0 && p.resizable() && s.lane.pool.bytes() > floodBytes
	}
	return s.flooded
}

// ebb ends a flood once there is room again or, if the messages must go back
// in order, once all those before them are answered.
func (s *session) ebb() error {
	switch {
	case !s.flooded || s.deliveries != nil:
	case len(s.deferred) == 0 && s.lane.pool.bytes() <= maxAheadBytes:
		s.flooded, s.prefetch = false, 0
	case len(s.deferred) == len(s.open):
		s.leave()
		return errEbbed
	}
	return nil
}
