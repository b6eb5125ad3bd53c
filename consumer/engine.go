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
	timeout := e.config.ShutdownTimeout
	timers := []*time.Timer{
		time.AfterFunc(timeout, e.work.end),
		time.AfterFunc(timeout+grace, e.waiting.end),
		time.AfterFunc(timeout+2*grace, func() { e.conn.Load().Abort() }),
	}
	e.lanes.Wait()
	for _, timer := range timers {
		timer.Stop()
	}
	e.work.end()
	e.waiting.end()

	// A copy that is still unconfirmed has its original back in the queue.
	closing, cancel := context.WithTimeout(context.Background(), grace/4)
	defer cancel()
	_ = e.box.Close(closing)
	e.conn.Load().Close()

	if n := e.floor.busy.Load(); n > 0 {
		return fmt.Errorf("%w: %d still running after %s; their messages went back to the queue", ErrHandlersRunning, n, timeout+grace)
	}
	return nil
}

// ErrHandlersRunning comes from Run when handlers ignore their cancelled context.
var ErrHandlersRunning = errors.New("handlers did not stop")
