package consumer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/internal/wire"
)

// Handler deals with one message, and its result decides what happens next:
// nil acks, and an error retries and in the end parks. See also Permanent,
// RetryAfter, Snooze and Requeue. A panic counts as an error.
//
// ctx has the values of the context given to Run. It ends at the queue's
// timeout, or when a shutdown has waited for ShutdownTimeout.
type Handler func(ctx context.Context, m *Message) error

// Middleware wraps a handler.
type Middleware func(next Handler) Handler

// Message is one delivery. It is the handler's own: changing the body or the
// header map does not change what is retried or parked.
type Message struct {
	Body []byte
	// Headers are the publisher's, without the broker's bookkeeping or ours.
	Headers map[string]any
	// Queue, Exchange and RoutingKey are the same on every attempt.
	Queue      string
	Exchange   string
	RoutingKey string
	// Task is the task name it was published under, or else the routing key.
	Task string
	// ID stays the same across resends and retries.
	ID string

	// Attempt counts from 1.
	Attempt int
	// MaxAttempts comes from the queue's retry. A handler or middleware may
	// change it, to set another limit for this failure.
	MaxAttempts int
	// LastError is the text of the previous attempt's error.
	LastError string
	// Redelivered is set if a handler may already have seen this attempt.
	Redelivered bool
	// Offset is the message's position in a stream.
	Offset int64

	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
	Priority        uint8
	Timestamp       time.Time

	original *Message // the one whose attempt this is, since middleware may pass on a copy
	carried  map[string]any
	deferral *deferral
}

// SetHeader sets a header on the copy that is retried, snoozed or parked if
// the handler now returns an error. A nil value removes the header.
func (m *Message) SetHeader(name string, value any) {
	m = cmp.Or(m.original, m)
	if m.carried == nil {
		m.carried = map[string]any{}
	}
	m.carried[name] = value
}

func newMessage(d *delivery) *Message {
	return &Message{
		Body: bytes.Clone(d.Body), Headers: wire.PublishersHeaders(&d.Delivery),
		Queue: d.history.Queue, Exchange: d.history.Exchange, RoutingKey: d.history.Key,
		Task: cmp.Or(d.Type, d.history.Key), ID: d.MessageId,
		Attempt: d.history.Attempts + 1, MaxAttempts: d.plan.queue.Retry.MaxRetries() + 1,
		LastError: d.history.Error, Redelivered: d.Redelivered, Offset: d.offset,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationID: d.CorrelationId,
		ReplyTo: d.ReplyTo, Priority: d.Priority, Timestamp: d.Timestamp,
	}
}

// JSON makes a Handler that decodes the body into a T. A body that does not
// decode is parked at once, since no retry would change it.
func JSON[T any](handle func(ctx context.Context, m *Message, value T) error) Handler {
	return func(ctx context.Context, m *Message) error {
		var value T
		if err := json.Unmarshal(m.Body, &value); err != nil {
			return Permanent(fmt.Errorf("the body is not the expected JSON: %w", err))
		}
		return handle(ctx, m, value)
	}
}

// Requeue is a handler's result for a message that it has not touched and that
// this process cannot deal with. The message goes back to the queue at no cost
// in attempts, after a second or at shutdown, whichever comes first.
var Requeue error = &result{action: Requeued, err: errors.New("requeue")} //nolint:errname // a result, like fs.SkipDir

// ErrExpired is the error of a message that is parked as "expired". A handler
// that knows of an expiry of its own returns Permanent(ErrExpired).
var ErrExpired = errors.New("expired before it was handled")

// Permanent marks an error as one that no retry can cure: the message is parked now.
func Permanent(err error) error {
	return &result{action: Parked, err: cmp.Or(err, errors.New("permanent failure"))}
}

// RetryAfter is a failure like any other, except that the next attempt comes
// after d rather than after the queue's own delay.
func RetryAfter(err error, d time.Duration) error {
	return &result{action: Retried, err: cmp.Or(err, errors.New("retry requested")), delay: max(d, 0)}
}

// Snooze brings the message back after d, at no cost in attempts.
func Snooze(d time.Duration) error {
	return &result{action: Snoozed, err: fmt.Errorf("snoozed for %s", d), delay: max(d, 0)}
}

// result is an error that asks for a particular action. It works when wrapped, too.
type result struct {
	action Action
	err    error
	delay  time.Duration
}

func (r *result) Error() string { return r.err.Error() }
func (r *result) Unwrap() error { return r.err }

// Action is what a handler's result leads to.
type Action string

// The actions.
const (
	Acked    Action = "acked"
	Retried  Action = "retried"
	Snoozed  Action = "snoozed"
	Parked   Action = "parked"
	Requeued Action = "requeued"
)

// Outcome is the decision about one attempt.
type Outcome struct {
	Action Action
	// Err is the handler's result, or why the message was parked without a run.
	Err error
	// Reason says why it is Parked: "failed", "permanent", "crashed" or "expired".
	Reason string
	// Delay is the wait of a Retried or Snoozed message.
	Delay time.Duration
	// Duration is how long the handler ran.
	Duration time.Duration
}

// Decide returns the outcome that a result leads to on a queue with a dead
// queue. It serves middleware, and testing a handler without a broker. Delay
// is 0 where the queue's own applies.
func Decide(m *Message, err error) Outcome {
	if err == nil {
		return Outcome{Action: Acked}
	}
	o := Outcome{Action: Retried, Err: err}
	if r, ok := errors.AsType[*result](err); ok {
		o.Action, o.Delay = r.action, r.delay
	}
	switch {
	case o.Action == Parked && errors.Is(err, ErrExpired):
		o.Reason = wire.ReasonExpired
	case o.Action == Parked:
		o.Reason = wire.ReasonPermanent
	case o.Action == Retried && m.Attempt >= m.MaxAttempts:
		o.Action, o.Reason, o.Delay = Parked, wire.ReasonFailed, 0
	}
	return o
}

// Hook sees each outcome before it is carried out, on the goroutine that gave the result.
type Hook func(ctx context.Context, m *Message, o Outcome)
