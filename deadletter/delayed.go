package deadletter

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// replayDelayed offers delayed messages to their destinations again. One whose
// destination is still gone stays parked, and does not stop the others.
func (s *session) replayDelayed(ctx context.Context, box *outbox.Box, filter Filter) (int, error) {
	before, err := s.depth(ctx)
	if err != nil {
		return 0, err
	}
	var refused int
	var failure error
	counts, err := s.drain(ctx, box, filter, func(d *amqp.Delivery) move.Step {
		e := freshCopy(d, topology.DelayExit, wire.InspectDelayed(d))
		exchange, forExchange := d.Headers[delayheader.Exchange].(string)
		if !forExchange {
			for _, queue := range wire.DelayedFor(d) {
				e.Headers[topology.DestinationHeader(queue)] = true
			}
			return move.Step{To: e}
		}
		e.Exchange = exchange
		err := box.Publish(ctx, *e)
		if errors.Is(err, outbox.ErrUnroutable) {
			refused++
			return move.Step{}
		}
		failure = err
		return move.Step{Discard: err == nil, Last: err != nil}
	})
	removed := counts.Moved + counts.Discarded
	if errors.Is(failure, outbox.ErrRejected) {
		failure = fmt.Errorf("%w: %w", ErrUndeliverable, failure)
	}
	if err = errors.Join(failure, err); err != nil {
		return removed, err
	}
	// A message for a queue that is gone is parked again by the time it is confirmed.
	after, err := s.depth(ctx)
	back := max(min(after-(before-removed), counts.Moved), 0)
	if err == nil && refused+back > 0 {
		return removed - back, fmt.Errorf("%w: the queues of %d are still missing or unbound; apply a topology that has them", ErrUndeliverable, refused+back)
	}
	return removed, err
}
