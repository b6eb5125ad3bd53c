package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
)

// grace is how long each last step of a shutdown may take: cancelled handlers
// returning, and the broker taking the final acks.
const grace = 2 * time.Second

// engine is what the lanes of one Run share.
type engine struct {
	config *Config
	dialer *broker.Dialer
	box    *outbox.Box
	floor  *floor

	// A shutdown ends these in turn.
	intake  phase // taking messages
	work    phase // handlers
	waiting phase // waiting for cancelled handlers

	lanes   sync.WaitGroup
	conn    atomic.Pointer[broker.Conn]
	dialing chan struct{} // one slot, held by whoever reconnects
}

type phase struct {
	context.Context
	end context.CancelFunc
}

func newPhase(parent context.Context) phase {
	ctx, end := context.WithCancel(parent)
	return phase{ctx, end}
}

func newEngine(ctx context.Context, config *Config, dialer *broker.Dialer, conn *broker.Conn, box *outbox.Box) *engine {
	values := context.WithoutCancel(ctx)
	e := &engine{
		config: config, dialer: dialer, box: box, floor: newFloor(), dialing: make(chan struct{}, 1),
		intake: newPhase(ctx), work: newPhase(values), waiting: newPhase(values),
	}
	e.conn.Store(conn)
	return e
}

// connection returns the live connection, and waits for one during an outage.
func (e *engine) connection(ctx context.Context) (*broker.Conn, error) {
	if conn := e.conn.Load(); !conn.IsClosed() {
		return conn, nil
	}
	select {
	case e.dialing <- struct{}{}:
		defer func() { <-e.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn := e.conn.Load()
	if !conn.IsClosed() {
		return conn, nil
	}
	conn.Close()
	conn, err := e.dialer.Redial(ctx)
	if err == nil {
		e.conn.Store(conn)
	}
	return conn, err
}

// call runs f on a channel of its own, since the broker closes the channel on
// which it refuses something. ctx bounds only the wait for a connection.
func (e *engine) call(ctx context.Context, f func(*amqp.Channel) error) error {
	conn, err := e.connection(ctx)
	if err != nil {
		return err
	}
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	return f(channel)
}

func (e *engine) deleteExchanges(ctx context.Context, names ...string) error {
	return e.call(ctx, func(channel *amqp.Channel) error {
		for _, name := range names {
			if err := channel.ExchangeDelete(name, false, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// shutDown drains the lanes and closes both connections.
func (e *engine) shutDown() error {
	e.intake.end()
	drained, done := context.WithCancel(context.Background())
	var watchdog sync.WaitGroup
	watchdog.Go(func() { e.hurry(drained) })
	e.lanes.Wait()
	done()
	watchdog.Wait()
	e.work.end()
	e.waiting.end()

	// A copy that is still unconfirmed has its original back in the queue.
	closing, cancel := context.WithTimeout(context.Background(), grace/4)
	defer cancel()
	_ = e.box.Close(closing)
	e.conn.Load().Close()

	if n := e.floor.busy.Load(); n > 0 {
		return fmt.Errorf("%w: %d still running after %s; their messages went back to the queue", ErrHandlersRunning, n, e.config.ShutdownTimeout+grace)
	}
	return nil
}

// hurry ends each phase of a shutdown at its deadline, until ctx ends. It drops
// the connection at the last one, or once only a silent broker is waited for.
func (e *engine) hurry(ctx context.Context) {
	deadline := time.Now().Add(e.config.ShutdownTimeout)
	for busy := time.Now(); broker.Sleep(ctx, 10*time.Millisecond); {
		late, conn := time.Since(deadline), e.conn.Load()
		if e.floor.busy.Load() > 0 {
			busy = time.Now()
		}
		if late >= 0 {
			e.work.end()
		}
		if late >= grace {
			e.waiting.end()
		}
		if late >= 2*grace || min(time.Since(busy), conn.Silence()) > 2*grace {
			conn.Abort()
		}
	}
}

// ErrHandlersRunning comes from Run when handlers ignore their cancelled context.
var ErrHandlersRunning = errors.New("handlers did not stop")
