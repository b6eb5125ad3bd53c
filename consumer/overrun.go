package consumer

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// overrunPoll is how often a message that has come back looks whether its handler has ended.
	overrunPoll = 250 * time.Millisecond
	// overrunTurns is for how many consumer timeouts a result is kept. Other
	// consumers may each hold the message for one before it comes back here.
	overrunTurns = 100
)

var errLookalike = errors.New("a handler succeeded on a message like this one, but after the broker's consumer timeout, " +
	"and without a message id it cannot be told whether this is the same; give the queue a timeout that is long enough")

// overruns keeps the attempts whose channel the broker closed at its consumer
// timeout. Their messages cannot be acked, and another run would end the same
// way, for ever. So a message that comes back gets the result of the first run.
type overruns struct {
	used atomic.Bool // all may have entries
	mu   sync.Mutex
	all  map[fingerprint]*overrun
}

// overrun is one such attempt. overruns.mu guards it.
type overrun struct {
	keepFor time.Duration // from its end
	copied  bool          // its message was renewed, and so will not come as redelivered

	ended       time.Time // zero while the handler runs
	took        time.Duration
	result      error
	maxAttempts int
	carried     map[string]any
}

// underWay stands in delivery.overrun while an attempt can still be answered.
var underWay = new(overrun)

// timedOut reports whether a session may have ended at the consumer timeout.
// RabbitMQ closes the channel then, and from 4.3 on cancels the subscription.
func timedOut(err error) bool {
	return broker.HasCode(err, amqp.PreconditionFailed) || errors.Is(err, errCancelled)
}

// begin takes over the attempt on a delivery, if one is under way.
func (v *overruns) begin(d *delivery) bool {
	v.mu.Lock() // which keeps the worker, in end, from changing the delivery
	defer v.mu.Unlock()
	o := &overrun{keepFor: overrunTurns * time.Since(d.arrived)}
	if !d.overrun.CompareAndSwap(underWay, o) {
		return false
	}
	if v.all == nil {
		v.all = map[fingerprint]*overrun{}
	}
	v.all[d.fingerprint()] = o
	v.used.Store(true)
	return true
}

func (v *overruns) end(o *overrun, m *Message, took time.Duration, result error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	o.ended, o.took, o.result, o.maxAttempts, o.carried = time.Now(), took, result, m.MaxAttempts, m.carried
}

// claim returns the overrun of a message that has come back, if it has one. One
// that has ended serves only once.
func (v *overruns) claim(d *delivery, renewing bool) (o overrun, ok bool) {
	key := d.fingerprint()
	v.mu.Lock()
	defer v.mu.Unlock()
	found := v.all[key]
	if found == nil || !d.Redelivered && !found.copied && !d.plan.stream() {
		return o, false
	}
	if found.copied = found.copied || renewing; !found.ended.IsZero() && !renewing {
		delete(v.all, key)
	}
	return *found, true
}

// tidy forgets the results whose messages have not come back.
func (v *overruns) tidy() {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.all, func(_ fingerprint, o *overrun) bool { return !o.ended.IsZero() && time.Since(o.ended) > o.keepFor })
	v.used.Store(len(v.all) > 0)
}

// outlast notes the attempts that the end of a session leaves running.
func (l *lane) outlast(open map[uint64]*delivery) {
	n := 0
	for _, d := range open {
		if l.overruns.begin(d) {
			n++
			l.pool.refund() // the message has to be fetched again
		}
	}
	if n > 0 {
		l.log.Warn("the broker took messages back from running handlers; keeping their results for when they return", "messages", n)
	}
}

// inherit gives a message the result of its overrun, or has it wait for that. It
// reports false if the message has none.
func (l *lane) inherit(d *delivery) bool {
	o, ok := l.overruns.claim(d, false)
	switch {
	case !ok:
		return false
	case o.ended.IsZero():
		l.pool.refund()
		if d.setback == 0 && nearlyDropped(d) {
			l.rescue(d)
		} else {
			l.keep(d, overrunPoll)
		}
		return true
	case o.result == nil && d.MessageId == "" && d.session.joinedOthers && !d.plan.stream():
		o.result = Permanent(errLookalike)
	}
	m := newMessage(d)
	m.MaxAttempts, m.carried = o.maxAttempts, o.carried
	l.settle(d, m, l.decide(d, m, o.took, o.result))
	return true
}

// rescue renews a message that the queue would drop after a few more returns.
func (l *lane) rescue(d *delivery) {
	l.overruns.claim(d, true)
	l.renew(d)
}

// rescueStuck does so for those that wait behind long handlers, since each
// consumer timeout returns them once more.
func (l *lane) rescueStuck() {
	p := l.plan.Load()
	limit := p.returnLimit()
	if limit == 0 {
		return
	}
	for _, d := range l.pool.extract(func(d *delivery) bool {
		n, _ := p.returns(d)
		return !d.touched && d.Redelivered && n >= limit
	}) {
		l.open(d)
		l.rescue(d)
	}
}
