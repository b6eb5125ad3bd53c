package task

import (
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/task/protocol"
)

// Exception is a task's failure, as Result.Get returns it. A handler can
// return one to raise a particular class in a Python caller.
type Exception = protocol.Exception //nolint:errname // Celery's word

const celeryExceptions = "celery.exceptions"

// Failures that Result.Get can return, from Go and Python workers alike. Test with errors.Is.
var (
	// ErrRevoked means that the task was revoked or expired.
	ErrRevoked error = &Exception{Type: "TaskRevokedError", Module: celeryExceptions}
	// ErrTimeLimit means that the last attempt ran out of time.
	ErrTimeLimit error = &Exception{Type: "TimeLimitExceeded", Module: "billiard.exceptions"}
	// ErrNotRegistered means that no worker on the queue knows the task.
	ErrNotRegistered error = &Exception{Type: "NotRegistered", Module: celeryExceptions}
	// ErrWorkerLost means that workers kept dying while they ran the task.
	ErrWorkerLost error = &Exception{Type: "WorkerLostError", Module: "billiard.exceptions"}
	// ErrChord means that a member of the chord failed.
	ErrChord error = &Exception{Type: "ChordError", Module: celeryExceptions}
)

// ErrNoResult means that there is no way to learn the result, and says why.
var ErrNoResult = errors.New("no result is kept")

// Permanent marks a handler's error as one that no retry can cure: the task fails now.
func Permanent(err error) error { return consumer.Permanent(err) }

// RetryAfter is a failure like any other, except that the next attempt comes after d.
func RetryAfter(err error, d time.Duration) error { return consumer.RetryAfter(err, d) }

// Snooze runs the task again after d, at no cost in attempts.
func Snooze(d time.Duration) error { return consumer.Snooze(d) }

// raise returns an exception of the class of one of the errors above.
func raise(class error, message string) *Exception {
	e := *exception(class)
	e.Message = message
	return &e
}

// exception is how an error is recorded.
func exception(err error) *Exception {
	if e, ok := errors.AsType[*Exception](err); ok && e != nil {
		return e
	}
	e := &Exception{Type: "TaskError", Module: "amqproute", Message: fmt.Sprint(err)}
	switch {
	case errors.Is(err, protocol.ErrArguments):
		e.Type, e.Module = "TypeError", "builtins"
	case errors.Is(err, protocol.ErrMalformed), errors.Is(err, protocol.ErrUnsupported):
		e.Type, e.Module = "DecodeError", "kombu.exceptions"
	}
	return e
}
