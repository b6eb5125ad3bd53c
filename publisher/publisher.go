// Package publisher sends messages to RabbitMQ and says truthfully what became
// of each. A publish succeeds only when the broker has confirmed the message
// and it reached a queue. Messages are persistent. After a lost connection the
// publisher reconnects and resends the unconfirmed ones under the same id.
package publisher

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/topology"
)

// maxPending bounds the window, since room for the return of every message is set aside at the start.
const maxPending = 1 << 16

// Config configures a Publisher. Only URL is required.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// Topology gives the routes. Without it, every message names its exchange.
	Topology *topology.Topology
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Name is shown in the broker's connection list. The default names the program and host.
	Name string
	// MaxPending and MaxPendingBytes bound the window of unconfirmed messages.
	// The defaults are 4,096 (at most 65,536) and 16 MiB. A message larger than
	// the window goes alone.
	MaxPending      int
	MaxPendingBytes int
	// Logger reports lost connections. The default is slog.Default.
	Logger *slog.Logger
	// Hooks see every message, in this order.
	Hooks []Hook
}

// Hook is called before a message is routed. It may change m, which is a copy,
// but must replace m.Headers rather than write to that map. If it returns a
// function, that gets the outcome exactly once, and must not block.
type Hook func(ctx context.Context, m *Message) (done func(error))

// Publisher is safe for concurrent use, and one is enough for a process.
// Messages from one goroutine reach a queue in the order of their calls.
type Publisher struct {
	topology atomic.Pointer[topology.Topology]
	dialer   *broker.Dialer
	hooks    []Hook
	box      *outbox.Box
	idPrefix string
	sequence atomic.Uint64
	// warnUnapplied logs, once, that the broker lacks the due queues for delayed messages.
	warnUnapplied func()
}

// New connects, and fails if no node can be reached or the login is refused.
// ctx bounds only that: later outages are retried until Close.
func New(ctx context.Context, config Config) (*Publisher, error) {
	if config.MaxPending < 0 || config.MaxPending > maxPending || config.MaxPendingBytes < 0 {
		return nil, fmt.Errorf("MaxPending must be between 0 and %d, and MaxPendingBytes must not be negative", maxPending)
	}
	options := broker.Options{URL: config.URL, TLS: config.TLS, Name: config.Name, Logger: config.Logger}
	if options.Name == "" {
		options.Name = broker.DefaultName("publisher")
	}
	if config.Topology != nil {
		options.VHost = config.Topology.VHost
	}
	dialer, err := broker.NewDialer(options)
	if err != nil {
		return nil, err
	}
	box, err := outbox.Open(ctx, dialer, outbox.Options{MaxMessages: config.MaxPending, MaxBytes: config.MaxPendingBytes})
	if err != nil {
		return nil, err
	}
	p := &Publisher{
		dialer: dialer, hooks: slices.Clone(config.Hooks), box: box,
		idPrefix: rand.Text()[:16] + "-",
		warnUnapplied: sync.OnceFunc(func() {
			dialer.Logger().Warn("delayed messages reach only the queues of this file, until `amqproute apply` has run")
		}),
	}
	p.topology.Store(config.Topology)
	return p, nil
}

// SetTopology routes later messages by another topology, which must already be
// applied to the broker. If it names another vhost, the old one stays.
func (p *Publisher) SetTopology(topo *topology.Topology) error {
	if topo == nil {
		return errors.New("the topology is nil")
	}
	if err := p.dialer.CheckVHost(topo.VHost); err != nil {
		return err
	}
	p.topology.Store(topo)
	return nil
}

// Publish returns nil once the broker has confirmed the message and it reached
// a queue. During an outage it waits for as long as ctx allows. If ctx ends
// first, the error matches ctx.Err(), and also ErrUnknown if the message had
// been sent; either way the publisher does not send it afterwards.
func (p *Publisher) Publish(ctx context.Context, m Message) error {
	pending, err := p.send(ctx, m, p.box.SendAndWait)
	if err != nil {
		return err
	}
	return pending.Finish(ctx)
}

// PublishAsync hands a message over and blocks only while the window is full.
// ctx bounds only that wait. The caller may reuse the body and headers at once.
// The publish has not succeeded until Wait says so.
func (p *Publisher) PublishAsync(ctx context.Context, m Message) (*Pending, error) {
	pending, err := p.send(ctx, m, p.box.Send)
	return (*Pending)(pending), err
}

// PublishBatch publishes the messages in order, pipelined, and waits for all
// of them. Each succeeds or fails by itself: the error is a *BatchError.
func (p *Publisher) PublishBatch(ctx context.Context, messages []Message) error {
	var failed BatchError
	fail := func(i int, err error) {
		if failed.Errors == nil {
			failed.Errors = make([]error, len(messages))
		}
		failed.Errors[i] = err
	}
	sent := make([]*outbox.Pending, len(messages))
	for i, m := range messages {
		var err error
		if sent[i], err = p.send(ctx, m, p.box.Send); err != nil {
			fail(i, err)
		}
	}
	for i, pending := range sent {
		if pending == nil {
			continue
		}
		if err := pending.Finish(ctx); err != nil {
			fail(i, err)
		}
	}
	if failed.Errors == nil {
		return nil
	}
	return &failed
}

func (p *Publisher) send(ctx context.Context, m Message, via func(context.Context, outbox.Envelope) (*outbox.Pending, error)) (*outbox.Pending, error) {
	var done func(error)
	if len(p.hooks) > 0 {
		m, done = p.runHooks(ctx, m)
	}
	var pending *outbox.Pending
	envelope, err := p.envelope(&m)
	if err == nil {
		envelope.Settled = done
		pending, err = via(ctx, envelope)
	}
	if err != nil && done != nil {
		done(err)
	}
	return pending, err
}

func (p *Publisher) runHooks(ctx context.Context, m Message) (Message, func(error)) {
	var waiting []func(error)
	for _, hook := range p.hooks {
		if done := hook(ctx, &m); done != nil {
			waiting = append(waiting, done)
		}
	}
	return m, func(err error) {
		for _, done := range slices.Backward(waiting) {
			done(err)
		}
	}
}

// Health is nil while the publisher is connected and no alarm blocks it.
func (p *Publisher) Health() error { return p.box.Health() }

// Close refuses new messages and waits for the outstanding ones: until ctx
// ends or, if ctx has no deadline, until ten seconds pass without a confirm.
// It returns ErrUnknown if it had to give up on any.
func (p *Publisher) Close(ctx context.Context) error { return p.box.Close(ctx) }

// Pending is a message from PublishAsync whose outcome is on its way.
type Pending outbox.Pending

// Wait returns what Publish would have. If ctx ends first, the error is
// ErrUnknown and the message stays on its way: Wait can be called again.
func (p *Pending) Wait(ctx context.Context) error { return (*outbox.Pending)(p).Wait(ctx) }

// Done closes when Wait would no longer block.
func (p *Pending) Done() <-chan struct{} { return (*outbox.Pending)(p).Done() }
