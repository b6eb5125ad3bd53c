package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

const (
	// routingPause lets a message arrive that was routed just before an unbind.
	routingPause = 300 * time.Millisecond
	// countLag is how long after its last arrival a quorum queue's counts are sure
	// to include it. The queue reports them every five seconds.
	countLag = 11 * time.Second
	// pollInterval spaces out looks at a queue that is draining.
	pollInterval = 500 * time.Millisecond
)

// count is what one queue holds.
type count struct {
	ready, unacked int
	leaving        int // waiting to be dead-lettered
	consumers      int
	unknown        bool // the queue gave no counts
}

func (c count) total() int { return c.ready + c.unacked + c.leaving }

func countOf(q management.Totals) count {
	if q.Messages == nil {
		return count{unknown: true}
	}
	return count{ready: q.Ready, unacked: q.Unacked, leaving: max(*q.Messages-q.Ready-q.Unacked, 0)}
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
	askable := filter(queues, func(q management.Totals) bool { return !q.Exclusive && q.Arguments[arg.Expires] == nil })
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

// countNamed counts the named queues. One that does not exist is left out.
func (r *Reconciler) countNamed(ctx context.Context, names []string) (map[string]count, error) {
	if len(names) == 0 {
		return nil, nil
	}
	queues, err := r.api.Totals(ctx, r.vhost)
	if err != nil {
		return nil, err
	}
	asked := indexBy(names, func(name *string) string { return *name })
	return r.count(ctx, filter(queues, func(q management.Totals) bool { return asked[q.Name] != nil }))
}

// stats returns what the statistics database has on a queue, which may be nothing.
func (r *Reconciler) stats(ctx context.Context, queue string) (management.Stats, error) {
	all, err := r.api.Stats(ctx, r.vhost)
	for _, s := range all {
		if s.Name == queue {
			return s, nil
		}
	}
	return management.Stats{}, err
}
