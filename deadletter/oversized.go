package deadletter

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/wire"
)

// refsNamed is how many oversized messages an error names.
const refsNamed = 5

// oversized are the messages that a replay has left parked, because the broker
// would not take their headers. Those came by a protocol without that limit.
type oversized struct {
	count, limit int
	refs         []string // of the first few
}

// skipOversized wraps a step that publishes copies, so that a message which is too
// large for that stays parked, and holds up neither the others nor a limit.
func (s *session) skipOversized(limit int, step func(*amqp.Delivery) move.Step) func(*amqp.Delivery) move.Step {
	return func(d *amqp.Delivery) move.Step {
		next := step(d)
		if next.To == nil || wire.Trim(&next.To.Publishing, limit) {
			return next
		}
		o := &s.oversized
		if o.count, o.limit = o.count+1, limit; len(o.refs) < refsNamed {
			o.refs = append(o.refs, newMessage(d, s.queue).Ref())
		}
		return move.Step{Uncounted: true}
	}
}

func (o *oversized) err() error {
	if o.count == 0 {
		return nil
	}
	return fmt.Errorf("%w: the headers of %d (ref %s) are larger than the broker's frame_max of %d bytes; "+
		"save those with `amqproute dead list --json` and purge them, or raise frame_max",
		ErrUndeliverable, o.count, strings.Join(o.refs, ", "), o.limit)
}
