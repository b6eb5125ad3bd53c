package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// An exchange is replaced while a stand-in of the old type has a copy of its
// bindings in both directions. The stand-in carries what other exchanges route
// to it meanwhile, without duplicates, since a queue gets one copy however many
// paths lead there. It is also all that a later run needs to finish the work.
// What is published to the exchange itself cannot be diverted.

// migrateExchange replaces one exchange. It reads the vhost anew, since an
// earlier migration may have changed the bindings.
func (r *run) migrateExchange(ctx context.Context, c Change) error {
	d, err := r.compareAgain(ctx)
	if err != nil {
		return err
	}
	stand := scaffoldName(standIn, c.Name)
	ch := &channel{conn: r.conn}
	defer ch.close()

	if old := d.have.exchanges[c.Name]; old != nil && exchangeDifferences(old, c.exchange) != nil {
		if err := r.vacateExchange(ctx, ch, d, c, stand); err != nil {
			return err
		}
		r.report(c, StepDeleted)
	}
	if err := r.restoreExchange(ctx, ch, d, c, stand); err != nil {
		return fmt.Errorf("%w. %w: its bindings are safe on %s; apply with %s again to finish", err, ErrUnfinished, stand, FlagMigrate)
	}
	return nil
}

func (r *run) vacateExchange(ctx context.Context, ch *channel, d *comparison, c Change, stand string) error {
	probe := *c.exchange
	probe.Name = scaffoldName(trial, c.Name)
	if err := ch.tryExchange(&probe); err != nil {
		return fmt.Errorf("the broker refuses a trial of the new exchange: %w", explainLimit(err))
	}

	old := d.have.exchanges[c.Name]
	arguments := map[string]any{argHolds: c.Name}
	maps.Copy(arguments, old.Arguments)
	if d.have.exchanges[stand] == nil {
		err := ch.declareExchange(&topology.ExchangeObject{Name: stand, Type: old.Type, Durable: true, Internal: true, Arguments: arguments})
		if err != nil {
			return err
		}
	}
	if err := r.copyExchangeBindings(ctx, ch, d, c.Name, stand); err != nil {
		// The exchange is untouched. Only a stand-in from an earlier run can have more than it.
		if d.have.exchanges[stand] == nil {
			err = errors.Join(err, r.deleteBoundExchange(ctx, ch, stand))
		}
		return err
	}
	r.report(c, StepDiverted)
	if !broker.Sleep(ctx, routingPause) {
		return ctx.Err()
	}
	return r.deleteBoundExchange(ctx, ch, c.Name)
}

func (r *run) restoreExchange(ctx context.Context, ch *channel, d *comparison, c Change, stand string) error {
	if err := ch.declareExchange(c.exchange); err != nil {
		return err
	}
	r.report(c, StepDeclared)
	if err := r.copyExchangeBindings(ctx, ch, d, stand, c.Name); err != nil {
		return err
	}
	// Under the new type the old keys may match nothing, so the new ones must be
	// there before the stand-in goes.
	wanted := filter(d.plan.Changes, func(b Change) bool {
		return b.Action == Create && b.Kind == Binding && b.binding.Source == c.Name
	})
	for _, b := range wanted {
		if err := r.finish(b, ch.bind(b.binding)); err != nil && !broker.HasCode(err, amqp.NotFound) {
			return err
		}
	}
	r.report(c, StepRestored)
	if !broker.Sleep(ctx, routingPause) {
		return ctx.Err()
	}
	return r.deleteBoundExchange(ctx, ch, stand)
}

// copyExchangeBindings copies the ways out of an exchange, and then the ways in.
func (r *run) copyExchangeBindings(ctx context.Context, ch *channel, d *comparison, from, to string) error {
	all, err := r.api.Bindings(ctx, r.vhost)
	if err != nil {
		return err
	}
	out := filter(all, func(b management.Binding) bool { return b.Source == from })
	in := filter(all, func(b management.Binding) bool { return b.DestinationType == "exchange" && b.Destination == from })
	return r.bindCopies(ch, d, append(out, in...), &renaming{Exchange, from, to})
}

// checkPaused listens to the exchanges that are to be replaced, and returns an
// error if anything is published to one. Its queue has only bindings that other
// queues have too, so it changes no message's fate.
func (r *run) checkPaused(ctx context.Context, d *comparison) error {
	replaced, heard := map[string]bool{}, map[string]bool{}
	for _, c := range d.plan.Migrations() {
		if c.Kind != Exchange || c.Differences == nil {
			continue
		}
		replaced[c.Name] = true
		// A plugin's exchange may choose one destination, and the listener would take its messages.
		for e := d.have.exchanges[c.Name]; e != nil && e.Type.Predictable() && !heard[e.Name]; {
			heard[e.Name] = true
			e = d.have.exchanges[d.policies.resolver.Exchange(*e).Alternate.Value]
		}
	}
	if len(replaced) == 0 {
		return nil
	}
	ch := &channel{conn: r.conn}
	defer ch.close()
	probe := &topology.QueueObject{Name: scaffoldName(trial, "listener")}
	defer func() { _ = ch.deleteQueue(probe) }() // or it goes with the connection
	deliveries, err := listen(ch, probe.Name, filter(d.live.Objects.Bindings, func(b topology.BindingObject) bool { return heard[b.Source] }))
	if err != nil {
		return err
	}
	for deadline := time.After(watchTime); ; {
		select {
		case message, ok := <-deliveries:
			if !ok {
				return errors.Join(ctx.Err(), amqp.ErrClosed)
			}
			if replaced[message.Exchange] {
				return fmt.Errorf("%w: messages are being published to exchange %s, and those would be lost while it is replaced. "+
					"Pause its publishers and apply again. %s", ErrRefused, message.Exchange, byHand)
			}
		case <-deadline:
			return nil
		}
	}
}

// listen consumes from a new exclusive queue that matches what the bindings match.
func listen(ch *channel, queue string, bindings []topology.BindingObject) (deliveries <-chan amqp.Delivery, err error) {
	err = ch.call(func(ch *amqp.Channel) error {
		arguments := amqp.Table{arg.QueueType: string(topology.Classic), arg.MaxLength: int64(1000), arg.Overflow: arg.DropHead}
		if _, err := ch.QueueDeclare(queue, false, false, true, false, arguments); err != nil {
			return err
		}
		deliveries, err = ch.Consume(queue, "", true, false, false, false, nil)
		return err
	})
	for i := 0; err == nil && i < len(bindings); i++ {
		b := bindings[i]
		b.Destination, b.ToExchange = queue, false
		err = ch.bind(&b)
	}
	return deliveries, err
}
