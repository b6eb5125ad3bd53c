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

// A result never comes if the task's workers keep results elsewhere. A caller
// gives up only on the word of every consumer of the task's queue, twice.
//
// A task's expiry is no reason to: one that started in time may still be with a
// worker that no longer answers, and its result may be on its way.

const (
	// firstInquiry is how long a caller waits before it asks. The pauses then double up to lastInquiry.
	firstInquiry, lastInquiry = 5 * time.Second, 30 * time.Second
	// secondOpinion lets the outcome of a task that has just finished arrive.
	secondOpinion = time.Second
	// censusLasts is how long the workers' word will do for a first opinion.
	censusLasts = time.Minute
)

// wanted is a task whose result is awaited.
type wanted struct {
	id, name             string
	queue, exchange, key string // as the call gave them
}

// wantedOf lists a workflow's ends. Steps before them are left out, since one of those may run without a word.
func wantedOf(ends []*protocol.Signature) []wanted {
	all := make([]wanted, len(ends))
	for i, s := range ends {
		o := &s.Options
		all[i] = wanted{o.TaskID, s.Task, o.Queue, o.Exchange, o.RoutingKey}
	}
	return all
}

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
		if !broker.Sleep(ctx, pause) {
			return nil
		}
		first := r.hopeless(ctx, censusLasts)
		if first == nil || !broker.Sleep(ctx, secondOpinion) {
			continue
		}
		if second := r.hopeless(ctx, secondOpinion); second != nil && second.Error() == first.Error() {
			return second
		}
	}
}

// hopeless returns why some task's result will not come, by a census that is at most age old.
func (r *Result[Out]) hopeless(ctx context.Context, age time.Duration) error {
	since, topo := time.Now().Add(-age), r.client.topology.Load()
	states, err := r.states(ctx)
	if err != nil {
		return nil //nolint:nilerr // an outage proves nothing
	}
	for i := range r.wanted {
		t := &r.wanted[i]
		if queues := t.queues(topo); len(queues) == 1 && !states[t.id].Done() {
			if backend := r.client.foreignBackend(ctx, queues[0], since); backend != "" {
				return fmt.Errorf("%w where this client looks: the result backend of the workers on queue %q is %q, and task %s runs all the same",
					ErrNoResult, queues[0], backend, t.id)
			}
		}
	}
	return nil
}
