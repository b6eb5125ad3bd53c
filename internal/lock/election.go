package lock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	standbyPoll = 200 * time.Millisecond
	// unusedFor is how long the roll outlives its last member.
	unusedFor = 24 * time.Hour
)

// Election has one of any number of processes lead, and another take over when
// the leader's connection ends. The lock decides. The leader also sits on a
// roll, which the others watch, since the broker logs every refused lock.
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
	vigil   Vigil
}

// Leading reports whether this process holds the lock.
func (e *Election) Leading() bool { return e.leading.Load() }

// Health is nil while the process leads or stands by.
func (e *Election) Health() error { return e.vigil.Health() }

// Run takes part until ctx ends, and then returns nil. It fails only at the
// start: if no node answers, or the broker refuses what the election needs.
func (e *Election) Run(ctx context.Context) error { return e.vigil.Run(ctx, e.Dialer, e.Name, e.stand) }

// stand waits for the lock on one connection, and then leads.
func (e *Election) stand(ctx context.Context, conn *broker.Conn) error {
	keep := conn.AbortOn(ctx)
	defer keep()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	seat, err := OpenRoll(channel, "amqproute."+e.Name+".leader", unusedFor)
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
		e.vigil.Ready()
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
	if taken, err := seat.occupied(); taken || err != nil {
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
	e.Dialer.Logger().Info("leading", "election", e.Name)
	e.leading.Store(true)
	defer e.leading.Store(false)
	return Guard(ctx, conn, e.Grace, func(term context.Context) error { return e.Lead(term, conn, ctx.Done()) })
}
