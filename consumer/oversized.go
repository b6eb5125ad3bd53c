package consumer

import (
	"fmt"
	"maps"
	"time"

	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
)

// A message whose headers fill the broker's frame is handled like any other, but
// has no room for its history, so no copy of it can wait in a retry queue. These
// functions keep it from occupying the prefetch window for long, or for ever.

// delayRoom is more than the headers take that address a message to the delay ladder.
const delayRoom = 1 << 10

// parkInsteadOfLongHold changes the outcome of such a message if it would have
// to wait in this process for longer than maxHold in all.
func (l *lane) parkInsteadOfLongHold(d *delivery, o Outcome) Outcome {
	waits := o.Action == Retried || o.Action == Snoozed
	if _, _, canPark := d.plan.parking(); !waits || !canPark || d.plan.stream() || o.Delay <= d.plan.maxHold-time.Since(d.arrived) {
		return o
	}
	history, trial := d.history, wire.Copy(&d.Delivery)
	history.Error = errorText(o.Err)
	history.Record(trial.Headers)
	if wire.Fits(&trial, l.engine.box.FrameLimit()-delayRoom) {
		return o
	}
	err := fmt.Errorf("its headers are too large for it to wait in a retry queue: %w", o.Err)
	return Outcome{Action: Parked, Reason: wire.ReasonFailed, Err: err, Duration: o.Duration}
}

// parksRejected reports whether a message can be parked by rejecting it. Nothing
// confirms that, so the broker must keep the message until it has arrived, or else
// send it to a dead queue of ours. Any other exchange may lead nowhere.
func (p *plan) parksRejected() bool {
	_, hasDeadQueue := p.queue.DeadQueue()
	return p.deadLetters() && (hasDeadQueue || p.settings.AtLeastOnce())
}

// fitToPark makes a copy fit the frame, unless the broker can park the original.
// Other clients may read a dead-letter exchange that is not ours, so a copy for
// one gives up its history before its headers are spilled into the body.
func (l *lane) fitToPark(d *delivery, e outbox.Envelope) outbox.Envelope {
	limit := l.engine.box.FrameLimit()
	if d.plan.parksRejected() || wire.Fits(&e.Publishing, limit) {
		return e
	}
	if _, hasDeadQueue := d.plan.queue.DeadQueue(); !hasDeadQueue {
		bare := e
		bare.Headers = maps.Clone(e.Headers)
		if wire.Forget(bare.Headers); wire.Trim(&bare.Publishing, limit) {
			return bare
		}
	}
	wire.Spill(&e.Publishing, limit)
	return e
}

// fitToRenew gives up the history of a copy that is too large for its own queue,
// if there is nowhere to park it. Its attempts are not limited there anyway.
func (l *lane) fitToRenew(d *delivery, e outbox.Envelope) outbox.Envelope {
	limit := l.engine.box.FrameLimit()
	if _, _, canPark := d.plan.parking(); !canPark && time.Until(d.due) <= maxHold && !wire.Fits(&e.Publishing, limit) {
		wire.Forget(e.Headers)
		wire.Trim(&e.Publishing, limit)
	}
	return e
}
