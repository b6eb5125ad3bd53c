package consumer

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const (
	// relayInterval is how often the relay queue is looked at.
	relayInterval = 100 * time.Millisecond
	// relayRecheck is how often a consumer asks again for a relay queue that it expects and cannot use.
	relayRecheck = 30 * time.Second
)

// relay moves due retries into a queue that can be full, as soon as that has
// room. topology/relay.go says why the broker is not left to do it. The relay
// looks at its queue in place of subscribing, so that an unused one can be pruned.
type relay struct {
	lane *lane
	// usable is set while the broker has the relay queue and this user may read it.
	usable atomic.Bool
	// refusedAt is when the queue was last too full for a due retry, and closedAt
	// when a relayed retry queue was last found unbound, as it is while it is pruned.
	refusedAt, closedAt moment

	checked   *plan // the plan for which usable was last worked out
	checkedAt time.Time
	channel   *amqp.Channel
}

// moment is a time that is safe for concurrent use.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) mark() { m.at.Store(new(time.Now())) }

func (m *moment) within(d time.Duration) bool {
	at := m.at.Load()
	return at != nil && time.Since(*at) < d
}

// refused reports whether the queue has just been too full for a due retry. One look
// that finds nothing to move does not end that: another consumer may hold the messages.
func (r *relay) refused() bool { return r.refusedAt.within(2 * time.Second) }

// takesRetries reports whether new retries are to end in the relay queue.
func (r *relay) takesRetries() bool { return r.usable.Load() && !r.closedAt.within(relayRecheck) }

// noteFailure learns from a copy that could not be published to an exchange.
func (r *relay) noteFailure(exchange string, err error) {
	if errors.Is(err, outbox.ErrUnroutable) && strings.HasSuffix(exchange, topology.Inlet(topology.Relayed(""))) {
		r.closedAt.mark()
	}
}

// run returns when the lane stops.
func (r *relay) run() {
	for broker.Sleep(r.lane.intake, relayInterval) {
		if r.check(); r.usable.Load() {
			r.moveDue()
		}
	}
	if r.channel != nil {
		_ = r.channel.Close()
	}
}

// check finds out whether the relay queue can be used. Only the broker knows: a
// policy that is not in the file may be what limits the queue.
func (r *relay) check() {
	l, p := r.lane, r.lane.plan.Load()
	fresh := r.checked == nil || r.checked.topology != p.topology
	if !fresh && (r.usable.Load() || !p.queue.CanBeFull() || time.Since(r.checkedAt) < relayRecheck) {
		return
	}
	if p.topology == nil || !p.topology.MayRelay(p.queue) {
		r.checked = p // but a relay queue that is in use is still emptied
		return
	}
	name := topology.RelayQueue(l.name)
	err := l.engine.call(l.intake, func(channel *amqp.Channel) error {
		if _, err := move.Inspect(channel, name); err != nil {
			return err
		}
		_, _, err := channel.Get(name, false) // closing the channel gives a message back
		return err
	})
	denied, missing := broker.HasCode(err, amqp.AccessRefused), broker.HasCode(err, amqp.NotFound)
	if err != nil && !denied && !missing {
		return
	}
	r.checked, r.checkedAt = p, time.Now()
	r.usable.Store(err == nil)
	if fresh && (denied || missing) && p.queue.CanBeFull() {
		l.log.Warn("a retry that finds the queue full will be up to three minutes late; "+
			"run `amqproute apply`, and give this user the read permission for the relay queue", "relay", name, "error", err)
	}
}

// moveDue moves what waits in the relay queue, until the queue refuses a message.
func (r *relay) moveDue() {
	l, name := r.lane, topology.RelayQueue(r.lane.name)
	conn, err := l.engine.connection(l.intake)
	if err == nil && (r.channel == nil || r.channel.IsClosed()) {
		r.channel, err = conn.Channel()
	}
	if err != nil {
		return
	}
	queue, err := move.Inspect(r.channel, name)
	job := move.Job{Queue: name, Unordered: true, Visit: func(d *amqp.Delivery) move.Step {
		return move.Step{To: &outbox.Envelope{Exchange: topology.Inlet(l.name), Key: d.RoutingKey, Publishing: wire.Copy(d)}}
	}}
	if err == nil && queue.Messages > 0 && r.refused() { // one message is enough to learn that it is still full
		trial := job
		trial.Limit = 1
		_, err = move.Drain(l.intake, conn, l.engine.box, trial)
	}
	if err == nil && queue.Messages > 0 {
		_, err = move.Drain(l.intake, conn, l.engine.box, job)
	}
	if broker.HasCode(err, amqp.NotFound) || broker.HasCode(err, amqp.AccessRefused) {
		r.usable.Store(false)
		r.checked = nil
	}
	if errors.Is(err, outbox.ErrRejected) {
		if !r.refused() {
			l.log.Warn("retries are due, and wait for room in the queue", "relay", name)
		}
		r.refusedAt.mark()
	}
}

func (r *relay) health() error {
	if !r.refused() {
		return nil
	}
	return fmt.Errorf("queue %q refuses messages, so its due retries wait in %q until it has room", r.lane.name, topology.RelayQueue(r.lane.name))
}

// retryInlet returns the exchange that leads into a retry queue, or into its twin that ends in the relay queue.
func (r *relay) retryInlet(retryQueue string) string {
	if r.takesRetries() {
		retryQueue = topology.Relayed(retryQueue)
	}
	return topology.Inlet(retryQueue)
}
