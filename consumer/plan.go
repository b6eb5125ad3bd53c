package consumer

import (
	"cmp"
	"context"
	"fmt"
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
	settings topology.QueueSettings // as far as the topology tells
	parks    *topology.Parking      // likewise; nil if it names no place
	limiter  *rate.Limiter          // nil without a rate limit
	maxHold  time.Duration
	maxWait  time.Duration // of a fetched message for a handler, before it is fetched anew
}

func newPlan(topo *topology.Topology, name string, o options) (*plan, error) {
	if name == "" || len(name) > wire.MaxName {
		return nil, fmt.Errorf("a queue name has 1 to %d bytes, and this one has %d", wire.MaxName, len(name))
	}
	q := &topology.Queue{Name: name, External: true, DeadLetter: topology.DeadLetter{Mode: topology.None}}
	var settings topology.QueueSettings
	var parks *topology.Parking
	if topo != nil {
		var ok bool
		if q, ok = topo.Queue(name); !ok {
			return nil, fmt.Errorf("the topology has no queue %q: add it under `queues`, with `external: true` if someone else declares it", name)
		}
		settings = topo.Settings(q)
		if parking, ok := topo.Parking(q); ok {
			parks = &parking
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
	if own := settings.ConsumerTimeout.Value; own > 0 {
		timeout = own
	}
	p := &plan{options: o, topology: topo, queue: q, settings: settings, parks: parks, maxHold: min(maxHold, timeout/2), maxWait: timeout / 6}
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
// the key that it wants, if any. It does not block.
func (p *plan) parking() (exchange, key string, ok bool) {
	place := p.parks
	if place == nil && p.live != nil {
		place = p.live.parking.Load()
	}
	if place == nil {
		return "", "", false
	}
	return place.Exchange, place.Key, true
}

// askBroker looks for a dead-letter exchange and a delivery limit on the broker,
// if the topology names no place to park. It may block for a few seconds.
func (p *plan) askBroker(ctx context.Context) {
	if p.parks == nil && p.live != nil && !p.stream() {
		p.live.refresh(ctx)
	}
}

// returns is how often a quorum queue has taken a message back. On a classic
// queue, the header is left over from a queue that the message was in before.
func (p *plan) returns(d *delivery) (n int64, counted bool) {
	if p.queue.Type == topology.Classic {
		return 0, false
	}
	return wire.Returns(&d.Delivery)
}

// deadLetters reports whether the broker is sure to park a message that the queue
// gives up. Only an argument makes it so: another policy can replace a policy at any time.
func (p *plan) deadLetters() bool {
	return p.settings.DeadLetterExchange.Layer == topology.FromArgument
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
	limit, known := p.settings.DeliveryLimit.Value, p.settings.DeliveryLimit.IsSet()
	if p.live != nil {
		if live := p.live.deliveryLimit.Load(); live != nil {
			limit, known = *live, true
		}
	}
	if known && limit >= 0 {
		return max(limit/2, 1)
	}
	return 10
}
