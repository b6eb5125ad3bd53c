package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

// startupPoll spaces out the looks at a broker that is starting.
const startupPoll = 200 * time.Millisecond

// awaitBroker waits as long as the options say for the broker to answer.
func (r *run) awaitBroker(ctx context.Context) error {
	if r.opts.Wait <= 0 {
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, r.opts.Wait)
	defer cancel()
	var last error
	for {
		err := r.ping(waiting)
		if err == nil || errors.Is(err, ErrDenied) {
			return err
		}
		if last == nil || waiting.Err() == nil {
			last = err
		}
		if !broker.Sleep(waiting, startupPoll) {
			return fmt.Errorf("the broker was not ready within %s: %w", r.opts.Wait, last)
		}
	}
}

func (r *run) ping(ctx context.Context) error {
	if !r.opts.AMQPOnly {
		if _, err := r.api.ClusterName(ctx); err != nil {
			return err
		}
	}
	conn, err := r.dialer.Dial(ctx)
	if err == nil {
		conn.Close()
	}
	if !errors.Is(err, broker.ErrAccess) || r.opts.AMQPOnly {
		return err
	}
	// A port that is forwarded before the broker listens looks like a refusal.
	// Only a vhost that is yet to be created makes one expected.
	if live, readErr := r.read(ctx); readErr != nil || !live.Missing {
		return errors.Join(readErr, err)
	}
	return nil
}
