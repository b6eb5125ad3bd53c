package topology

import (
	"fmt"
	"time"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// Layer is a kind of place from which a setting can come.
type Layer int

// The layers.
const (
	FromDefault        Layer = iota // the broker's default, or for a queue's type the vhost's
	FromArgument                    // an argument of the queue or the exchange
	FromPolicy                      // a policy
	FromOperatorPolicy              // an operator policy
)

// Source says where the value of a setting comes from.
type Source struct {
	Layer Layer
	// Policy names the policy or the operator policy.
	Policy string
	// Key is the setting's name in that place: x-expires as an argument, and
	// expires in a policy. It is empty for a default.
	Key string
}

// IsSet reports whether an argument or a policy gives the value.
func (s Source) IsSet() bool { return s.Layer != FromDefault }

// ByPolicy reports whether a policy or an operator policy gives the value.
func (s Source) ByPolicy() bool { return s.Layer == FromPolicy || s.Layer == FromOperatorPolicy }

// Where names the source for a sentence, as in `operator policy "limits"`.
func (s Source) Where() string {
	switch s.Layer {
	case FromArgument:
		return "the argument " + s.Key
	case FromPolicy:
		return fmt.Sprintf("policy %q", s.Policy)
	case FromOperatorPolicy:
		return fmt.Sprintf("operator policy %q", s.Policy)
	}
	return "the broker's default"
}

// Setting is a value in force, with its source. If nothing sets it, Value is the
// broker's default, or zero where the default is to have no such setting.
type Setting[T comparable] struct {
	Value T
	Source
}

func (s Setting[T]) or(fallback T) Setting[T] {
	if !s.IsSet() {
		s.Value = fallback
	}
	return s
}

// QueueSettings is what the broker applies to a queue. A setting that the queue's
// type does not have is zero. A [Resolver] works it out.
type QueueSettings struct {
	Type Setting[QueueType]
	// Policy and OperatorPolicy name those that apply to the queue, if any.
	Policy, OperatorPolicy string

	// MessageTTL is how long a message may wait. Expires is how long the queue
	// may go unused before the broker deletes it with its messages.
	MessageTTL, Expires Setting[time.Duration]
	// MaxAge is how long a stream keeps a message.
	MaxAge              Setting[time.Duration]
	MaxLength, MaxBytes Setting[int64]
	// Overflow is what the queue does at those limits: drop-head, reject-publish or
	// reject-publish-dlx. A quorum queue that is given the last does drop-head.
	Overflow Setting[string]

	// DeadLetterExchange may be set and empty, which means the default exchange.
	DeadLetterExchange, DeadLetterKey Setting[string]
	// DeadLetterStrategy is what was asked for. See [QueueSettings.AtLeastOnce].
	DeadLetterStrategy Setting[string]
	// DeliveryLimit is negative for no limit. Its default is that of RabbitMQ 4.
	DeliveryLimit Setting[int64]
	// ConsumerTimeout is zero if the node's own setting holds.
	ConsumerTimeout Setting[time.Duration]
	// DelayedRetry says which returned messages a quorum queue holds back for a
	// while, from RabbitMQ 4.3: disabled, all, failed or returned.
	DelayedRetry Setting[string]
}

// ExchangeSettings is what the broker applies to an exchange.
type ExchangeSettings struct {
	// Policy names the policy that applies to the exchange, if any.
	Policy    string
	Alternate Setting[string]
}

// Limited reports whether the queue can be full. A stream cannot: its limits
// say how much of the past it keeps.
func (s QueueSettings) Limited() bool {
	return s.Type.Value != Stream && (s.MaxLength.IsSet() || s.MaxBytes.IsSet())
}

// RejectsWhenFull reports whether the queue can be full, and then refuses new messages.
func (s QueueSettings) RejectsWhenFull() bool { return s.Limited() && s.Overflow.Value != arg.DropHead }

// DropsWhenFull reports whether the queue can be full, and then makes room by
// dead-lettering or discarding its oldest messages.
func (s QueueSettings) DropsWhenFull() bool { return s.Limited() && s.Overflow.Value == arg.DropHead }

// AtLeastOnce reports whether the queue keeps a dead-lettered message until its
// next queue has confirmed it. The strategy alone does not bring that about.
func (s QueueSettings) AtLeastOnce() bool {
	return s.DeadLetterExchange.IsSet() && s.DeadLetterStrategy.Value == arg.AtLeastOnce && s.Overflow.Value == arg.RejectPublish
}

// DelaysReturns reports whether the queue holds some returned messages back for a while.
func (s QueueSettings) DelaysReturns() bool {
	return s.DelayedRetry.IsSet() && s.DelayedRetry.Value != arg.RetryDisabled
}
