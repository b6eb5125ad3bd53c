// Package protocol reads and writes Celery's formats: task messages in
// protocol 2 with the JSON serializer, the signatures that make up workflows,
// and task states. It does no I/O.
package protocol

import "errors"

// Limits on a task message. Past them, encoding and decoding fail with ErrTooLarge.
const (
	// MaxBody is the size of a body or a result in bytes, after decompression.
	MaxBody = 16 << 20
	// MaxName is the size of a task name or id in bytes.
	MaxName = 255
	// MaxValues is how many list items and object members a body can hold in all.
	MaxValues = 1 << 20
	// MaxDepth is how deep lists and objects can nest.
	MaxDepth = 200
)

// ContentType is the only content type that is read and written.
const ContentType = "application/json"

var (
	// ErrMalformed means that a message is not a valid Celery task.
	ErrMalformed = errors.New("malformed task message")
	// ErrUnsupported means protocol 1, a serializer other than JSON, or an unknown compression.
	ErrUnsupported = errors.New("unsupported task message")
	// ErrTooLarge means that a message is past one of the limits.
	ErrTooLarge = errors.New("task message too large")
	// ErrArguments means that the arguments do not fit the Go type.
	ErrArguments = errors.New("the arguments do not fit")
)

// Message is the part of an AMQP message that carries a task.
type Message struct {
	Headers     map[string]any
	Body        []byte
	ContentType string
	ReplyTo     string
	Priority    uint8
}
