package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/delayed"
	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// requeuePause keeps a requeued message from spinning between queue and handler.
const requeuePause = time.Second

// settle carries out an outcome.
func (l *lane) settle(d *delivery, m *Message, o Outcome) {
	for _, hook := range l.engine.config.Hooks {
		_ = l.guard(func() error { hook(l.engine.work, m, o); return nil })
	}
	if o.Action != Acked {
		d.fingerprint()
	}
	if o.Action == Retried || o.Action == Parked {
		if o.Reason != wire.ReasonExpired && o.Reason != wire.ReasonCrashed {
			d.history.Attempts++
		}
		d.history.Error, d.history.FailedAt = errorText(o.Err), time.Now()
	}
	d.history.Reason = o.Reason
	l.carry(d, m)

	switch o.Action {
	case Acked:
		d.session.finish(d, ack)
	case Requeued:
		d.due = time.Now().Add(requeuePause)
		l.hold(d)
	case Retried:
		l.logAbout(d).Warn("handler failed; retrying", "attempt", d.history.Attempts, "in", o.Delay, "error", o.Err)
		l.postpone(d, o.Delay)
	case Snoozed:
		l.postpone(d, o.Delay)
	case Parked:
		l.logAbout(d).Error("giving up on a message", "attempts", d.history.Attempts, "reason", o.Reason, "error", o.Err)
		d.parking, d.announced, d.setback = &o, false, 0
		l.park(d, m)
	}
}

// errorText goes through fmt, which survives an Error method that panics, as
// that of a nil pointer does.
func errorText(err error) string {
	return cmp.Or(fmt.Sprint(err), "an error with no text")
}

// carry applies the handler's SetHeader calls.
func (l *lane) carry(d *delivery, m *Message) {
	if len(m.carried) == 0 {
		return
	}
	changes, err := wire.Table(m.carried)
	changed := amqp.Publishing{Headers: amqp.Table{}}
	maps.Copy(changed.Headers, d.Headers)
	for name, value := range changes {
		if changed.Headers[name] = value; value == nil {
			delete(changed.Headers, name)
		}
	}
	if size, _ := wire.Measure("", "", &changed); size > wire.MaxHeaders {
		err = wire.ErrTooLarge
	}
	if err != nil {
		l.logAbout(d).Error("SetHeader was ignored", "error", err)
		return
	}
	d.Headers = changed.Headers
}

// copy returns the message with its history, addressed to an exchange under its own key.
func (d *delivery) copy(exchange string) outbox.Envelope {
	e := outbox.Envelope{Exchange: exchange, Key: d.history.Key, Publishing: wire.Copy(&d.Delivery)}
	d.history.Record(e.Headers)
	delete(e.Headers, wire.HeaderDue)
	if d.expires.IsZero() {
		delete(e.Headers, wire.HeaderExpires)
	}
	return e
}

// replace publishes a copy and acks the original once that is confirmed, without
// keeping the worker. If the copy fails, the original is held instead. then, if
// not nil, runs after either, and must not block.
func (l *lane) replace(d *delivery, e outbox.Envelope, then func()) {
	e.Settled = func(err error) {
		switch {
		case err == nil:
			d.session.finish(d, ack)
		case errors.Is(err, wire.ErrTooLarge) && d.parking != nil && d.plan.parksRejected():
			l.logAbout(d).Error("cannot copy a message; the broker parks it, without its error", "error", err)
			d.session.finish(d, reject)
		default:
			l.relay.noteFailure(e.Exchange, err)
			l.setBack(d, err)
		}
		if then != nil {
			then()
		}
	}
	if _, err := l.engine.box.Send(l.engine.waiting, e); err != nil {
		e.Settled(err)
	}
}

// setBack holds a message that could not be put where it belongs. It does not block.
func (l *lane) setBack(d *delivery, err error) {
	d.setback++
	wait := pause(d.setback)
	if d.parking == nil {
		wait = min(time.Until(d.due), d.plan.maxHold)
	}
	if l.keep(d, wait) {
		l.logAbout(d).Error("cannot move a message; holding it", "error", err)
	}
}

// keep puts a delivery aside for a while, and reports whether it did. At
// shutdown it hands it back instead.
func (l *lane) keep(d *delivery, wait time.Duration) bool {
	if !d.session.dead.Load() && l.pool.hold(d, wait) {
		return true
	}
	d.session.finish(d, requeue)
	return false
}

// postpone has a message wait: in a retry queue of that delay, or else in the
// delay ladder, or else here.
func (l *lane) postpone(d *delivery, delay time.Duration) {
	d.due = time.Now().Add(delay)
	if delay == 0 && !d.plan.stream() { // behind the others, or it would starve them
		l.renew(d)
		return
	}
	if name, ok := d.plan.queue.RetryQueue(delay); ok {
		l.replace(d, d.copy(l.relay.retryInlet(name)), nil)
		return
	}
	if topo := d.plan.topology; topo != nil && topo.MaxDelay > 0 && !d.plan.stream() {
		wait := min(delay, topo.MaxDelay)
		if way, err := topo.DelayedWayTo(wait, l.name); err == nil {
			if l.relay.takesRetries() {
				way.Headers[delayheader.DueQueue] = topology.RelayQueue(l.name)
			}
			e := d.copy("")
			delayed.Address(&e, topo, wait, way, func() {}) // by name, it reaches the same queue
			if delay > topo.MaxDelay {                      // it comes back early, and is sent off again
				e.Headers[wire.HeaderDue] = d.due.UnixMilli() + 1
			}
			l.replace(d, e, nil)
			return
		}
	}
	l.hold(d)
}

// hold has a message wait in this process until it is due. One that would stay
// unacked for too long goes round through the queue.
func (l *lane) hold(d *delivery) {
	left := d.plan.maxHold - time.Since(d.arrived)
	switch {
	case d.plan.stream():
		l.retryInPlace(d)
	case d.evicted && l.intake.Err() == nil:
		l.giveWay(d)
	case left > 0 || l.intake.Err() != nil:
		l.keep(d, min(time.Until(d.due), left))
	default:
		l.renew(d)
	}
}

// park sends a message to the dead queue. If that has failed for too long, the
// message goes round through its own queue and gets another attempt.
func (l *lane) park(d *delivery, m *Message) {
	if d.setback > 0 && time.Since(d.arrived) > d.plan.maxHold && !d.plan.stream() {
		d.parking, d.history.Reason, d.due = nil, "", time.Now().Add(pause(d.setback))
		l.renew(d)
		return
	}
	if before := d.plan.beforePark; before != nil && !d.announced {
		if err := l.guard(func() error { return before(l.engine.work, m, *d.parking) }); err != nil {
			l.setBack(d, err)
			return
		}
		d.announced = true
	}
	exchange, key, ok := d.plan.parking()
	if !ok {
		// It has expired, and the queue may have a dead-letter exchange that the
		// file does not show. Or it stays in its stream.
		d.session.finish(d, reject)
		return
	}
	e := d.copy(exchange)
	if key != "" {
		e.Key, e.Headers[wire.HeaderKey] = key, e.Key
		delete(e.Headers, "CC")
	}
	delete(e.Headers, wire.HeaderExpires)
	l.replace(d, l.fitToPark(d, e), nil)
}

// renew replaces a message with a copy at the back of its own queue, which
// restarts the broker's consumer timeout and its delivery count.
func (l *lane) renew(d *delivery) {
	exchange, release, err := l.detour.open(d.plan)
	if err != nil {
		l.setBack(d, err)
		return
	}
	e := d.copy(exchange)
	if time.Now().Before(d.due) {
		e.Headers[wire.HeaderDue] = d.due.UnixMilli() + 1
	}
	l.replace(d, l.fitToRenew(d, e), release)
}
