package reload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

// maxMissing is how many missing objects are looked for, and named.
const maxMissing = 5

type object struct{ kind, name string }

func objectsOf(topo *topology.Topology) []object {
	var all []object
	for _, q := range topo.Objects().Queues {
		all = append(all, object{"queue", q.Name})
	}
	for _, e := range topo.Objects().Exchanges {
		all = append(all, object{"exchange", e.Name})
	}
	return all
}

// checkApplied asks the broker, over AMQP alone, for the queues and exchanges
// that the topology in force does not have.
func (w *Watcher) checkApplied(ctx context.Context, topo *topology.Topology) error {
	known := map[object]bool{}
	for _, o := range objectsOf(w.Topology()) {
		known[o] = true
	}
	added := slices.DeleteFunc(objectsOf(topo), func(o object) bool { return known[o] })
	if len(added) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	missing, err := w.findMissing(ctx, added)
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell whether the topology is applied: %w", cmp.Or(ctx.Err(), err))
	case len(missing) == maxMissing:
		missing = append(missing, "perhaps more")
	case len(missing) == 0:
		return nil
	}
	return fmt.Errorf("%w: the broker lacks %s; it is loaded once 'amqproute apply' has run", ErrNotApplied, strings.Join(missing, ", "))
}

func (w *Watcher) findMissing(ctx context.Context, objects []object) (missing []string, err error) {
	conn, err := w.dialer.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer conn.AbortOn(ctx)()
	var channel *amqp.Channel
	for _, o := range objects {
		if channel == nil {
			if channel, err = conn.Channel(); err != nil {
				return nil, err
			}
		}
		if o.kind == "queue" {
			_, err = channel.QueueDeclarePassive(o.name, false, false, false, false, nil)
		} else {
			err = channel.ExchangeDeclarePassive(o.name, amqp.ExchangeFanout, false, false, false, false, nil)
		}
		switch {
		case err == nil:
			continue
		case broker.HasCode(err, amqp.NotFound):
			if missing = append(missing, fmt.Sprintf("%s %q", o.kind, o.name)); len(missing) == maxMissing {
				return missing, nil
			}
		case broker.HasCode(err, amqp.AccessRefused), broker.HasCode(err, amqp.ResourceLocked):
			// This user may not use it, so the program cannot depend on it.
		default:
			return nil, err
		}
		channel = nil // a refusal closes it
	}
	return missing, nil
}
