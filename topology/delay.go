package topology

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// The delay ladder writes a delay in binary. Level n is a headers exchange and
// a queue that holds a message for delayUnit * 2^n. A message waits in the
// levels whose header it carries and falls past the others, down to DelayExit.
// Its way from there is in delay_due.go.
const (
	delayUnit   = 250 * time.Millisecond
	delayPrefix = "amqproute.delay."

	// DelayExit is the exchange that a message passes when its delay has ended.
	DelayExit = delayPrefix + "out"
	// DelayDeadQueue receives the delayed messages whose queues or bindings no longer exist.
	DelayDeadQueue = delayPrefix + "dead"
)

// Errors of [Topology.Delay] and [Topology.DelayedWay].
var (
	ErrNoDelayedDelivery = errors.New("the topology has no delayed delivery")
	ErrDelayTooLong      = errors.New("the delay is too long")
)

// Delay returns the exchange to publish to, and the headers to add, so that a
// message reaches the given queues of the file after d, which is rounded up to
// a quarter of a second. The caller owns the map. [Topology.DelayedWay] also
// reaches queues that the file does not list, and is what publishers use.
func (t *Topology) Delay(d time.Duration, queues []string) (exchange string, headers map[string]any, err error) {
	if exchange, headers, err = t.ladder(d); err != nil {
		return "", nil, err
	}
	for _, name := range queues {
		if _, ok := t.queues[name]; !ok {
			return "", nil, fmt.Errorf("cannot delay a message for %q: only the queues that the file lists take delayed messages", name)
		}
		headers[DestinationHeader(name)] = true
	}
	return exchange, headers, nil
}

// ladder returns the first exchange, and the headers that make a message wait for d.
func (t *Topology) ladder(d time.Duration) (entry string, headers map[string]any, err error) {
	if t.MaxDelay == 0 {
		return "", nil, fmt.Errorf("%w: add `delayed_delivery: {max: 30d}` to the file and apply it", ErrNoDelayedDelivery)
	}
	if d > t.MaxDelay {
		return "", nil, fmt.Errorf("%w: %s is more than delayed_delivery.max, %s; raise it and apply the file",
			ErrDelayTooLong, FormatDuration(d), FormatDuration(t.MaxDelay))
	}
	units := delayUnits(d)
	headers = make(map[string]any, bits.OnesCount64(units)+4)
	for rest := units; rest != 0; rest &= rest - 1 {
		headers[delayheader.Level(bits.TrailingZeros64(rest))] = true
	}
	return levelName(bits.Len64(units) - 1), headers, nil
}

func delayUnits(d time.Duration) uint64 {
	return uint64((max(d, 0) + delayUnit - 1) / delayUnit)
}

// levelName names a level's exchange and queue. Below level 0 is the way out.
func levelName(level int) string {
	if level < 0 {
		return DelayExit
	}
	return delayPrefix + FormatDuration(delayUnit<<level)
}

// DelayLevel reads the name of a level of the delay ladder, and returns how long it holds a message.
func DelayLevel(name string) (wait time.Duration, ok bool) {
	spelt, ok := strings.CutPrefix(name, delayPrefix)
	if !ok {
		return 0, false
	}
	wait, err := ParseDuration(spelt)
	return wait, err == nil && wait > 0 && levelName(levelOf(wait)) == name
}

func levelOf(wait time.Duration) int { return bits.Len64(delayUnits(wait)) - 1 }

// DelayGuard returns the binding that keeps a message from falling past a level
// whose queue is missing. It leads from the level's exchange to itself, so the
// message matches a binding, is not given to the alternate exchange, and is
// refused rather than delivered early.
func DelayGuard(wait time.Duration) BindingObject {
	level := levelOf(wait)
	return BindingObject{
		Purpose: Purpose{Role: RoleDelay}, Source: levelName(level), Destination: levelName(level), ToExchange: true,
		Arguments: matchAll(delayheader.Level(level), true),
	}
}

// DestinationHeader is the header that sends a message from [DelayExit] to a queue.
func DestinationHeader(queue string) string {
	if len(delayheader.ToPrefix)+len(queue) > maxName {
		return fmt.Sprintf("%s%x", delayheader.ToPrefix, sha256.Sum256([]byte(queue)))
	}
	return delayheader.ToPrefix + queue
}

func (o *Objects) addLadder(t *Topology) {
	shared := Purpose{Role: RoleDelay}
	for level := range bits.Len64(delayUnits(t.MaxDelay)) {
		name, below := levelName(level), levelName(level-1)
		o.addDelayExchange(name, below)
		o.addWaitingQueue(name, delayUnit<<level, below, shared)
		o.addDelayBinding(name, name, matchAll(delayheader.Level(level), true), shared)
		o.Bindings = append(o.Bindings, DelayGuard(delayUnit<<level))
	}
	o.addDelayExchange(DelayExit, Inlet(DelayDeadQueue))
	o.addDeadQueue(DelayDeadQueue, "")
	for _, q := range t.Queues {
		purpose, destination := Purpose{RoleDelay, q.Name}, q.Name
		if q.buffered { // a few messages refused by a full queue would stall a level for everyone
			destination = BufferQueue(q.Name)
			o.addWaitingQueue(destination, time.Millisecond, Inlet(q.Name), purpose)
		}
		o.addDelayBinding(DelayExit, destination, matchAll(DestinationHeader(q.Name), true), purpose)
	}
}

func (o *Objects) addDelayExchange(name, alternate string) {
	o.Exchanges = append(o.Exchanges, ExchangeObject{
		Purpose: Purpose{Role: RoleDelay}, Name: name, Type: routing.Headers, Durable: true,
		Arguments: map[string]any{arg.Alternate: alternate},
	})
}

func (o *Objects) addDelayBinding(exchange, queue string, arguments map[string]any, purpose Purpose) {
	o.Bindings = append(o.Bindings, BindingObject{Purpose: purpose, Source: exchange, Destination: queue, Arguments: arguments})
}

// matchAll returns the arguments of a binding that takes the messages with this header value.
func matchAll[T bool | string](header string, value T) map[string]any {
	return map[string]any{arg.Match: "all", header: value}
}
