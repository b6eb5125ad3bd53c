package reconcile

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// A migration's scaffolding is all the state that it has. The names follow from
// that of the migrating object, so that any later run finds them.
const (
	scaffoldPrefix = "amqproute.migrate."

	holding   = "holding"  // the queue that stands in for a queue, and the fanout that leads to it
	returning = "return"   // the fanout that leads back to the queue
	standIn   = "exchange" // the exchange that stands in for an exchange
	relay     = "relay"    // the exchange that leads to a destination while its weight changes
	trial     = "trial"    // declared for a moment, to see if the broker takes the new settings

	// argHolds marks a stand-in with the name of the object that it stands in for.
	argHolds = "x-amqproute-holds"
)

func scaffoldName(role, name string) string {
	prefix := scaffoldPrefix + role + "."
	if len(prefix+name) > wire.MaxName {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(name)))
	}
	return prefix + name
}

func isScaffold(name string) bool { return strings.HasPrefix(name, scaffoldPrefix) }

// heldBy returns the object for which the named one stands in, if it does.
func heldBy(name string, arguments map[string]any) (held string, ok bool) {
	held, ok = arguments[argHolds].(string)
	return held, ok && isScaffold(name)
}

// unfinished reports whether an earlier run left the object's stand-in behind.
func (d *comparison) unfinished(c Change) bool {
	if c.Kind == Queue {
		return d.have.queues[scaffoldName(holding, c.Name)] != nil
	}
	return d.have.exchanges[scaffoldName(standIn, c.Name)] != nil
}

// standsFor returns a binding as it is without stand-ins.
func (d *comparison) standsFor(b topology.BindingObject) *topology.BindingObject {
	exchange := func(name string) string {
		if e := d.have.exchanges[name]; e != nil {
			if held, ok := heldBy(name, e.Arguments); ok {
				return held
			}
		}
		return name
	}
	b.Source = exchange(b.Source)
	if b.ToExchange {
		b.Destination = exchange(b.Destination)
	} else if q := d.have.queues[b.Destination]; q != nil {
		if held, ok := heldBy(q.Name, q.Arguments); ok {
			b.Destination = held
		}
	}
	return &b
}

// A renaming puts one object in the place of another in a binding.
type renaming struct {
	kind     Kind
	from, to string
}

func (n *renaming) apply(b topology.BindingObject) topology.BindingObject {
	if n == nil {
		return b
	}
	if n.kind == Exchange && b.Source == n.from {
		b.Source = n.to
	}
	if destinationOf(&b) == (objectID{n.kind, n.from}) {
		b.Destination = n.to
	}
	return b
}

// bindCopies binds what the API listed, with the renaming, which may be nil. The
// arguments come from the topology where it has the binding, since the API does
// not show every value as it is.
func (r *run) bindCopies(ch *channel, d *comparison, bindings []management.Binding, rename *renaming) error {
	for _, listed := range bindings {
		original := bindingObject(listed)
		b := rename.apply(original)
		for _, id := range []bindingID{identify(&original), identify(&b)} {
			if wanted := d.want.bindings[id]; wanted != nil {
				b.Arguments = wanted.Arguments
			}
		}
		if err := ch.bind(&b); err != nil {
			return fmt.Errorf("create %s: %w", bindingChange(Create, &b).Object(), err)
		}
	}
	return nil
}

// unbind removes what the API listed. An AMQP unbind misses a binding whose
// integers have another width, and says nothing, so one with arguments goes
// through the API.
func (r *run) unbind(ctx context.Context, ch *channel, bindings []management.Binding) error {
	for _, listed := range bindings {
		var err error
		if b := bindingObject(listed); len(b.Arguments) > 0 {
			err = r.api.DeleteBinding(ctx, r.vhost, listed)
		} else {
			err = ch.call(func(ch *amqp.Channel) error {
				if b.ToExchange {
					return ch.ExchangeUnbind(b.Destination, b.Key, b.Source, false, nil)
				}
				return ch.QueueUnbind(b.Destination, b.Key, b.Source, nil)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteBoundExchange is deleteExchange with the bindings as they are now.
func (r *run) deleteBoundExchange(ctx context.Context, ch *channel, name string) error {
	bindings, err := r.api.Bindings(ctx, r.vhost)
	if err != nil {
		return err
	}
	return r.deleteExchange(ctx, ch, name, bindings)
}

// deleteExchange deletes an exchange after removing those of the bindings that
// lead to it. RabbitMQ 4.3.0 to 4.3.5 do not clean up after them, so that a hash
// exchange would go on sending keys to the deleted one.
func (r *run) deleteExchange(ctx context.Context, ch *channel, name string, bindings []management.Binding) error {
	incoming := filter(bindings, func(b management.Binding) bool { return b.DestinationType == "exchange" && b.Destination == name })
	for _, b := range incoming {
		// A user may be allowed to delete the exchange, and not to read from the binding's source.
		if err := r.unbind(ctx, ch, []management.Binding{b}); err != nil && !broker.HasCode(err, amqp.AccessRefused) && !errors.Is(err, ErrDenied) {
			return err
		}
	}
	if len(incoming) > 0 && !broker.Sleep(ctx, routingPause) {
		return ctx.Err()
	}
	return ch.deleteExchange(name)
}
