package task

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

// A result may never come: its task has expired where no worker will see it, or
// its workers keep results elsewhere. But a task may also just take long. So a
// caller gives up only on the word of every consumer of the task's queue, twice.

const (
	// firstInquiry is how long a caller waits before it asks. The pauses then double up to lastInquiry.
	firstInquiry, lastInquiry = 5 * time.Second, 30 * time.Second
	// secondOpinion lets the outcome of a task that has just finished arrive.
	secondOpinion = time.Second
	// backendsLast is how long a census will do while no task has expired.
	backendsLast = time.Minute
)

// wanted is a task whose result is awaited.
type wanted struct {
	id, name             string
	queue, exchange, key string    // as the call gave them
	expires              time.Time // zero unless the client sent it, with an expiry
}

// wantedOf lists a workflow's ends. Steps before them are left out, since one of those may run without a word.
func wantedOf(ends []*protocol.Signature, sent []outgoing) []wanted {
	var expiries map[string]time.Time
	for i := range sent {
		if at := sent[i].request.Expires; !at.IsZero() {
			if expiries == nil {
				expiries = map[string]time.Time{}
			}
			expiries[sent[i].ID] = at
		}
	}
	all := make([]wanted, len(ends))
	for i, s := range ends {
		o := &s.Options
		all[i] = wanted{o.TaskID, s.Task, o.Queue, o.Exchange, o.RoutingKey, expiries[o.TaskID]}
	}
	return all
}

func (t *wanted) expired(now time.Time) bool { return !t.expires.IsZero() && now.After(t.expires) }

// queues returns those on which the task may run.
func (t *wanted) queues(topo *topology.Topology) []string {
	if t.queue != "" {
		return []string{t.queue}
	}
	exchange, key := t.exchange, cmp.Or(t.key, t.name)
	if exchange == "" {
		exchange, key, _ = topo.Router().Resolve(t.name)
	}
	reached := topo.Router().AppendQueues(nil, exchange, key, map[string]any{"task": t.name})
	if fit := taskQueues(topo, reached); len(fit) > 0 {
		return fit
	}
	return reached
}

// inquire returns why the result will never come, or nil when ctx ends.
func (r *Result[Out]) inquire(ctx context.Context) error {
	for pause := firstInquiry; ; pause = min(2*pause, lastInquiry) {
		if !broker.Sleep(ctx, r.untilInquiry(pause)) {
			return nil
		}
		first := r.hopeless(ctx, backendsLast)
		if first == nil || !broker.Sleep(ctx, secondOpinion) {
			continue
		}
		if second := r.hopeless(ctx, secondOpinion); second != nil && second.Error() == first.Error() {
			return second
		}
	}
}

// untilInquiry is pause, or less if a task expires before then.
func (r *Result[Out]) untilInquiry(pause time.Duration) time.Duration {
	for i := range r.wanted {
		if at := r.wanted[i].expires; !at.IsZero() && time.Until(at) > -firstInquiry {
			pause = min(pause, max(time.Until(at), 0)+2*secondOpinion)
		}
	}
	return pause
}

// hopeless returns why some task's result will not come, by a census that is at most age old.
func (r *Result[Out]) hopeless(ctx context.Context, age time.Duration) error {
	now, topo := time.Now(), r.client.topology.Load()
	for i := range r.wanted {
		if r.wanted[i].expired(now) {
			age = secondOpinion
		}
	}
	census := r.client.census(ctx, now.Add(-age))
	states, err := r.states(ctx)
	if err != nil {
		return nil //nolint:nilerr // an outage proves nothing
	}
	for i := range r.wanted {
		t := &r.wanted[i]
		if states[t.id].Done() {
			continue
		}
		queues := t.queues(topo)
		if len(queues) == 1 {
			if backend := census.foreignBackend(ctx, queues[0]); backend != "" && census.covers(ctx, queues) {
				return fmt.Errorf("%w where this client looks: the result backend of the workers on queue %q is %q, and task %s runs all the same",
					ErrNoResult, queues[0], backend, t.id)
			}
		}
		if t.expired(census.began) && !census.running[t.id] && census.covers(ctx, queues) {
			return fmt.Errorf("%w at %s, and no worker has task %s or has reported on it", errExpired, protocol.FormatTime(t.expires), t.id)
		}
	}
	return nil
}
