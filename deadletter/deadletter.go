// Package deadletter lists, replays and discards the messages that wait in a
// queue's dead queue.
//
// Every call names the queue on which the messages failed, such as "sms", or
// its dead queue, "sms.dead". It covers the messages that were parked when it
// began, oldest first, and its memory does not hold their bodies. Messages that
// it does not remove keep their order. Calls on one dead queue take turns, also
// across processes.
package deadletter

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

var (
	// ErrNoDeadQueue means that the broker has no dead queue of ours for that queue.
	ErrNoDeadQueue = errors.New("no dead queue")
	// ErrUndeliverable means that a message could not be replayed because its
	// queue is missing or full, or its headers are larger than the broker takes.
	// The message stays parked.
	ErrUndeliverable = errors.New("the queue does not take the message")
)

// delayLadder stands for the queue whose dead queue is [topology.DelayDeadQueue].
var delayLadder = strings.TrimSuffix(topology.DelayDeadQueue, deadSuffix)

// Config says which broker to use. Only URL is required.
type Config struct {
	// URL is the broker's address, or several with commas between them.
	URL string
	// Topology supplies the vhost, if it names one.
	Topology *topology.Topology
	// TLS configures amqps:// connections.
	TLS *tls.Config
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Progress, if set, is called now and then from the goroutine of a running
	// call, with the number of messages it has looked at and will look at.
	Progress func(done, total int)
}

// Client works on the dead queues of one vhost. Each call has its own
// connection, so a Client is safe for concurrent use and needs no closing.
type Client struct {
	dialer   *broker.Dialer
	topology *topology.Topology // nil if there is none
	progress func(done, total int)
}

// New checks the configuration without touching the network.
func New(config Config) (*Client, error) {
	options := broker.Options{URL: config.URL, TLS: config.TLS, Logger: config.Logger, Name: broker.DefaultName("dead letters")}
	if config.Topology != nil {
		options.VHost = config.Topology.VHost
	}
	dialer, err := broker.NewDialer(options)
	if err != nil {
		return nil, err
	}
	return &Client{dialer: dialer, topology: config.Topology, progress: config.Progress}, nil
}

// List calls visit for each selected message, which visit may keep, and leaves
// them all parked. An error from visit ends the listing and is returned.
func (c *Client) List(ctx context.Context, queue string, filter Filter, visit func(*Message) error) error {
	s, err := c.open(ctx, queue)
	if err != nil {
		return err
	}
	defer s.conn.Close()
	var visitErr error
	_, err = s.drain(ctx, nil, filter, func(d *amqp.Delivery) move.Step {
		visitErr = visit(newMessage(d, s.queue))
		return move.Step{Last: visitErr != nil}
	})
	return cmp.Or(visitErr, err)
}

// Count returns how many messages the filter selects.
func (c *Client) Count(ctx context.Context, queue string, filter Filter) (int, error) {
	s, err := c.open(ctx, queue)
	if err != nil {
		return 0, err
	}
	defer s.conn.Close()
	n := 0
	if filter.selector() == nil {
		n, err = s.depth(ctx)
		return min(n, cmp.Or(filter.Limit, n)), err
	}
	_, err = s.drain(ctx, nil, filter, func(*amqp.Delivery) move.Step {
		n++
		return move.Step{}
	})
	return n, err
}

// Purge deletes the selected messages. It returns how many, even with an error.
func (c *Client) Purge(ctx context.Context, queue string, filter Filter) (int, error) {
	s, err := c.open(ctx, queue)
	if err != nil {
		return 0, err
	}
	defer s.conn.Close()
	counts, err := s.drain(ctx, nil, filter, func(*amqp.Delivery) move.Step { return move.Step{Discard: true} })
	return counts.Discarded, err
}

// Replay sends the selected messages back to the queue on which they failed,
// and to no other, with their own keys and headers and a fresh count of
// attempts. It returns how many, even with an error. Each leaves the dead queue
// only once the broker has confirmed its copy, so a failure can double a
// message but not lose it. One that is too large to be published stays parked,
// and is named in the error once the others have been replayed.
func (c *Client) Replay(ctx context.Context, queue string, filter Filter) (int, error) {
	s, err := c.open(ctx, queue)
	if err != nil {
		return 0, err
	}
	defer s.conn.Close()
	box, err := outbox.Open(ctx, c.dialer, outbox.Options{})
	if err != nil {
		return 0, err
	}
	defer func() { _ = box.Close(ctx) }() // drain has settled or given up on every copy
	replay := s.replay
	if s.queue == delayLadder {
		replay = s.replayDelayed
	}
	n, err := replay(ctx, box, filter)
	return n, errors.Join(err, s.oversized.err())
}

func (s *session) replay(ctx context.Context, box *outbox.Box, filter Filter) (int, error) {
	inlet := topology.Inlet(s.queue)
	counts, err := s.drain(ctx, box, filter, func(d *amqp.Delivery) move.Step {
		return move.Step{To: freshCopy(d, inlet, wire.Inspect(d, s.queue))}
	})
	switch {
	case errors.Is(err, outbox.ErrRejected):
		err = fmt.Errorf("%w: %q is full; replay the rest when it has room", ErrUndeliverable, s.queue)
	case errors.Is(err, outbox.ErrUnroutable):
		err = fmt.Errorf("%w: %q or its exchange %q is missing; apply the topology", ErrUndeliverable, s.queue, inlet)
	}
	return counts.Moved, err
}

func freshCopy(d *amqp.Delivery, exchange string, history wire.History) *outbox.Envelope {
	e := &outbox.Envelope{Exchange: exchange, Key: history.Key, Publishing: wire.Copy(d)}
	wire.Forget(e.Headers)
	e.Headers[wire.HeaderExchange] = history.Exchange
	return e
}
