// Package tether keeps one channel to the broker open, for traffic that must
// never hold up a task: events, remote control and copies of dead letters.
package tether

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// grace is how long a session may go on after its context has ended.
	grace = 2 * time.Second
	// steady is how long a session must last for the pauses to start short again.
	steady = 5 * time.Second
	// refusedPause follows a lack of permission, since the broker logs an error for each try.
	refusedPause = time.Minute
)

var errIdle = errors.New("not connected")

// Tether runs one session after another. It is safe for concurrent use.
type Tether struct {
	purpose string
	dialer  *broker.Dialer
	trouble atomic.Pointer[error] // nil while a session is up
	started chan struct{}
	start   func()
}

// New checks the options without touching the network. The purpose, such as
// "remote control", names the connection and starts errors and log lines.
func New(purpose string, options broker.Options) (*Tether, error) {
	if options.Name == "" {
		options.Name = broker.DefaultName(purpose)
	}
	dialer, err := broker.NewDialer(options)
	if err != nil {
		return nil, err
	}
	t := &Tether{purpose: purpose, dialer: dialer, started: make(chan struct{})}
	t.start = sync.OnceFunc(func() { close(t.started) })
	t.trouble.Store(&errIdle)
	return t, nil
}

// Session is one channel on a connection of its own.
type Session struct {
	*amqp.Channel
	Conn *broker.Conn
	// Closed yields the reason, or nothing, and closes when the channel has ended.
	Closed <-chan *amqp.Error

	tether *Tether
}

// Up marks the session as ready, which makes Health nil.
func (s *Session) Up() {
	if before := s.tether.trouble.Swap(nil); before != &errIdle {
		s.tether.dialer.Logger().Info(s.tether.purpose + " works again")
	}
	s.tether.start()
}

// Hold calls use with a new session whenever the last call has returned, until
// ctx ends. Two seconds after that it drops the socket, which frees a use that
// is stuck on the broker.
func (t *Tether) Hold(ctx context.Context, use func(context.Context, *Session) error) {
	defer t.trouble.Store(&errIdle)
	for backoff := (broker.Backoff{}); ; {
		began := time.Now()
		err := t.run(ctx, use)
		if ctx.Err() != nil {
			return
		}
		if before := t.trouble.Swap(&err); before == nil || (*before).Error() != err.Error() {
			t.dialer.Logger().Warn(t.purpose+" is unavailable; trying again", "error", err)
		}
		t.start()
		if time.Since(began) > steady {
			backoff = broker.Backoff{}
		}
		// Server is false for a refused login, which may soon be over.
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Server && refusal.Code == amqp.AccessRefused {
			broker.Sleep(ctx, refusedPause)
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}

func (t *Tether) run(ctx context.Context, use func(context.Context, *Session) error) error {
	conn, err := t.dialer.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, conn.Abort) })()

	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	s := &Session{Channel: channel, Conn: conn, Closed: channel.NotifyClose(make(chan *amqp.Error, 1)), tether: t}
	err = use(ctx, s)
	select {
	case reason := <-s.Closed:
		if reason != nil {
			return reason
		}
	default:
		_ = channel.Close() // returns once the broker has routed all that was published
	}
	if err == nil {
		err = errors.New("the broker ended the subscription")
	}
	return err
}

// Started closes when the first session is up, or has failed.
func (t *Tether) Started() <-chan struct{} { return t.started }

// Health is nil while a session is up, and otherwise says why none is.
func (t *Tether) Health() error {
	if trouble := t.trouble.Load(); trouble != nil {
		return fmt.Errorf("%s: %w", t.purpose, *trouble)
	}
	return nil
}

// Inbox describes a queue that lasts as long as its consumer. It is exclusive,
// since RabbitMQ 4.3 allows no other transient queue.
type Inbox struct {
	Name     string
	Exchange string
	Key      string
	// MaxBytes is the backlog beyond which the broker drops the oldest messages.
	MaxBytes int64
	// Prefetch is how many messages may be unacked. With 0 none needs an ack.
	Prefetch int
}

// Open declares, binds and consumes the queue.
func (in Inbox) Open(channel *amqp.Channel) (<-chan amqp.Delivery, error) {
	// The type is spelt out for a vhost whose default is quorum.
	arguments := amqp.Table{"x-queue-type": "classic", "x-max-length-bytes": in.MaxBytes}
	if _, err := channel.QueueDeclare(in.Name, false, true, true, false, arguments); err != nil {
		return nil, err
	}
	if err := channel.QueueBind(in.Name, in.Key, in.Exchange, false, nil); err != nil {
		return nil, err
	}
	if err := channel.Qos(in.Prefetch, 0, false); err != nil {
		return nil, err
	}
	return channel.Consume(in.Name, "", in.Prefetch == 0, false, false, false, nil)
}

// Drain passes each delivery to handle and acks it, until ctx or the
// subscription ends or handle fails.
func Drain(ctx context.Context, deliveries <-chan amqp.Delivery, handle func(*amqp.Delivery) error) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case d, ok := <-deliveries:
			if !ok {
				return nil
			}
			if err := handle(&d); err != nil {
				return err
			}
			if err := d.Ack(false); err != nil {
				return err
			}
		}
	}
}
