package consumer

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const (
	maxPrefetch = 65535
	// maxHold is how long a waiting message stays unacked before it is
	// published again. The broker's consumer timeout is a minute at the least.
	maxHold = 30 * time.Second
	// consumerTimeout is the broker's, unless the queue sets its own.
	consumerTimeout = 30 * time.Minute
)

// plan is how one queue is consumed: the topology and the options together.
// It never changes; a reload makes a new one.
type plan struct {
	options
	topology *topology.Topology // nil if the consumer has none
	queue    *topology.Queue
	limiter  *rate.Limiter // nil without a rate limit
	maxHold  time.Duration
	maxWait  time.Duration // of a fetched message for a handler, before it is fetched anew
}

func newPlan(topo *topology.Topology, name string, o options) (*plan, error) {
	if name == "" || len(name) > wire.MaxName {
		return nil, fmt.Errorf("a queue name has 1 to %d bytes, and this one has %d", wire.MaxName, len(name))
	}
	q := &topology.Queue{Name: name, External: true, DeadLetter: topology.DeadLetter{Mode: topology.None}}
	if topo != nil {
		var ok bool
		if q, ok = topo.Queue(name); !ok {
			return nil, fmt.Errorf("the topology has no queue %q: add it under `queues`, with `external: true` if someone else declares it", name)
		}
	}
	o.concurrency = cmp.Or(o.concurrency, q.Concurrency, topology.Concurrency{Min: 1, Max: 1})
	o.prefetch = cmp.Or(o.prefetch, q.Prefetch)
	o.timeout = cmp.Or(o.timeout, q.Timeout)
	switch {
	case o.concurrency.Min < 1 || o.concurrency.Max < o.concurrency.Min:
		return nil, fmt.Errorf("queue %q: concurrency must be at least 1, and its max no less than its min", name)
	case o.prefetch < 0 || o.prefetch > maxPrefetch:
		return nil, fmt.Errorf("queue %q: prefetch must be between 1 and %d", name, maxPrefetch)
	case o.from.offset != nil && topo != nil && q.Type != topology.Stream:
		return nil, fmt.Errorf("queue %q is not a stream, so it has no offsets", name)
	}
	timeout := consumerTimeout
	if ms, ok := wire.Int(q.Arguments["x-consumer-timeout"]); ok && ms > 0 {
		timeout = time.Duration(min(ms, math.MaxInt32)) * time.Millisecond
	}
	p := &plan{options: o, topology: topo, queue: q, maxHold: min(maxHold, timeout/2), maxWait: timeout / 6}
	if limit := q.RateLimit; limit.Count > 0 {
		perSecond := limit.Count / limit.Per.Seconds()
		// Timers are too coarse to pace each message of a high rate, so those get 10 ms of slack.
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), 1+int(min(perSecond/100, maxPrefetch)))
	}
	return p, nil
}

func (p *plan) stream() bool {
	return p.queue.Type == topology.Stream || p.from.offset != nil || p.provenStream.Load()
}

// ordered reports whether messages must go back to the queue in their order.
// A stream takes nothing back.
func (p *plan) ordered() bool { return p.concurrency.Max == 1 && !p.stream() }

// orderedByUs reports whether that order takes care on our side. A classic
// queue puts each returned message in its old place by itself.
func (p *plan) orderedByUs() bool { return p.ordered() && p.queue.Type != topology.Classic }

// resizable reports whether the subscription can be renewed, which is the only
// way to change its prefetch. That would pass on the place of a single active
// consumer, or lose the place in a stream.
func (p *plan) resizable() bool { return !p.exclusive() && !p.stream() }

// exclusive reports whether the queue delivers to one consumer at a time.
func (p *plan) exclusive() bool { return p.queue.SingleActiveConsumer && !p.stream() }

// parking returns the exchange that takes this queue's failed messages, and
// the key that it wants, if any.
func (p *plan) parking() (exchange, key string, ok bool) {
	if dead, ok := p.queue.DeadQueue(); ok {
		return topology.Inlet(dead), "", true
	}
	custom := p.queue.DeadLetter
	return custom.Exchange, custom.Key, custom.Mode == topology.Custom
}

// returns is how often a quorum queue has taken a message back. On a classic
// queue, the header is left over from a queue that the message was in before.
func (p *plan) returns(d *delivery) (n int64, counted bool) {
	if p.queue.Type == topology.Classic {
		return 0, false
	}
	return wire.Int(d.Headers["x-delivery-count"])
}

// deadLetters reports whether the broker parks a message that the queue gives up.
func (p *plan) deadLetters() bool {
	_, ok := p.queue.Arguments["x-dead-letter-exchange"]
	return ok
}

// returnLimit is how often a message may have gone back to a quorum queue
// before it is replaced by a fresh copy, or 0 if the broker would park it. A
// queue with no dead-letter exchange drops a message at its delivery limit.
func (p *plan) returnLimit() int64 {
	if p.deadLetters() {
		return 0
	}
	return p.spareReturns()
}

// spareReturns is half of the queue's delivery limit, which by default is 20.
func (p *plan) spareReturns() int64 {
	if limit, ok := wire.Int(p.queue.Arguments["x-delivery-limit"]); ok && limit >= 0 {
		return max(limit/2, 1)
	}
	return 10
}
