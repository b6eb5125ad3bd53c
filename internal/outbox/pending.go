package outbox

import (
	"context"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Flags in Pending.state. Each is set once and never cleared.
const (
	written   = 1 << iota // the broker may have it
	withdrawn             // its sender has given up: do not write it (again)
)

// Pending is a message whose outcome is on its way.
type Pending struct {
	box    *Box
	weight int64
	frame  int
	own    *link // set if its sender wrote it, and so must attend to it
	state  atomic.Uint32
	done   chan struct{}
	err    error // set before done closes

	// The rest belongs to the writer, or to the link while it is in flight.
	envelope Envelope
	buffer   *[]byte // holds the body, if it came from spareBodies
	confirm  *amqp.DeferredConfirmation
	returned bool
	suspect  bool // it was in flight when the broker refused some message
	strikes  int  // connections that the broker closed while only this was in flight
}

// Done closes when the outcome is known.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Wait returns nil once the broker has confirmed the message and it reached a
// queue. If ctx ends first, the error is ErrUnknown and the message stays on
// its way: Wait can be called again.
func (p *Pending) Wait(ctx context.Context) error {
	if p.await(ctx) {
		return p.err
	}
	return p.unknown(ctx)
}

// Finish is a last Wait: if ctx ends first the message is withdrawn, and the
// error is ErrUnknown only if it had already been written.
func (p *Pending) Finish(ctx context.Context) error {
	if p.own != nil {
		p.own.attend(ctx, p)
	}
	if p.await(ctx) {
		return p.err
	}
	if p.state.Or(withdrawn)&written == 0 {
		return p.box.notSent(ctx)
	}
	return p.unknown(ctx)
}

// await reports whether the outcome is known, even if ctx has ended too.
func (p *Pending) await(ctx context.Context) bool {
	if ctx.Done() == nil {
		<-p.done
		return true
	}
	select {
	case <-p.done:
		return true
	case <-ctx.Done():
		return closed(p.done)
	}
}

func (p *Pending) unknown(ctx context.Context) error {
	return fmt.Errorf("%w: %w (%s)", ErrUnknown, ctx.Err(), p.box.obstacle())
}

// claim marks the message as written, unless it was withdrawn.
func (p *Pending) claim() bool {
	return p.state.CompareAndSwap(0, written) || p.state.Load() == written
}

// settle is called exactly once.
func (p *Pending) settle(err error) {
	if p.envelope.Settled != nil {
		p.envelope.Settled(err)
	}
	p.freeBody()
	p.err, p.envelope, p.confirm = err, Envelope{}, nil
	p.box.settled.Add(1)
	p.box.window.Release(p.weight)
	close(p.done)
}

// drop settles a message that the outbox will not wait for any longer.
func (p *Pending) drop() {
	state := p.state.Load()
	if state&withdrawn == 0 {
		p.box.abandoned.Add(1)
	}
	switch {
	case state&written != 0:
		p.settle(fmt.Errorf("%w: the connection closed before the broker confirmed", ErrUnknown))
	case state&withdrawn != 0:
		p.settle(fmt.Errorf("not sent: %w", context.Canceled))
	default:
		p.settle(fmt.Errorf("not sent: %w", ErrClosed))
	}
}

func (p *Pending) destination() string { return describe(p.envelope.Exchange, p.envelope.Key) }

func describe(exchange, key string) string { return fmt.Sprintf("exchange %q, key %q", exchange, key) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
