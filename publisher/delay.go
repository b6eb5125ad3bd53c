package publisher

import (
	"errors"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/delayed"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// delay sends a message down the delay ladder, at whose end its exchange routes
// it. size is that of its headers and properties.
func (p *Publisher) delay(topo *topology.Topology, e *outbox.Envelope, d time.Duration, size int) error {
	if topo == nil {
		return fmt.Errorf("%w: a delay needs a topology with `delayed_delivery`", ErrInvalid)
	}
	way, err := topo.DelayedWay(d, e.Exchange, e.Key, e.Headers)
	if errors.Is(err, topology.ErrNoQueueBound) {
		return fmt.Errorf("%w (exchange %q, key %q): %w", ErrUnroutable, e.Exchange, e.Key, err)
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// Each wait adds an entry to x-death, and each entry repeats the CC list.
	if cc, ok := e.Headers["CC"]; ok {
		each, _ := wire.Measure("", "", &amqp.Publishing{Headers: amqp.Table{"CC": cc}})
		if size += way.Waits * each; size > wire.MaxHeaders {
			return fmt.Errorf("%w: the broker copies the CC list %d times during this delay, which brings the headers to about %d bytes, and the limit is %d; shorten the list",
				ErrTooLarge, way.Waits, size, wire.MaxHeaders)
		}
	}
	exchange, headers := e.Exchange, amqp.Table{wire.HeaderExchange: e.Exchange}
	maps.Copy(headers, e.Headers)
	e.Headers = headers
	delayed.Address(e, topo, d, way, p.warnUnapplied)
	e.Onward.Exchange = exchange
	return nil
}
