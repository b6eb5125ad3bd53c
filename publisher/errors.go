package publisher

import (
	"errors"
	"fmt"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
)

// Why a publish failed. Test with errors.Is.
var (
	// ErrNoRoute means that no entry under routes matches the task name. Nothing was sent.
	ErrNoRoute = errors.New("no route")
	// ErrUnroutable means that the exchange does not exist, or that no binding leads to a queue.
	ErrUnroutable = outbox.ErrUnroutable
	// ErrRejected means that the broker refused the message, most often because
	// a queue is full. Other queues that it was bound for keep their copies.
	ErrRejected = outbox.ErrRejected
	// ErrTooLarge means that the body, the headers or a name is past its limit.
	ErrTooLarge = wire.ErrTooLarge
	// ErrInvalid means that the message cannot be sent as it is. Nothing was sent.
	ErrInvalid = wire.ErrInvalid
	// ErrUnknown means that the message may or may not have been stored. To be
	// sure, publish it again under the same ID.
	ErrUnknown = outbox.ErrUnknown
	// ErrClosed means that Close was called. Nothing was sent.
	ErrClosed = outbox.ErrClosed
	// ErrAccess comes from New when the broker refuses the login or the vhost.
	ErrAccess = broker.ErrAccess
)

// BatchError tells which messages of a batch failed. errors.Is looks at all of them.
type BatchError struct {
	// Errors has one entry for each message, and nil for those that succeeded.
	Errors []error
}

func (e *BatchError) Error() string {
	failures := e.Unwrap()
	if len(failures) == 0 {
		return "no message failed"
	}
	return fmt.Sprintf("%d of %d messages failed; the first: %v", len(failures), len(e.Errors), failures[0])
}

// Unwrap returns the failures.
func (e *BatchError) Unwrap() []error {
	var failures []error
	for _, err := range e.Errors {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}
