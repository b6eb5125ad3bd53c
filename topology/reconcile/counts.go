package reconcile

import (
	"context"
	"sync"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
)

// count is what one queue holds.
type count struct {
	ready, unacked int
	leaving        int // waiting to be dead-lettered
	consumers      int
}

func (c count) total() int { return c.ready + c.unacked + c.leaving }

func countOf(q management.Totals) count {
	return count{ready: q.Ready, unacked: q.Unacked, leaving: max(q.Messages-q.Ready-q.Unacked, 0)}
}

// count brings the queues' counts up to date as far as the broker allows: only
// AMQP has current figures for ready messages and consumers. A queue that it
// may not or should not ask about keeps those of the management API.
func (r *Reconciler) count(ctx context.Context, queues []management.Totals) (map[string]count, error) {
	counts := make(map[string]count, len(queues))
	unasked := make(map[string]bool, len(queues))
	for _, q := range queues {
		counts[q.Name], unasked[q.Name] = countOf(q), true
	}
	// Asking counts as use, and would keep a queue with x-expires alive.
	askable := filter(queues, func(q management.Totals) bool { return !q.Exclusive && q.Arguments["x-expires"] == nil })
	var mu sync.Mutex
	err := r.ifPermitted(ctx, func(conn *broker.Conn) error {
		return each(ctx, conn, askable, func(ch *channel, q management.Totals) error {
			now, err := ch.inspect(q.Name)
			if refused(err) {
				return nil
			}
			n := countOf(q)
			n.ready, n.consumers = now.Messages, now.Consumers
			mu.Lock()
			defer mu.Unlock()
			counts[q.Name] = n
			delete(unasked, q.Name)
			return err
		})
	})
	if err != nil || len(unasked) == 0 {
		return counts, err
	}
	stats, err := r.api.Stats(ctx, r.vhost)
	for _, s := range stats {
		if n := counts[s.Name]; unasked[s.Name] {
			n.consumers = s.Consumers
			counts[s.Name] = n
		}
	}
	return counts, err
}

// ifPermitted runs use on a connection, unless there is none to be had: a
// user or a network may allow the management API alone.
func (r *Reconciler) ifPermitted(ctx context.Context, use func(*broker.Conn) error) error {
	conn, release, err := r.borrow(ctx)
	if err != nil {
		if ctx.Err() == nil {
			r.log.Warn("the counts may be some seconds old, because only the management API answers", "error", err)
		}
		return ctx.Err()
	}
	defer release()
	return use(conn)
}
