package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// prune removes what the options allow, and marks in d's plan what it had to
// keep. It returns the queues that it kept because they are in use.
func (r *run) prune(ctx context.Context, d *comparison) (busy []Change, err error) {
	if err := r.changeWeights(ctx, d); err != nil {
		return nil, err
	}
	if !r.opts.Prune {
		drift := &Plan{Changes: d.plan.Changes}
		return nil, r.removeBindings(ctx, d, drift.removals(Binding))
	}
	if busy, err = r.retireQueues(ctx, d); err != nil {
		return nil, err
	}
	if err := r.removeBindings(ctx, d, d.plan.removals(Binding)); err != nil {
		return nil, err
	}
	toExchanges := filter(d.live.bindings, func(b management.Binding) bool { return b.DestinationType == "exchange" })
	err = r.remove(ctx, d.plan.removals(Exchange), func(ch *channel, c *Change) error {
		return r.deleteExchange(ctx, ch, c.Name, toExchanges)
	})
	if err != nil {
		return nil, err
	}
	return busy, r.removePolicies(ctx, d)
}

func (r *run) remove(ctx context.Context, changes []*Change, remove func(*channel, *Change) error) error {
	return each(ctx, r.conn, changes, func(ch *channel, c *Change) error { return r.finish(*c, remove(ch, c)) })
}

func (r *run) removePolicies(ctx context.Context, d *comparison) error {
	return r.remove(ctx, d.plan.removals(Policy), func(_ *channel, c *Change) error {
		return r.api.DeletePolicy(ctx, r.vhost, c.Name)
	})
}

func (r *run) removeBindings(ctx context.Context, d *comparison, changes []*Change) error {
	listed := map[bindingID][]management.Binding{}
	for _, b := range d.live.bindings {
		id := identify(new(bindingObject(b)))
		listed[id] = append(listed[id], b)
	}
	return r.remove(ctx, changes, func(ch *channel, c *Change) error {
		return r.unbind(ctx, ch, listed[identify(c.binding)])
	})
}

// retireQueues deletes the queues that prove to be empty and unused. Counts lag,
// and a message that is on its way to a queue being deleted is confirmed and
// lost. So it unbinds, waits, and counts again; a queue that then turns out to be
// in use gets its bindings back.
//
// The bindings that dead letters come through go in a second round, when no
// queue is left that could need them.
func (r *run) retireQueues(ctx context.Context, d *comparison) ([]Change, error) {
	if err := r.closeRelays(ctx, d); err != nil {
		return nil, err
	}
	if err := r.awaitDraining(ctx, d.plan.removals(Queue)); err != nil {
		return nil, err
	}
	busy, err := r.keepQueuesInUse(ctx, d)
	if err != nil || len(d.plan.removals(Queue)) == 0 {
		return busy, err
	}
	ch := &channel{conn: r.conn}
	defer ch.close()
	if err := guardLevels(ch, d); err != nil {
		return nil, err
	}
	var unbound []management.Binding
	for i, round := range retirementRounds(d) {
		if round = boundTo(round, d.plan.removals(Queue)); i > 0 && len(round) == 0 {
			break
		}
		unbound = append(unbound, round...)
		late, err := r.isolate(ctx, ch, d, round)
		if err != nil {
			return nil, errors.Join(err, r.bindCopies(ch, d, unbound, nil))
		}
		busy = append(busy, late...)
		spared := filter(slices.Collect(d.plan.all), func(c *Change) bool { return c.Action == Keep && c.Kind == Queue })
		if err := r.bindCopies(ch, d, boundTo(unbound, spared), nil); err != nil {
			return nil, err
		}
	}
	return busy, r.remove(ctx, d.plan.removals(Queue), func(ch *channel, c *Change) error {
		err := r.deleteUnused(ctx, ch, c.queue)
		if errors.Is(err, ErrInUse) {
			err = errors.Join(err, r.bindCopies(ch, d, boundTo(unbound, []*Change{c}), nil))
		}
		return err
	})
}

// deleteUnused deletes a queue, unless it comes into use at the last moment. A
// classic queue sees to that itself. A quorum queue that turns out to have taken
// a message is declared again, and given the message back.
func (r *run) deleteUnused(ctx context.Context, ch *channel, q *topology.QueueObject) error {
	inUse := fmt.Errorf("%w: it came into use at the last moment", ErrInUse)
	switch now, err := ch.inspect(q.Name); {
	case broker.HasCode(err, amqp.NotFound):
		return nil
	case err != nil:
		return err
	case now.Messages+now.Consumers > 0:
		return inUse
	case q.Type == topology.Classic:
		if err := ch.deleteQueue(q); !broker.HasCode(err, amqp.PreconditionFailed) {
			return err
		}
		return inUse
	}
	s, err := postSentry(ch, q.Name, true)
	if err != nil {
		return err
	}
	late, err := s.deleteQueue(q)
	if len(late) == 0 {
		return err
	}
	if err := r.revive(ctx, ch, q, late); err != nil {
		return fmt.Errorf("up to %d messages came through the default exchange as it was deleted, and are lost: %w", len(late), err)
	}
	return inUse
}

func (r *run) revive(ctx context.Context, ch *channel, q *topology.QueueObject, messages []amqp.Delivery) error {
	if err := ch.declareLasting(ctx, new(q.ForBroker(versionOf(r.conn)))); err != nil {
		return err
	}
	box, err := outbox.Open(ctx, r.dialer, outbox.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = box.Close(ctx) }() // nothing is outstanding
	for i := range messages {
		e := envelope("", &messages[i])
		e.Key = q.Name
		if !wire.Trim(&e.Publishing, box.FrameLimit()) {
			wire.Spill(&e.Publishing, box.FrameLimit())
		}
		if err := box.Publish(ctx, *e); err != nil {
			return err
		}
	}
	return nil
}

// retirementRounds splits the vhost's bindings into those that publishers use,
// and those whose source is the dead-letter exchange of a queue to be removed.
func retirementRounds(d *comparison) (rounds [2][]management.Binding) {
	inner := map[string]bool{}
	for _, c := range d.plan.removals(Queue) {
		if exchange := d.policies.resolver.Queue(*c.queue).DeadLetterExchange; exchange.IsSet() {
			inner[exchange.Value] = true
		}
	}
	for _, b := range d.live.bindings {
		if b.Source != "" && inner[b.Source] {
			rounds[1] = append(rounds[1], b)
		} else if b.Source != "" {
			rounds[0] = append(rounds[0], b)
		}
	}
	return rounds
}

// boundTo returns the bindings that lead to any of the queues.
func boundTo(bindings []management.Binding, queues []*Change) []management.Binding {
	named := indexBy(queues, func(c **Change) string { return (*c).Name })
	return filter(bindings, func(b management.Binding) bool { return b.DestinationType == "queue" && named[b.Destination] != nil })
}

// isolate removes bindings, waits until the counts can be trusted, and spares
// the queues that are in use after all.
func (r *run) isolate(ctx context.Context, ch *channel, d *comparison, bindings []management.Binding) ([]Change, error) {
	if err := r.unbind(ctx, ch, bindings); err != nil {
		return nil, err
	}
	wait := routingPause
	for _, c := range d.plan.removals(Queue) {
		r.report(*c, StepUnbound)
		if c.queue.Type != topology.Classic {
			wait = countLag
		}
	}
	if !broker.Sleep(ctx, wait) {
		return nil, ctx.Err()
	}
	if err := r.checkAlarms(ctx); err != nil {
		return nil, fmt.Errorf("no queue was removed: %w", err)
	}
	return r.keepQueuesInUse(ctx, d)
}

// awaitDraining gives the retry and delay queues among those to be removed the
// time to empty by themselves, where their delay fits in the drain timeout.
func (r *run) awaitDraining(ctx context.Context, queues []*Change) error {
	start := time.Now()
	queues = filter(queues, func(c *Change) bool { return isWaitingQueue(c.queue) })
	for first := true; len(queues) > 0; first = false {
		counts, err := r.countNamed(ctx, names(queues))
		if err != nil {
			return err
		}
		queues = filter(queues, func(c *Change) bool {
			ttl, _ := c.queue.Arguments[arg.TTL].(int64)
			delay := time.Duration(ttl) * time.Millisecond
			return counts[c.Name].total() > 0 && delay <= r.opts.DrainTimeout && time.Since(start) < delay+countLag
		})
		for _, c := range queues {
			if first {
				r.report(*c, StepDraining)
			}
		}
		if len(queues) > 0 && !broker.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
	return nil
}
