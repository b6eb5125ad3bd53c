package consumer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/jsonview"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// process is a worker's turn with a delivery.
func (l *lane) process(d *delivery) {
	l.open(d)
	if l.overruns.used.Load() && d.parking == nil && !d.session.dead.Load() && l.inherit(d) {
		return
	}
	if !l.admit(d) {
		l.pool.refund()
		return
	}
	if d.Redelivered {
		l.redelivered.Add(1)
		defer l.redelivered.Add(-1)
	}
	pass, err := l.ledger.enter(d)
	switch {
	case errors.Is(err, errCrashes):
		l.refuse(d, wire.ReasonCrashed, err)
		pass.leave()
	case err != nil:
		l.pool.refund()
		d.session.finish(d, requeue)
	default:
		l.attempt(d, pass)
	}
}

// open reads what a delivery's headers say, and gives it the current plan.
func (l *lane) open(d *delivery) {
	d.plan = l.plan.Load()
	if d.touched {
		return
	}
	d.touched, d.history = true, wire.Recall(&d.Delivery, l.name)
	if due, expires := headerTime(d, wire.HeaderDue), headerTime(d, wire.HeaderExpires); (!due.IsZero() || !expires.IsZero()) && !l.deadLettered(d) {
		d.due, d.expires = due, expires
	}
}

// logAbout returns a logger whose lines name an opened delivery.
func (l *lane) logAbout(d *delivery) *slog.Logger {
	who := wire.Identify(&d.Delivery)
	if who.Task == "" {
		return l.log.With("key", d.history.Key, "id", who.ID)
	}
	return l.log.With("key", d.history.Key, "task", who.Task, "id", who.ID)
}

// fingerprint stands for one attempt on one message, in any process. Only
// messages that are alike in every way share one.
type fingerprint [sha256.Size]byte

// fingerprint is that of the message as the broker has it. So it must be taken
// before an outcome changes the delivery.
func (d *delivery) fingerprint() fingerprint {
	if d.sum != nil {
		return *d.sum
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d %d %d %v\n", []string{d.MessageId, d.CorrelationId, d.history.Key, d.Type, d.ReplyTo},
		d.history.Attempts, d.offset, d.Timestamp.Unix(), jsonview.Headers(wire.PublishersHeaders(&d.Delivery)))
	hash.Write(d.Body)
	d.sum = (*fingerprint)(hash.Sum(nil))
	return *d.sum
}

// admit reports whether a handler is to run now. If not, it has dealt with the delivery.
func (l *lane) admit(d *delivery) bool {
	if d.session.dead.Load() {
		return false
	}
	if d.Redelivered { // the queue's delivery limit may come from a policy
		d.plan.askBroker(l.intake)
	}
	switch {
	case d.parking != nil:
		l.park(d, newMessage(d))
	case d.expired():
		l.refuse(d, wire.ReasonExpired, ErrExpired)
	case !d.due.IsZero() && time.Now().Before(d.due):
		l.hold(d)
	case d.Redelivered && d.setback == 0 && nearlyDropped(d):
		l.renew(d)
	case d.plan.limiter != nil && d.plan.limiter.Wait(d.session.intake) != nil:
		d.session.finish(d, requeue)
	case d.plan.limiter != nil && d.expired(): // during that wait
		l.refuse(d, wire.ReasonExpired, ErrExpired)
	default:
		return true
	}
	return false
}

func (d *delivery) expired() bool { return !d.expires.IsZero() && time.Now().After(d.expires) }

// deadLettered reports whether the broker parked the message in this queue. Its
// times then belong to the queue that it came from.
func (l *lane) deadLettered(d *delivery) bool {
	for queue := range wire.Deaths(&d.Delivery) {
		if !topology.HoldsFor(queue, l.name) {
			return true
		}
	}
	return false
}

func headerTime(d *delivery, name string) time.Time {
	if ms, ok := d.Headers[name].(int64); ok {
		return time.UnixMilli(ms)
	}
	return time.Time{}
}

func nearlyDropped(d *delivery) bool {
	n, _ := d.plan.returns(d)
	limit := d.plan.returnLimit()
	return limit > 0 && n >= limit
}

// decide fits the handler's result to this queue and this moment.
func (l *lane) decide(d *delivery, m *Message, took time.Duration, err error) Outcome {
	o := Decide(m, err)
	o.Duration = took
	if err != nil && (l.engine.work.Err() != nil || d.session.dead.Load()) {
		// Cut short by a shutdown, or already back in the queue.
		return Outcome{Action: Requeued, Err: err, Duration: took}
	}
	if r, ok := errors.AsType[*result](err); o.Action == Retried && (!ok || r.action != Retried) {
		if o.Delay = d.plan.queue.Retry.Delay(m.Attempt); o.Delay == 0 {
			o.Delay = pause(m.Attempt)
		}
	}
	if o.Action == Parked {
		d.plan.askBroker(l.engine.work)
	}
	_, _, canPark := d.plan.parking()
	// A stream keeps every message, so it can do without a dead queue when no retry would help.
	if o.Action == Parked && !canPark && o.Reason != wire.ReasonExpired && (!d.plan.stream() || o.Reason != wire.ReasonPermanent) {
		o.Action, o.Reason, o.Delay = Retried, "", pause(m.Attempt)
	}
	return l.parkInsteadOfLongHold(d, o)
}

// pause is the wait after the n-th failure where the topology gives none.
func pause(n int) time.Duration { return min(time.Second<<min(max(n-1, 0), 5), maxHold) }

// refuse parks a message without running its handler.
func (l *lane) refuse(d *delivery, reason string, err error) {
	o := Outcome{Action: Parked, Reason: reason, Err: err}
	d.plan.askBroker(l.engine.work)
	if _, _, canPark := d.plan.parking(); !canPark && reason == wire.ReasonCrashed {
		o = Outcome{Action: Retried, Err: err, Delay: crashPause}
	}
	l.settle(d, newMessage(d), o)
}

// retryInPlace waits with the worker in hand. A stream has no other way to
// bring a message back, and its order is kept.
func (l *lane) retryInPlace(d *delivery) {
	if !broker.Sleep(d.session.intake, time.Until(d.due)) || !l.pool.first(d) {
		d.session.finish(d, requeue)
	}
}
