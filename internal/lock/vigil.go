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

var errNotStarted = errors.New("not connected to the broker yet")

// A Vigil keeps a process among those that lead or stand by, on one connection
// after another. Its zero value is ready for use.
type Vigil struct {
	problem atomic.Pointer[error] // nil until the first connection is set up
}

// Run calls stand with each new connection until ctx ends, and then returns nil.
// It fails only at the start: if no node answers, or the broker refuses what stand needs.
func (v *Vigil) Run(ctx context.Context, dialer *broker.Dialer, name string, stand func(context.Context, *broker.Conn) error) error {
	conn, err := dialer.Dial(ctx)
	var backoff broker.Backoff
	for err == nil {
		began := time.Now()
		err = stand(ctx, conn)
		conn.Close()
		if ctx.Err() != nil || v.problem.Load() == nil && broker.HasCode(err, amqp.AccessRefused) {
			break
		}
		dialer.Logger().Warn("neither leading nor standing by; trying again", "election", name, "error", err)
		v.problem.Store(new(err))
		if time.Since(began) > 5*time.Second {
			backoff = broker.Backoff{}
		}
		backoff.Wait(ctx)
		conn, err = dialer.Redial(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Ready notes that the process leads or stands by on the current connection.
func (v *Vigil) Ready() { v.problem.Store(new(error)) }

// Health is nil from Ready until the connection is given up.
func (v *Vigil) Health() error {
	if problem := v.problem.Load(); problem != nil {
		return *problem
	}
	return errNotStarted
}

// Guard does work that is allowed only while conn lives. The context of work
// ends with conn, which Guard drops once ctx has been over for grace.
func Guard(ctx context.Context, conn *broker.Conn, grace time.Duration, work func(context.Context) error) error {
	term, end := context.WithCancel(context.WithoutCancel(ctx))
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		defer end()
		select {
		case <-conn.Done():
		case <-term.Done():
		case <-ctx.Done():
			if broker.Sleep(term, grace) {
				conn.Abort()
			}
		}
	}()
	err := work(term)
	end()
	<-watched
	if lost := conn.Err(); lost != nil {
		return fmt.Errorf("the lock went with its connection: %w", lost)
	}
	return err
}
