// Package lock lets one connection at a time do something in a vhost. A lock
// is an exclusive queue, so the broker frees it when its holder disconnects.
// Do the guarded work on the lock's own connection.
package lock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

const (
	prefix       = "amqproute.lock."
	pollInterval = 100 * time.Millisecond
)

// ErrHeld means that another connection has the lock.
var ErrHeld = errors.New("another connection holds the lock")

// Try takes the named lock for as long as conn lives, or returns ErrHeld. It
// does not exclude other users of conn. If ctx ends meanwhile, it drops conn.
func Try(ctx context.Context, conn *broker.Conn, name string) error {
	defer conn.AbortOn(ctx)()
	queue := prefix + name
	if len(queue) > wire.MaxName {
		queue = fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(name)))
	}
	channel, err := conn.Channel()
	if err == nil {
		defer func() { _ = channel.Close() }()
		_, err = channel.QueueDeclare(queue, false, false, true, false, amqp.Table{"x-queue-type": "classic"})
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case broker.HasCode(err, amqp.ResourceLocked):
		return ErrHeld
	case err != nil:
		return fmt.Errorf("take the lock %q: %w", queue, err)
	}
	return nil
}

// Wait is like Try, but waits for the holder until ctx ends. It calls waiting,
// which may be nil, once that has taken a second: a lock often outlives its
// holder by a moment.
func Wait(ctx context.Context, conn *broker.Conn, name string, waiting func()) error {
	err := Try(ctx, conn, name)
	for start := time.Now(); errors.Is(err, ErrHeld); {
		waited := time.Since(start)
		if waited > time.Second && waiting != nil {
			waiting()
			waiting = nil
		}
		broker.Sleep(ctx, min(waited, pollInterval))
		if err = Try(ctx, conn, name); ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ErrHeld, ctx.Err())
		}
	}
	return err
}
