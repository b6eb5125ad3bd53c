package wire

import (
	"iter"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/delayheader"
)

// Our headers. They wait in queues across releases, so their names and types are fixed.
const (
	prefix = "amqproute-"

	HeaderQueue    = prefix + "queue"       // string: the queue on which the message failed
	HeaderAttempts = prefix + "attempts"    // integer: failed attempts on that queue
	HeaderError    = prefix + "error"       // string: the latest failure
	HeaderReason   = prefix + "reason"      // string: why it was parked
	HeaderFailedAt = prefix + "failed-at"   // integer: Unix milliseconds of the latest failure
	HeaderExchange = prefix + "exchange"    // string: the exchange it was first published to
	HeaderKey      = prefix + "routing-key" // string: its key, where parking had to replace that
	HeaderExpires  = prefix + "expires"     // integer: Unix milliseconds after which it is not handled
	HeaderStrikes  = prefix + "strikes"     // integer: processes that may have died of it
	HeaderDue      = prefix + "due"         // integer: Unix milliseconds before which it is not handled
)

// Why a message was parked. The broker adds "rejected", "maxlen" and "delivery_limit".
const (
	ReasonFailed        = "failed"        // its attempts ran out
	ReasonPermanent     = "permanent"     // the handler said that retrying is useless
	ReasonCrashed       = "crashed"       // processes kept dying while they handled it
	ReasonExpired       = "expired"       // its time ran out
	ReasonUndeliverable = "undeliverable" // its queue was gone when its delay ended
)

const maxErrorText = 4 << 10

var brokerReasons = map[string]string{
	ReasonExpired:    "expired before it was handled",
	"maxlen":         "pushed out of a full queue",
	"delivery_limit": "returned to the queue more often than its delivery limit allows",
	"rejected":       "rejected by a consumer",
}

// History is what has happened to a message on one queue.
type History struct {
	Queue    string
	Attempts int
	Error    string
	Reason   string // empty unless it was parked
	FailedAt time.Time
	Exchange string // where it was first published
	Key      string // the key it was first published with
}

// Recall reads the history of a delivery from the given queue. Attempts made
// on another queue, from which the message was dead-lettered, do not count.
func Recall(d *amqp.Delivery, queue string) History {
	h := History{Queue: queue, Exchange: d.Exchange, Key: d.RoutingKey}
	if len(d.Headers) == 0 {
		return h
	}
	if exchange, ok := d.Headers[HeaderExchange].(string); ok {
		h.Exchange = exchange
	}
	if d.Headers[HeaderQueue] != queue {
		return h
	}
	if key, ok := d.Headers[HeaderKey].(string); ok {
		h.Key = key
	}
	attempts, _ := Int(d.Headers[HeaderAttempts])
	h.Attempts = int(min(max(attempts, 0), 1<<30))
	h.Error, _ = d.Headers[HeaderError].(string)
	h.Reason, _ = d.Headers[HeaderReason].(string)
	if at, ok := Int(d.Headers[HeaderFailedAt]); ok {
		h.FailedAt = time.UnixMilli(at)
	}
	return h
}

// Deaths yields each queue from which the broker has dead-lettered a message
// since it was last published, with the broker's record of that.
func Deaths(d *amqp.Delivery) iter.Seq2[string, amqp.Table] {
	return func(yield func(string, amqp.Table) bool) {
		deaths, _ := d.Headers["x-death"].([]any)
		for _, entry := range deaths {
			death, _ := entry.(amqp.Table)
			if queue, ok := death["queue"].(string); ok && !yield(queue, death) {
				return
			}
		}
	}
}

// Inspect reads the history of a message that was parked from the given
// queue, whether by a consumer or by the broker.
func Inspect(d *amqp.Delivery, queue string) History {
	h := Recall(d, queue)
	for from, death := range Deaths(d) {
		if from != queue {
			continue
		}
		h.Reason, _ = death["reason"].(string)
		h.FailedAt, _ = death["time"].(time.Time)
		if _, known := d.Headers[HeaderExchange]; !known {
			h.Exchange, _ = death["exchange"].(string)
		}
		text, known := brokerReasons[h.Reason]
		if !known {
			text = "dead-lettered by the broker: " + h.Reason
		}
		if h.Reason == "rejected" && NearlyFills(d, usualFrame) {
			text += "; its headers leave no room for the error, which is in the consumer's log"
		}
		if h.Error != "" {
			text += "; its last error was: " + h.Error
		}
		h.Error = text
		break
	}
	return h
}

// Record writes the history into the headers of a Copy.
func (h History) Record(headers amqp.Table) {
	headers[HeaderQueue] = h.Queue
	headers[HeaderAttempts] = int64(h.Attempts)
	if h.Error != "" {
		headers[HeaderError] = strings.ToValidUTF8(h.Error[:min(len(h.Error), maxErrorText)], "\uFFFD")
		headers[HeaderFailedAt] = h.FailedAt.UnixMilli()
	}
	delete(headers, HeaderKey)
	delete(headers, HeaderReason)
	if h.Reason != "" {
		headers[HeaderReason] = h.Reason
	}
}

// Forget removes the history and the expiry from the headers of a Copy, so
// that the message starts afresh. Its origin stays.
func Forget(headers amqp.Table) {
	for name := range headers {
		if Ours(name) && name != HeaderExchange {
			delete(headers, name)
		}
	}
}

// Ours reports whether a header is one that amqproute sets.
func Ours(name string) bool { return strings.HasPrefix(name, prefix) }

// PublishersHeaders returns a delivery's headers without ours and the broker's, or nil if that leaves none.
func PublishersHeaders(d *amqp.Delivery) (headers map[string]any) {
	for name, value := range d.Headers {
		if Ours(name) || stale(name) {
			continue
		}
		if headers == nil {
			headers = make(map[string]any, len(d.Headers))
		}
		headers[name] = value
	}
	return headers
}

// stale reports whether a header describes one trip, and would mislead the next.
func stale(name string) bool { return addedByBroker(name) || delayheader.Is(name) }

func addedByBroker(name string) bool {
	switch name {
	case "x-death", "x-delivery-count", "x-acquired-count", "x-stream-offset":
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// Copy turns a delivery into a persistent message that is safe to publish
// again, and notes its first exchange. The copy has its own, non-nil header
// table and shares the body.
//
// It has no expiration, which would cut a delay short or expire a parked
// message, and no user id, which the broker checks against the login. CC
// stays: it has no effect on a fanout or headers exchange. Priority 0 stays
// distinct from no priority.
func Copy(d *amqp.Delivery) amqp.Publishing {
	headers := make(amqp.Table, len(d.Headers)+5)
	headers[HeaderExchange] = d.Exchange
	for name, value := range d.Headers {
		if !stale(name) {
			headers[name] = value
		}
	}
	return amqp.Publishing{
		Headers: headers, Body: d.Body, DeliveryMode: amqp.Persistent | d.DeliveryMode&priorityZero,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, AppId: d.AppId,
	}
}
