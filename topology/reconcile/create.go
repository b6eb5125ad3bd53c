package reconcile

import (
	"context"
	"slices"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// additions returns the changes that can be made at once. A binding of an object
// that is to be migrated waits until that is done.
func additions(plan *Plan) []Change {
	migrating := indexBy(plan.Migrations(), func(c *Change) objectID { return objectID{c.Kind, c.Name} })
	return filter(plan.Changes, func(c Change) bool {
		if b := c.binding; b != nil && (migrating[destinationOf(b)] != nil || migrating[objectID{Exchange, b.Source}] != nil) {
			return false
		}
		return c.Kind != VHost && c.Needs == "" && (c.Action == Create || c.Action == Update)
	})
}

// stages order the work so that no message reaches a queue before the queue's
// policy and its way to the dead queue are there, and the queue is on disk.
// Exchanges come first, since they alone can be taken back without risk. Due
// queues come late, since a publisher that finds one takes the rest for granted.
var stages = []func(Change) bool{
	func(c Change) bool { return c.Kind == Exchange },
	func(c Change) bool { return c.Kind == Policy },
	func(c Change) bool { return c.Kind == Queue && !isDueQueue(c) },
	func(c Change) bool { return c.Kind == Binding && c.Generated && !isDueQueue(c) },
	func(c Change) bool { return c.Kind == Queue && isDueQueue(c) },
	func(c Change) bool { return c.Kind == Binding && (!c.Generated || isDueQueue(c)) },
}

// isDueQueue reports whether a change is to a due queue or to its binding.
func isDueQueue(c Change) bool { return c.Generated && topology.IsDueQueue(c.Name) }

// create declares the changes' objects, each stage concurrently.
func (r *run) create(ctx context.Context, changes []Change) error {
	for _, inStage := range stages {
		stage := filter(changes, inStage)
		err := each(ctx, r.conn, stage, func(ch *channel, c Change) error { return r.finish(c, r.declare(ctx, ch, c)) })
		if err == nil && slices.ContainsFunc(stage, func(c Change) bool { return c.Kind == Queue && c.queue.Type == topology.Quorum }) {
			err = r.flushIndex(ctx)
		}
		if limitReached(err) && stage[0].Kind == Exchange {
			return r.withdrawExchanges(ctx, stage, err)
		} else if err != nil {
			return explainLimit(err)
		}
	}
	return nil
}

func (r *run) declare(ctx context.Context, ch *channel, c Change) error {
	switch c.Kind {
	case Exchange:
		return ch.declareExchange(c.exchange)
	case Queue:
		return ch.declareQueue(c.queue)
	case Binding:
		return ch.bind(c.binding)
	}
	return r.api.PutPolicy(ctx, r.vhost, apiPolicy(c.policy))
}

func apiPolicy(p *topology.PolicyObject) management.Policy {
	return management.Policy{Name: p.Name, Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: p.Definition}
}
