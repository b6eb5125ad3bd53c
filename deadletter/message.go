package deadletter

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/jsonview"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/routing"
)

// Message is a parked message, and why it was parked.
type Message struct {
	Queue      string // the queue on which it failed
	Exchange   string // where it was first published
	RoutingKey string
	Body       []byte
	Headers    map[string]any // the publisher's, without ours or the broker's

	// Task is the name of the task that the message calls or was published under,
	// and TaskID the id of that call. Either may be empty.
	Task, TaskID string

	ID, CorrelationID            string
	ContentType, ContentEncoding string

	// Attempts counts the times that a handler failed on it.
	Attempts int
	// Reason is failed, permanent, crashed, expired or undeliverable, or the
	// broker's rejected, maxlen or delivery_limit. It is empty for a message
	// that someone published straight to the dead queue.
	Reason string
	// Error is the handler's last error, or the reason in words.
	Error    string
	FailedAt time.Time
}

func newMessage(d *amqp.Delivery, queue string) *Message {
	history := wire.Inspect(d, queue)
	if queue == delayLadder {
		history = wire.InspectDelayed(d)
	}
	who := wire.Identify(d)
	return &Message{
		Task: who.Task, TaskID: who.TaskID,
		Queue: queue, Exchange: history.Exchange, RoutingKey: history.Key, Body: d.Body, Headers: wire.PublishersHeaders(d),
		ID: d.MessageId, CorrelationID: d.CorrelationId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		Attempts: history.Attempts, Reason: history.Reason, Error: history.Error, FailedAt: history.FailedAt,
	}
}

// Ref identifies the message for [Filter.Ref]. It stays the same for as long as
// the message stays parked, and only exact duplicates share one.
func (m *Message) Ref() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d %d %v\n",
		[]string{m.ID, m.CorrelationID, m.Exchange, m.RoutingKey, m.ContentType, m.ContentEncoding, m.Reason, m.Error},
		m.Attempts, m.FailedAt.UnixMilli(), jsonview.Headers(m.Headers))
	hash.Write(m.Body)
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// MarshalJSON writes the form that `amqproute dead list --json` prints. A body
// that is not UTF-8 is in base64, and "body_encoding" says so.
func (m *Message) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Ref        string `json:"ref"`
		Queue      string `json:"queue"`
		Exchange   string `json:"exchange"`
		RoutingKey string `json:"routing_key"`
		Attempts   int    `json:"attempts"`
		Reason     string `json:"reason"`
		Error      string `json:"error"`
		FailedAt   string `json:"failed_at,omitempty"`
		jsonview.Body
		Task            string         `json:"task,omitempty"`
		TaskID          string         `json:"task_id,omitempty"`
		ID              string         `json:"id,omitempty"`
		CorrelationID   string         `json:"correlation_id,omitempty"`
		ContentType     string         `json:"content_type,omitempty"`
		ContentEncoding string         `json:"content_encoding,omitempty"`
		Headers         map[string]any `json:"headers,omitempty"`
	}{
		m.Ref(), m.Queue, m.Exchange, m.RoutingKey, m.Attempts, m.Reason, m.Error, jsonview.Time(m.FailedAt),
		jsonview.NewBody(m.Body), m.Task, m.TaskID, m.ID, m.CorrelationID, m.ContentType, m.ContentEncoding, jsonview.Headers(m.Headers),
	})
}

// Filter selects messages. Every field that is set must hold, so the zero
// Filter selects them all.
type Filter struct {
	Key   string // a topic pattern for the routing key, such as "sms.*"
	Error string // text that the error contains
	ID    string // the message id, or the task's
	Ref   string // one message, by its [Message.Ref]
	// Match is for anything else. It must not change the message.
	Match func(*Message) bool
	// Limit takes only the oldest so many of those selected. 0 is no limit.
	Limit int
}

// selector returns the filter's test, or nil if every message passes.
func (f Filter) selector() func(*Message) bool {
	if f.Key == "" && f.Error == "" && f.ID == "" && f.Ref == "" && f.Match == nil {
		return nil
	}
	keys := routing.New(routing.Config{Routes: []routing.Route{{Task: cmp.Or(f.Key, "#")}}})
	return func(m *Message) bool {
		_, keyMatches := keys.RouteIndex(m.RoutingKey)
		return keyMatches && strings.Contains(m.Error, f.Error) &&
			(f.ID == "" || f.ID == m.ID || f.ID == m.TaskID) && (f.Ref == "" || f.Ref == m.Ref()) && (f.Match == nil || f.Match(m))
	}
}
