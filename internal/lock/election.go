package lock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	standbyPoll = 200 * time.Millisecond
	// unusedFor is how long a [Roll] outlives its last member.
	unusedFor = 24 * time.Hour
)

var errNotStarted = errors.New("not connected to the broker yet")

// Election has one of any number of processes lead, and another take over when
// the leader's connection ends. The lock decides. The leader also sits on a
// [Roll], which the others watch, since the broker logs every refused lock.
type Election struct {
	Dialer *broker.Dialer
	Name   string
	// Grace is how long Lead may go on once Run's context has ended.
	Grace time.Duration
	// Attend is called on each new connection, and then five times a second for
	// as long as another process leads.
	Attend func(context.Context, *broker.Conn) error
	// Lead does the guarded work, and should return soon after stop closes. Its
	// context ends when the lock is lost or Grace is over. After an error, the
	// process gives the lock up and stands again.
	Lead func(ctx context.Context, conn *broker.Conn, stop <-chan struct{}) error

	leading atomic.Bool
	problem atomic.Pointer[error] // nil until the first connection is set up
}

// Leading reports whether this process holds the lock.
func (e *Election) Leading() bool { return e.leading.Load() }

// Health is nil while the process leads or stands by.
func (e *Election) Health() error {
	if problem := e.problem.Load(); problem != nil {
		return *problem
	}
	return errNotStarted
}

// Run takes part until ctx ends, and then returns nil. It fails only at the
// start: if no node answers, or the broker refuses what the election needs.
func (e *Election) Run(ctx context.Context) error {
	conn, err := e.Dialer.Dial(ctx)
	var backoff broker.Backoff
	for err == nil {
		began := time.Now()
		err = e.stand(ctx, conn)
		conn.Close()
		if ctx.Err() != nil || e.problem.Load() == nil && broker.HasCode(err, amqp.AccessRefused) {
			break
		}
		e.Dialer.Logger().Warn("neither leading nor standing by; trying again", "election", e.Name, "error", err)
		e.problem.Store(new(err))
		if time.Since(began) > 5*time.Second {
			backoff = broker.Backoff{}
		}
		backoff.Wait(ctx)
		conn, err = e.Dialer.Redial(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// stand waits for the lock on one connection, and then leads.
func (e *Election) stand(ctx context.Context, conn *broker.Conn) error {
	keep := conn.AbortOn(ctx)
	defer keep()
	seat, err := OpenRoll(conn, "amqproute."+e.Name+".leader")
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		if err := e.Attend(ctx, conn); err != nil {
			return err
		}
		won, err := e.contest(ctx, conn, seat)
		if err != nil {
			return err
		}
		e.problem.Store(new(error))
		if won {
			keep()
			return e.lead(ctx, conn)
		}
		if first {
			e.Dialer.Logger().Info("standing by: another process leads", "election", e.Name)
		}
		if !broker.Sleep(ctx, standbyPoll) {
			return ctx.Err()
		}
	}
}

func (e *Election) contest(ctx context.Context, conn *broker.Conn, seat *Roll) (won bool, err error) {
	if taken, err := seat.Occupied(); taken || err != nil {
		return false, err
	}
	if err := Try(ctx, conn, e.Name); errors.Is(err, ErrHeld) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, seat.Join()
}

func (e *Election) lead(ctx context.Context, conn *broker.Conn) error {
	term, end := context.WithCancel(context.WithoutCancel(ctx))
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		defer end()
		select {
		case <-conn.Done():
		case <-term.Done():
		case <-ctx.Done():
			if broker.Sleep(term, e.Grace) {
				conn.Abort()
			}
		}
	}()
	e.Dialer.Logger().Info("leading", "election", e.Name)
	e.leading.Store(true)
	err := e.Lead(term, conn, ctx.Done())
	e.leading.Store(false)
	end()
	<-watched
	if lost := conn.Err(); lost != nil {
		return fmt.Errorf("the lock went with its connection: %w", lost)
	}
	return err
}

// A Roll shows whether any live connection has joined it. It is an empty queue,
// whose consumers are the members. Use it from one goroutine.
type Roll struct {
	channel *amqp.Channel
	queue   string
	joined  bool
}

// OpenRoll declares the queue. The roll lasts as long as conn.
func OpenRoll(conn *broker.Conn, queue string) (*Roll, error) {
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDeclare(queue, true, false, false, false,
			amqp.Table{"x-queue-type": "quorum", "x-expires": unusedFor.Milliseconds()})
	}
	if err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", queue, err)
	}
	return &Roll{channel: channel, queue: queue}, nil
}

// Occupied reports whether the roll has a member.
func (r *Roll) Occupied() (bool, error) {
	queue, err := r.channel.QueueDeclarePassive(r.queue, true, false, false, false, nil)
	return queue.Consumers > 0, err
}

// Join makes the connection a member, unless it is one.
func (r *Roll) Join() error {
	if r.joined {
		return nil
	}
	_, err := r.channel.Consume(r.queue, "", true, false, false, false, nil)
	r.joined = err == nil
	return err
}

// Joined reports whether Join has succeeded.
func (r *Roll) Joined() bool { return r.joined }
