package topology

import (
	"fmt"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// A lossKind is a way in which the broker deletes confirmed messages.
type lossKind int

const (
	lossByQueueExpiry lossKind = iota
	lossByTTL
	lossByOverflow
	lossByDeliveryLimit
	lossAtRestart
	lossByRetention
)

// A loss is a setting by which the broker deletes confirmed messages of a queue.
type loss struct {
	Source
	kind lossKind
	// effect completes the sentence "X sets KEY on queue Q, which ...".
	effect string
}

// beyondReach is a delivery limit that no crash loop gets to.
const beyondReach = 1_000_000

// losses lists the settings under which a queue deletes messages that no
// consumer has acked and that no dead-letter exchange gets.
func (s QueueSettings) losses() (found []loss) {
	add := func(applies bool, kind lossKind, source Source, effect func() string) {
		if applies {
			found = append(found, loss{source, kind, effect()})
		}
	}
	if s.Type.Value == Stream {
		add(s.MaxAge.IsSet(), lossByRetention, s.MaxAge.Source, func() string {
			return "discards messages after " + FormatDuration(s.MaxAge.Value) + ", read or not"
		})
		add(s.MaxBytes.IsSet(), lossByRetention, s.MaxBytes.Source, func() string {
			return fmt.Sprintf("discards the oldest messages beyond %d bytes, read or not", s.MaxBytes.Value)
		})
		return found
	}
	add(s.Expires.IsSet(), lossByQueueExpiry, s.Expires.Source, func() string {
		return "deletes the queue with its messages once it has had no consumer for " + FormatDuration(s.Expires.Value)
	})
	add(s.Type.Value == Classic && s.RejectsWhenFull(), lossAtRestart, s.limitSource(), func() string {
		return "makes a classic queue that is over its limit when the broker restarts drop the excess, even with reject-publish"
	})
	if s.DeadLetterExchange.IsSet() {
		return found
	}
	const why = ", since the queue has no dead-letter exchange"
	add(s.MessageTTL.IsSet(), lossByTTL, s.MessageTTL.Source, func() string {
		return "drops a message that has waited for " + FormatDuration(s.MessageTTL.Value) + why
	})
	add(s.DropsWhenFull(), lossByOverflow, s.dropSource(), func() string { return "drops the oldest messages of a full queue" + why })
	limit := s.DeliveryLimit
	add(s.Type.Value == Quorum && limit.Value >= 0 && limit.Value < beyondReach, lossByDeliveryLimit, limit.Source, func() string {
		return fmt.Sprintf("drops a message that is returned more than %d times%s", limit.Value, why)
	})
	return found
}

// limitSource returns the source of one of the queue's length limits, by choice an argument.
func (s QueueSettings) limitSource() Source {
	if s.MaxLength.IsSet() && (s.MaxLength.Layer == FromArgument || s.MaxBytes.Layer != FromArgument) {
		return s.MaxLength.Source
	}
	return s.MaxBytes.Source
}

// dropSource returns the setting to blame for a full queue's drops: a policy's
// drop-head if it met a limit of the queue's own, and otherwise the limit.
func (s QueueSettings) dropSource() Source {
	if limit := s.limitSource(); limit.ByPolicy() || !s.Overflow.ByPolicy() {
		return limit
	}
	return s.Overflow.Source
}

// hidesReturns reports whether a message that a reader hands back is out of
// reach for a while, and not at once ready again.
func (s QueueSettings) hidesReturns() bool {
	return s.DelayedRetry.Value == arg.RetryAll || s.DelayedRetry.Value == arg.RetryReturned
}

// describeHarm says in one sentence what a setting does to a queue.
func describeHarm(s Source, queue, effect string) string {
	if s.ByPolicy() {
		return fmt.Sprintf("%s sets %s on queue %q, which %s", s.Where(), s.Key, queue, effect)
	}
	return fmt.Sprintf("queue %q has %s, which %s", queue, s.Key, effect)
}
