// Package outbox is the confirm window: the one path on which messages leave.
// It pipelines them on a connection of its own, tells each sender whether the
// message reached a queue, and resends what a lost connection left in doubt.
//
// Senders add to a queue. One writer goroutine (writer.go) empties it onto a
// channel, and one settler goroutine (link.go) matches confirms and returns.
// A waiting sender that finds both idle does their work itself, since waking
// them would add a twentieth to its round trip.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

// The ways in which a message fails, besides wire.ErrTooLarge and wire.ErrInvalid.
var (
	ErrUnroutable = errors.New("unroutable")
	ErrRejected   = errors.New("rejected by the broker")
	ErrUnknown    = errors.New("outcome unknown")
	ErrClosed     = errors.New("publisher closed")
)

const (
	defaultMessages = 4096
	defaultBytes    = 16 << 20
	// closePatience is how long Close, given no deadline, waits without any confirm.
	closePatience = 10 * time.Second
)

// Options bound the window. Zero values mean 4,096 messages and 16 MiB.
type Options struct {
	MaxMessages int
	MaxBytes    int
}

// Envelope is a message with its destination. Its headers come from wire.Table
// or wire.Copy, and the outbox owns them until it is settled.
type Envelope struct {
	Exchange string
	Key      string
	amqp.Publishing
	// Lent is set if the sender wants the body back when Send returns. Otherwise
	// the outbox owns that too.
	Lent bool
	// Onward is set for a message that is to wait in the broker and then go on.
	Onward *Onward
	// Settled, if set, gets the outcome before Wait does. It must not block.
	Settled func(error)
}

// Box is safe for concurrent use. Messages go out in the order of their Send calls.
type Box struct {
	dialer *broker.Dialer
	conn   atomic.Pointer[broker.Conn]

	// The window counts bytes, and every message weighs at least minWeight,
	// so that one semaphore bounds both.
	window              *semaphore.Weighted
	capacity, minWeight int64
	settled, abandoned  atomic.Int64

	mu      sync.Mutex
	queue   []*Pending
	closed  bool
	resting *writer // set while the writer goroutine sleeps: holding mu then gives its rights
	wake    chan struct{}

	stop    context.CancelFunc
	stopped chan struct{}
}

// Open connects, trying each node once. ctx bounds only that.
func Open(ctx context.Context, dialer *broker.Dialer, options Options) (*Box, error) {
	conn, err := dialer.Dial(ctx)
	if err != nil {
		return nil, err
	}
	if options.MaxMessages <= 0 {
		options.MaxMessages = defaultMessages
	}
	if options.MaxBytes <= 0 {
		options.MaxBytes = defaultBytes
	}
	b := &Box{dialer: dialer, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	b.minWeight = int64(max(options.MaxBytes/options.MaxMessages, 1))
	b.capacity = min(int64(options.MaxBytes), b.minWeight*int64(options.MaxMessages))
	b.window = semaphore.NewWeighted(b.capacity)
	b.conn.Store(conn)

	stop := conn.AbortOn(ctx)
	first, err := b.openLink(conn)
	stop()
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("open a channel on %s: %w", conn.Endpoint, cmp.Or(ctx.Err(), err))
	}
	ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(b.stopped)
		newWriter(b).run(ctx, first)
	}()
	return b, nil
}

// Send queues a message, and blocks only while the window is full. ctx bounds
// only that wait. After an error, nothing was sent.
func (b *Box) Send(ctx context.Context, e Envelope) (*Pending, error) {
	return b.send(ctx, e, false)
}

// SendAndWait is Send for a caller that goes straight on to Pending.Finish.
func (b *Box) SendAndWait(ctx context.Context, e Envelope) (*Pending, error) {
	return b.send(ctx, e, true)
}

func (b *Box) send(ctx context.Context, e Envelope, waits bool) (*Pending, error) {
	frame, err := wire.Measure(e.Exchange, e.Key, &e.Publishing)
	if err != nil {
		return nil, err
	}
	p := &Pending{box: b, envelope: e, frame: frame, done: make(chan struct{})}
	p.weight = min(max(int64(frame+len(e.Body)), b.minWeight), b.capacity)
	if b.window.Acquire(ctx, p.weight) != nil {
		return nil, b.notSent(ctx)
	}
	if e.Lent {
		p.copyBody()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		b.window.Release(p.weight)
		return nil, ErrClosed
	case waits && len(b.queue) == 0 && b.resting != nil && b.resting.standIn(p):
	default:
		if b.queue = append(b.queue, p); len(b.queue) == 1 {
			broker.Signal(b.wake)
		}
	}
	return p, nil
}

// Publish is SendAndWait and then Pending.Finish.
func (b *Box) Publish(ctx context.Context, e Envelope) error {
	p, err := b.SendAndWait(ctx, e)
	if err != nil {
		return err
	}
	return p.Finish(ctx)
}

// rest sets the writer that has nothing to do, or nil when it wakes.
func (b *Box) rest(w *writer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resting = w
}

// take swaps the queue for an empty slice.
func (b *Box) take(empty []*Pending) []*Pending {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue := b.queue
	b.queue = empty
	return queue
}

// FrameLimit is the broker's frame_max, which a message's headers must fit. 0 is no limit.
func (b *Box) FrameLimit() int { return b.conn.Load().Config.FrameSize }

// Health is nil while the outbox is connected and the broker is reading.
func (b *Box) Health() error {
	select {
	case <-b.stopped:
		return ErrClosed
	default:
	}
	conn := b.conn.Load()
	if err := conn.Err(); err != nil {
		if failure := b.dialer.Failure(); failure != nil {
			err = failure
		}
		return fmt.Errorf("not connected to the broker: %w", err)
	}
	if reason := conn.Blocked(); reason != "" {
		return fmt.Errorf("the broker blocks publishers under a resource alarm: %s", reason)
	}
	return nil
}

// obstacle says what a sender that gave up was waiting for.
func (b *Box) obstacle() string {
	if err := b.Health(); err != nil {
		return err.Error()
	}
	if silence := b.conn.Load().Silence(); silence > 200*time.Millisecond {
		return fmt.Sprintf("the broker has been silent for %s", silence.Round(100*time.Millisecond))
	}
	return "waiting for the broker to confirm"
}

func (b *Box) notSent(ctx context.Context) error {
	return fmt.Errorf("not sent: %w (%s)", ctx.Err(), b.obstacle())
}

// Close refuses new messages and waits for the outstanding ones, until ctx
// ends or, if it has no deadline, until ten seconds pass without a confirm.
// Those that remain fail, and so does Close.
func (b *Box) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()

	drained := b.drain(ctx)
	obstacle := b.obstacle()
	b.stop()
	if !drained {
		b.conn.Load().Abort()
	}
	stop := b.conn.Load().AbortOn(ctx)
	defer stop()
	<-b.stopped
	if n := b.abandoned.Swap(0); n > 0 {
		return errors.Join(fmt.Errorf("%w for %d messages at close (%s)", ErrUnknown, n, obstacle), ctx.Err())
	}
	return nil
}

// drain reports whether the window became empty.
func (b *Box) drain(ctx context.Context) bool {
	_, bounded := ctx.Deadline()
	for {
		before := b.settled.Load()
		wait, cancel := context.WithTimeout(ctx, closePatience)
		err := b.window.Acquire(wait, b.capacity)
		cancel()
		if err == nil {
			b.window.Release(b.capacity)
			return true
		}
		if ctx.Err() != nil || !bounded && b.settled.Load() == before {
			return false
		}
	}
}
