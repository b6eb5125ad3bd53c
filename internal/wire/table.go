// Package wire knows what a message looks like on the wire: which header
// values can be sent and how large they are, which headers are ours, and what
// to remove before a delivery is published again.
package wire

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Limits on a message. The client library closes the whole connection over a
// message that breaks the protocol's limits, so they are checked first.
const (
	// MaxName is the size of a name, key or other short string, in bytes.
	MaxName = 255
	// MaxHeaders is the size of a new message's headers and properties. It
	// leaves room in a 128 KiB frame for what retries and the broker add.
	MaxHeaders = 96 << 10
	// MaxBody is the largest body that any broker can be set to take.
	MaxBody = 512 << 20

	maxDepth   = 16
	maxEntries = 4096
)

var (
	// ErrTooLarge means that a part of the message is past its limit.
	ErrTooLarge = errors.New("message too large")
	// ErrInvalid means that the message cannot be sent as it is.
	ErrInvalid = errors.New("invalid message")
)

// Table makes a deep copy of headers or arguments that the library can send.
// Every integer becomes an int64: the library would cut an int to 32 bits.
func Table(values map[string]any) (amqp.Table, error) {
	if len(values) == 0 {
		return nil, nil
	}
	return table(values, 0)
}

func table(values map[string]any, depth int) (amqp.Table, error) {
	if len(values) > maxEntries {
		return nil, fmt.Errorf("%w: %d headers, and the limit is %d", ErrTooLarge, len(values), maxEntries)
	}
	out := make(amqp.Table, len(values))
	for name, value := range values {
		if len(name) > MaxName {
			return nil, fmt.Errorf("%w: a header name has %d bytes, and the limit is %d", ErrTooLarge, len(name), MaxName)
		}
		converted, err := field(value, depth)
		if err != nil && depth == 0 {
			return nil, fmt.Errorf("header %q: %w", name, err)
		} else if err != nil {
			return nil, err
		}
		out[name] = converted
	}
	return out, nil
}

func field(value any, depth int) (any, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("%w: values nest deeper than %d levels", ErrTooLarge, maxDepth)
	}
	switch v := value.(type) {
	case nil, string, bool, int64, time.Time, amqp.Decimal:
		return value, nil
	case []byte:
		return append([]byte{}, v...), nil
	case map[string]any:
		return table(v, depth+1)
	case amqp.Table:
		return table(v, depth+1)
	case time.Duration:
		return nil, fmt.Errorf("%w: a time.Duration has no unit on the wire; send a string or a number", ErrInvalid)
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), nil
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return nil, fmt.Errorf("%w: the broker cannot read %v", ErrInvalid, value)
	case v.Kind() == reflect.Float32:
		return float32(v.Float()), nil
	case v.Kind() == reflect.Float64:
		return v.Float(), nil
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.Kind() == reflect.Bool:
		return v.Bool(), nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8: // such as json.RawMessage
		return append([]byte{}, v.Bytes()...), nil
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		return array(v, depth+1)
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		values := make(map[string]any, v.Len())
		for key, item := range v.Seq2() {
			values[key.String()] = item.Interface()
		}
		return table(values, depth+1)
	}
	return nil, fmt.Errorf("%w: this %T cannot be sent; use a string, int64, float, bool, time, list or map", ErrInvalid, value)
}

func array(list reflect.Value, depth int) ([]any, error) {
	if list.Len() > maxEntries {
		return nil, fmt.Errorf("%w: a list of %d values, and the limit is %d", ErrTooLarge, list.Len(), maxEntries)
	}
	out := make([]any, list.Len())
	for i := range out {
		var err error
		if out[i], err = field(list.Index(i).Interface(), depth); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// Int reads an integer of any width.
func Int(value any) (int64, bool) {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), true
	}
	return 0, false
}

// Measure checks the message's short strings and body, and returns the size of
// the frame that holds its headers and properties.
func Measure(exchange, key string, p *amqp.Publishing) (int, error) {
	if len(p.Body) > MaxBody {
		return 0, fmt.Errorf("%w: the body has %d bytes, and no broker takes more than %d", ErrTooLarge, len(p.Body), MaxBody)
	}
	properties := textProperties(p)
	if err := cmp.Or(checkLengths(shortString{"exchange name", exchange}, shortString{"routing key", key}), checkLengths(properties[:]...)); err != nil {
		return 0, err
	}
	return frameSize(p), nil
}

type shortString struct{ what, value string }

func textProperties(p *amqp.Publishing) [9]shortString {
	return [...]shortString{
		{"message id", p.MessageId}, {"content type", p.ContentType}, {"content encoding", p.ContentEncoding},
		{"correlation id", p.CorrelationId}, {"reply-to", p.ReplyTo}, {"type", p.Type}, {"app id", p.AppId},
		{"user id", p.UserId}, {"expiration", p.Expiration},
	}
}

func checkLengths(all ...shortString) error {
	for _, s := range all {
		if len(s.value) > MaxName {
			return fmt.Errorf("%w: the %s has %d bytes, and the limit is %d", ErrTooLarge, s.what, len(s.value), MaxName)
		}
	}
	return nil
}

// frameSize is exact, so that a message which once filled a frame can be published again.
func frameSize(p *amqp.Publishing) int {
	const envelope = 8 // around the payload of every frame
	size := envelope + flagsAt + 2
	if len(p.Headers) > 0 {
		size += tableSize(p.Headers)
	}
	if p.DeliveryMode != 0 {
		size++
	}
	if p.Priority != 0 || p.DeliveryMode&priorityZero != 0 {
		size++
	}
	if !p.Timestamp.IsZero() {
		size += 8
	}
	for _, s := range textProperties(p) {
		if s.value != "" {
			size += 1 + len(s.value)
		}
	}
	return size
}

func tableSize(t amqp.Table) int {
	size := 4
	for name, value := range t {
		size += entrySize(name, value)
	}
	return size
}

func entrySize(name string, value any) int { return 1 + len(name) + fieldSize(value) }

func fieldSize(value any) int {
	switch v := value.(type) {
	case string:
		return 5 + len(v)
	case []byte:
		return 5 + len(v)
	case amqp.Table:
		return 1 + tableSize(v)
	case []any:
		size := 5
		for _, item := range v {
			size += fieldSize(item)
		}
		return size
	}
	return int(fixedSizes[fixedType(value)])
}
