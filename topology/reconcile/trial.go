package reconcile

import (
	"context"
	"errors"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// commonArguments are those that every supported broker takes, and whose values
// were checked as the file was loaded.
var commonArguments = []string{
	arg.QueueType, arg.TTL, arg.Expires, arg.MaxLength, arg.MaxBytes, arg.MaxAge, arg.MaxPriority, arg.Overflow,
	arg.SingleActive, arg.DeliveryLimit, arg.DeadExchange, arg.DeadKey, arg.DeadStrategy,
}

// unusualSettings spells out what about a new object a broker might refuse. It is
// empty if there is nothing.
func unusualSettings(c *Change) string {
	if c.Kind == Exchange && !c.exchange.Type.Predictable() {
		return c.Type + spell(c.exchange.Arguments)
	} else if c.Kind != Queue || c.Generated {
		return ""
	}
	arguments := maps.Clone(c.queue.Arguments)
	for _, name := range commonArguments {
		delete(arguments, name)
	}
	if c.queue.Durable && len(arguments) == 0 {
		return ""
	}
	return c.Type + spell(c.queue.Durable) + spell(arguments)
}

// tryUnusual finds the refusals that no rule foresees. It declares one object
// with each set of unusual settings under another name, and deletes it again.
func (r *run) tryUnusual(ctx context.Context, changes []*Change) error {
	verdicts := map[string]string{"": ""}
	for _, c := range filter(changes, declares) {
		settings := unusualSettings(c)
		if _, tried := verdicts[settings]; !tried {
			var err error
			if verdicts[settings], err = r.try(ctx, c); err != nil {
				return err
			}
		}
		if verdicts[settings] != "" {
			c.unsupported("the broker refuses these settings, tried under another name: " + verdicts[settings])
		}
	}
	return nil
}

// try returns the broker's reason for refusing an object's settings, if it does.
// It has its own connection, since some refusals close that.
func (r *run) try(ctx context.Context, c *Change) (reason string, err error) {
	conn, err := r.dialer.Dial(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer conn.AbortOn(ctx)()
	ch, name := &channel{conn: conn}, scaffoldName(trial, c.Name)
	if c.Kind == Exchange {
		probe := *c.exchange
		probe.Name = name
		err = ch.tryExchange(&probe)
	} else {
		err = ch.tryQueue(&topology.QueueObject{Name: name, Type: c.queue.Type, Durable: c.queue.Durable, Arguments: c.queue.Arguments})
	}
	// A lack of permission or of room says nothing about the settings.
	if broker.HasCode(err, amqp.AccessRefused) || limitReached(err) {
		return "", nil
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Server {
		return refusal.Reason, nil
	}
	return "", err
}
