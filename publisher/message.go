package publisher

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// maxExpiry is the broker's own limit.
const maxExpiry = 3650 * 24 * time.Hour

// Message is what to send and where. Set Task, or Exchange, or Queue.
type Message struct {
	// Task is a name that the topology's routes turn into an exchange and a key.
	Task string
	// Exchange sends the message there, whatever the routes say.
	Exchange string
	// Queue sends the message to that queue of the topology alone.
	Queue string
	// Key is the routing key. By default it comes from the route, or is Task.
	Key string

	Body []byte
	// Headers may hold strings, numbers, booleans, times, and lists and maps of
	// them, up to 96 KiB. Names that start with "amqproute-" are reserved.
	Headers map[string]any
	// ID is the message id, by which a handler can recognise a duplicate. By
	// default it is generated.
	ID string

	// Delay makes the broker hold the message for at least this long, and route it
	// only then. It needs delayed_delivery in the topology.
	Delay time.Duration
	// Expiry parks the message if no handler has started on it this long after
	// it is due.
	Expiry time.Duration
	// Priority puts the message ahead of those with a lower one, on queues that have priorities.
	Priority uint8

	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
}

// envelope routes and checks a message. The result shares only the body with it.
func (p *Publisher) envelope(m *Message) (e outbox.Envelope, err error) {
	e.Lent = true
	topo := p.topology.Load()
	if e.Exchange, e.Key, err = route(topo, m); err != nil {
		return e, err
	}
	e.Publishing = amqp.Publishing{
		DeliveryMode: amqp.Persistent, Priority: m.Priority, MessageId: m.ID, Body: m.Body,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo,
	}
	if m.ID == "" {
		var id [32]byte
		e.MessageId = string(strconv.AppendUint(append(id[:0], p.idPrefix...), p.sequence.Add(1), 36))
	}
	if m.Task != e.Key {
		e.Type = m.Task
	}
	if e.Headers, err = headers(m.Headers); err != nil {
		return e, err
	}
	// Celery sends priority 0, and from RabbitMQ 4.3 on a task with none would rank above that.
	if _, isTask := e.Headers["task"]; isTask {
		wire.StatePriority(&e.Publishing)
	}
	size, err := wire.Measure(e.Exchange, e.Key, &e.Publishing)
	if err != nil {
		return e, err
	}
	if size > wire.MaxHeaders {
		return e, fmt.Errorf("%w: the headers take about %d bytes, and the limit is %d; move the data into the body", ErrTooLarge, size, wire.MaxHeaders)
	}
	if m.Delay > 0 {
		if err := p.delay(topo, &e, m.Delay, size); err != nil {
			return e, err
		}
	}
	if m.Expiry != 0 {
		if err := expire(&e, m); err != nil {
			return e, err
		}
	}
	return e, nil
}

func route(topo *topology.Topology, m *Message) (exchange, key string, err error) {
	switch {
	case m.Exchange != "" && m.Queue != "":
		return "", "", fmt.Errorf("%w: set Exchange or Queue, not both", ErrInvalid)
	case m.Exchange != "":
		return m.Exchange, cmp.Or(m.Key, m.Task), nil
	case m.Task == "" && m.Queue == "":
		return "", "", fmt.Errorf("%w: give a task name, an exchange or a queue (the default exchange is never used)", ErrInvalid)
	case topo == nil:
		return "", "", fmt.Errorf("%w: the publisher has no topology, so the message must name its exchange", ErrNoRoute)
	case m.Queue != "":
		q, ok := topo.Queue(m.Queue)
		if !ok {
			return "", "", fmt.Errorf("%w: the topology has no queue %q", ErrNoRoute, m.Queue)
		}
		if !q.HasInlet() {
			return "", "", fmt.Errorf("%w straight to queue %q: add a route with `queue: %s`", ErrNoRoute, m.Queue, m.Queue)
		}
		return topology.Inlet(m.Queue), cmp.Or(m.Key, m.Task, m.Queue), nil
	}
	exchange, key, ok := topo.Router().Resolve(m.Task)
	if !ok {
		return "", "", fmt.Errorf("%w for task %q: add one under `routes`", ErrNoRoute, m.Task)
	}
	return exchange, cmp.Or(m.Key, key), nil
}

func headers(values map[string]any) (amqp.Table, error) {
	table, err := wire.Table(values)
	for name, value := range table {
		if wire.Ours(name) {
			return nil, fmt.Errorf("%w: the header name %q is reserved", ErrInvalid, name)
		}
		if (name == "CC" || name == "BCC") && !listOfStrings(value) {
			return nil, fmt.Errorf("%w: the %s header must be a list of routing keys", ErrInvalid, name)
		}
	}
	return table, err
}

func listOfStrings(value any) bool {
	list, ok := value.([]any)
	for _, item := range list {
		if _, ok := item.(string); !ok {
			return false
		}
	}
	return ok
}

// expire leaves the expiry to the broker where it can. The header covers what
// the broker cannot: a message that is delayed, prefetched or retried.
func expire(e *outbox.Envelope, m *Message) error {
	if m.Expiry < 0 || m.Expiry > maxExpiry {
		return fmt.Errorf("%w: the expiry is %s, and must be between 0 and 10 years", ErrInvalid, m.Expiry)
	}
	if m.Delay <= 0 {
		e.Expiration = strconv.FormatInt((m.Expiry + time.Millisecond - 1).Milliseconds(), 10)
	}
	if e.Headers == nil {
		e.Headers = amqp.Table{}
	}
	e.Headers[wire.HeaderExpires] = time.Now().Add(max(m.Delay, 0) + m.Expiry).UnixMilli()
	return nil
}
