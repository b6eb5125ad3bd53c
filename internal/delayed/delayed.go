// Package delayed addresses a message to the delay ladder, for publishers and consumers.
package delayed

import (
	"fmt"
	"maps"
	"time"

	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/topology"
)

// Address sends a message, whose headers must not be nil, on a way that takes d.
//
// If the broker turns out to lack the way's due queue, the file has not been
// applied in its present form. The message then goes by name to the file's own
// queues, and unapplied is called on the outbox's goroutine.
func Address(e *outbox.Envelope, topo *topology.Topology, d time.Duration, way topology.DelayedWay, unapplied func()) {
	maps.Copy(e.Headers, way.Headers)
	e.Exchange = way.Entry
	e.Onward = &outbox.Onward{Queue: way.DueQueue, Reroute: func(e *outbox.Envelope) error {
		_, byName, err := topo.Delay(d, way.Queues)
		if err != nil || len(way.Queues) == 0 {
			return fmt.Errorf("%w (key %q): the broker lacks queue %q; run `amqproute apply`", outbox.ErrUnroutable, e.Key, way.DueQueue)
		}
		unapplied()
		// The other headers stay, so that a replay finds its exchange if those queues are gone.
		delete(e.Headers, delayheader.Sorted)
		maps.Copy(e.Headers, byName)
		return nil
	}}
}
