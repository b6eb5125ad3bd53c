package reconcile

import (
	"context"
	"fmt"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

// unverified is what AMQP alone cannot show.
var unverified = []string{
	"not verified: arguments of existing queues and exchanges that the broker does not compare, such as custom ones",
	"not verified: whether a policy drops messages from the retry and dead queues",
	"not verified: bindings and objects that are not in the file, and unfinished migrations",
	"not verified: which bindings between existing objects were missing; all were declared",
}

// applyBlind applies without the management API. It learns what it can from a
// passive declare of each object, and from a redeclare of those that exist.
func (r *run) applyBlind(ctx context.Context) (*Plan, error) {
	if r.opts.Migrate || r.opts.allows(FlagPruneBindings) {
		return nil, refusal([]string{"migrating and pruning need the management API"})
	}
	if policies := r.topo.Objects().Policies; len(policies) > 0 {
		return nil, refusal([]string{fmt.Sprintf("policy %s needs the management API", policies[0].Name)})
	}
	if err := r.awaitBroker(ctx); err != nil {
		return nil, err
	}
	if err := r.takeTurn(ctx, false); err != nil {
		return nil, err
	}
	everything := Diff(r.topo, &Live{VHost: r.vhost, Missing: true, BrokerVersion: versionOf(r.conn)}).Changes
	everything = slices.DeleteFunc(everything, r.ownerHasDueQueue)
	absent, err := r.survey(ctx, filter(everything, func(c Change) bool { return c.Kind == Exchange || c.Kind == Queue }))
	if err != nil {
		return nil, err
	}
	isNew := func(c Change) bool {
		if b := c.binding; b != nil {
			return absent[destinationOf(b)] || absent[objectID{Exchange, b.Source}]
		}
		return absent[objectID{c.Kind, c.Name}]
	}
	added := &Plan{Changes: filter(everything, isNew)}
	if err := r.checkSupportByAMQP(ctx, added); err != nil {
		return nil, err
	}
	if err := r.create(ctx, added.Changes); err != nil {
		return nil, err
	}
	perhaps := filter(everything, func(c Change) bool { return c.Kind == Binding && !isNew(c) })
	warnings := slices.Clone(unverified)
	for _, e := range r.topo.Objects().Exchanges {
		if isHashing(e.Type) && !absent[objectID{Exchange, e.Name}] {
			warnings = append(warnings, fmt.Sprintf("not verified: where exchange %s sends keys; a new binding moves some, and a changed weight has no effect", e.Name))
		}
	}
	return &Plan{Warnings: warnings}, each(ctx, r.conn, perhaps, func(ch *channel, c Change) error {
		if err := ch.bind(c.binding); err != nil {
			return r.finish(c, err)
		}
		return nil
	})
}

// ownerHasDueQueue is [comparison.ownerHasBound] for a run that cannot see bindings.
func (r *run) ownerHasDueQueue(c Change) bool {
	if c.binding == nil {
		return false
	}
	name, byName := c.binding.DelayedByName()
	if q, listed := r.topo.Queue(name); !byName || !listed || !q.External {
		return false
	}
	ch := &channel{conn: r.conn}
	defer ch.close()
	_, err := ch.inspect(topology.BufferQueue(name))
	return err == nil
}

// checkSupportByAMQP refuses what the broker's version or a trial rules out.
func (r *run) checkSupportByAMQP(ctx context.Context, added *Plan) error {
	can := abilities{
		version: versionOf(r.conn),
		permits: map[string]bool{featureTransient: true, featureMasterLocator: true}, // the trial tells
	}
	changes := slices.Collect(added.all)
	for _, c := range filter(changes, declares) {
		can.judge(r.topo, c)
	}
	if err := r.tryUnusual(ctx, changes); err != nil {
		return err
	}
	return refusal(added.Unsupported())
}

// survey returns the objects that are absent, or refuses. It changes nothing.
func (r *run) survey(ctx context.Context, objects []Change) (map[objectID]bool, error) {
	var mu sync.Mutex
	var reasons []string
	absent := map[objectID]bool{}
	err := each(ctx, r.conn, objects, func(ch *channel, c Change) error {
		err := ch.exists(c)
		if err == nil && c.Action == Create {
			err = r.declare(ctx, ch, c)
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case broker.HasCode(err, amqp.NotFound) && c.Action == Create:
			absent[objectID{c.Kind, c.Name}] = true
		case broker.HasCode(err, amqp.NotFound):
			reasons = append(reasons, c.Object()+": "+c.Refusal)
		case declaredOtherwise(err):
			reasons = append(reasons, fmt.Sprintf("%s has other settings, and migrating needs the management API: %v", c.Object(), err))
		case err != nil:
			return fmt.Errorf("check %s: %w", c.Object(), err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return absent, refusal(reasons)
}

// exists returns the broker's refusal if a queue or an exchange is not there.
func (c *channel) exists(object Change) error {
	if object.Kind == Queue {
		_, err := c.inspect(object.Name)
		return err
	}
	return c.call(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(object.Name, object.Type, false, false, false, false, nil)
	})
}
