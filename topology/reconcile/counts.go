package reconcile

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/topology"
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

// count is what one queue holds. A figure that the broker did not give is 0
// here, and flagged: it must never be taken for a real 0.
type count struct {
	ready, unacked int
	leaving        int // waiting to be dead-lettered
	consumers      int

	unknown                        bool // unacked and leaving, and so the total
	readyUnknown, consumersUnknown bool
}

func (c count) total() int { return c.ready + c.unacked + c.leaving }

// messages returns the total, or nil if it is unknown.
func (c count) messages() *int {
	if c.unknown {
		return nil
	}
	return new(c.total())
}

var unknownCount = count{unknown: true, readyUnknown: true, consumersUnknown: true}

func countOf(q management.Totals) count {
	if q.Messages == nil || q.Down() {
		return unknownCount
	}
	return count{ready: q.Ready, unacked: q.Unacked, leaving: max(*q.Messages-q.Ready-q.Unacked, 0), consumersUnknown: true}
}

// count brings the queues' counts up to date as far as the broker allows: only
// AMQP has current figures for ready messages and consumers. A queue that it
// may not or should not ask about keeps those of the management API, if any.
func (r *Reconciler) count(ctx context.Context, queues []management.Totals) (map[string]count, error) {
	counts := make(map[string]count, len(queues))
	unasked := make(map[string]bool, len(queues))
	for _, q := range queues {
		if counts[q.Name] = countOf(q); !q.Down() {
			unasked[q.Name] = true
		}
	}
	askable, err := r.askable(ctx, queues)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	err = r.ifPermitted(ctx, func(conn *broker.Conn) error {
		return each(ctx, conn, askable, func(ch *channel, q management.Totals) error {
			now, err := ch.inspect(q.Name)
			if refused(err) {
				return nil
			}
			n := countOf(q)
			n.ready, n.consumers, n.readyUnknown, n.consumersUnknown = now.Messages, now.Consumers, false, false
			if errors.Is(err, move.ErrNoAnswer) {
				n, err = unknownCount, nil
			}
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
	stats, err := r.statsIfPermitted(ctx)
	for _, s := range stats {
		if n := counts[s.Name]; unasked[s.Name] && s.Consumers != nil {
			n.consumers, n.consumersUnknown = *s.Consumers, false
			counts[s.Name] = n
		}
	}
	return counts, err
}

// askable returns the queues to ask about over AMQP. A classic queue takes the
// question for use, which would keep it from expiring. So only Apply asks one
// that expires, and only if it is empty and its consumers decide its fate.
func (r *Reconciler) askable(ctx context.Context, queues []management.Totals) ([]management.Totals, error) {
	queues = filter(queues, func(q management.Totals) bool { return !q.Exclusive && !q.Down() })
	atRisk := func(q management.Totals) bool {
		return topology.QueueType(q.Type) == topology.Classic && (!r.applying || countOf(q).total() > 0)
	}
	if !slices.ContainsFunc(queues, atRisk) {
		return queues, nil
	}
	var live Live
	if err := r.readPolicies(ctx, &live); err != nil {
		return nil, err
	}
	resolver := live.Objects.Resolver()
	return filter(queues, func(q management.Totals) bool {
		return !atRisk(q) || !resolver.Queue(queueObject(q.Queue)).Expires.IsSet()
	}), nil
}

// statsIfPermitted returns no statistics, and no error, to a user who may not read them.
func (r *Reconciler) statsIfPermitted(ctx context.Context) ([]management.Stats, error) {
	stats, err := r.api.Stats(ctx, r.vhost)
	if errors.Is(err, ErrDenied) {
		return nil, nil
	}
	return stats, err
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
	all, err := r.statsIfPermitted(ctx)
	for _, s := range all {
		if s.Name == queue {
			return s, nil
		}
	}
	return management.Stats{}, err
}
