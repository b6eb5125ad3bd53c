package reconcile

import (
	"time"

	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// fitToReturn makes a message that leaves the holding queue fit the broker's frame.
//
// A dead letter is spilled, which keeps the broker's record of why it died. Any other
// message loses that record, and is then as large as when it was published. If that
// was by a protocol without the limit, it cannot be published as it was. It is
// parked then, since other clients would not understand it spilled.
func (m *migration) fitToReturn(e *outbox.Envelope) *outbox.Envelope {
	limit := m.box.FrameLimit()
	if wire.Fits(&e.Publishing, limit) {
		return e
	}
	origin, _ := e.Headers[wire.HeaderExchange].(string)
	if m.change.queue.Role != topology.RoleDead && !wire.Trim(&e.Publishing, limit) {
		e.Headers[wire.HeaderExchange] = origin
		if dead := m.d.want.queues[m.name+".dead"]; dead != nil && dead.Role == topology.RoleDead {
			e.Exchange, e.Expiration = topology.Inlet(dead.Name), ""
			wire.History{
				Queue: m.name, Reason: wire.ReasonUndeliverable, FailedAt: time.Now(),
				Error: "its headers are too large for a migration to put it back in its queue",
			}.Record(e.Headers)
		}
	}
	wire.Spill(&e.Publishing, limit)
	return e
}
