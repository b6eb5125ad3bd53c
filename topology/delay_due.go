package topology

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// A message whose delay has ended goes from DelayExit to DelaySorter, through a
// due queue, and to DelayRouter, which hands it to the exchange that it was
// published to. So it reaches whatever is bound there at that moment, whoever
// declared it.
//
// A queue that dead-letters at least once stalls when 32 of its messages are
// refused or have no route. Two things keep such messages from holding up others:
//
//   - Each queue of the file has a due queue of its own, so a full queue stalls
//     that one and never a level of the ladder. One more is shared, and takes
//     the messages whose own has been pruned.
//   - Each exchange has a mirror with the file's bindings, which gets the message
//     in the same publish, so no queue gets two copies. The mirror's alternate
//     exchange parks a message whose binding or queue is gone.
//
// The names hold a hash, so that a policy for a queue does not match its due
// queue as well. The argument x-amqproute-for has the plain name.
const (
	dueQueuePrefix = delayPrefix + "due."
	// Release 0.1 takes names of this form for short-lived exchanges, and so does
	// not refuse to apply a file to a vhost that has their bindings.
	requeuePrefix = delayPrefix + "requeue."

	// DelaySorter is the exchange that hands a due message to its due queue.
	DelaySorter = delayPrefix + "due"
	// DelayRouter is the exchange that hands a due message to its own exchange or queue.
	DelayRouter = requeuePrefix + "destinations"
	// ForArgument names the queue of a due queue, or the exchange of a mirror.
	ForArgument = "x-amqproute-for"
)

// ErrNoQueueBound means that the file shows that a message would reach no queue.
var ErrNoQueueBound = errors.New("no queue of the topology is bound to receive it; " +
	"if another team's is, list that queue and its binding with `external: true`")

// DueQueue names the queue through which delayed messages pass on their way to
// a queue of the file. With no name, it is the shared one.
func DueQueue(queue string) string { return dueQueuePrefix + shortHash(queue) }

// DelayMirror names the mirror of an exchange.
func DelayMirror(exchange string, kind routing.Kind) string {
	return requeuePrefix + shortHash(string(kind)+" "+exchange)
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10])[:12])
}

// DelayedWay is how to publish a message that is to wait.
type DelayedWay struct {
	// Entry is the exchange to publish to, with the message's own key.
	Entry string
	// Headers are to be added. The caller owns the map.
	Headers map[string]any
	// Waits is how many queues the message passes, each of which adds to its x-death header.
	Waits int
	// DueQueue is the last of them. A broker that lacks it has not been given this file.
	DueQueue string
	// Queues are those of the file that the message would reach now.
	Queues []string
}

// DelayedWay works out how to publish a message so that an exchange routes it
// after d, which is rounded up to a quarter of a second.
func (t *Topology) DelayedWay(d time.Duration, exchange, key string, headers map[string]any) (DelayedWay, error) {
	if name, ok := strings.CutSuffix(exchange, inletSuffix); ok && t.queues[name] != nil && t.queues[name].HasInlet() {
		return t.DelayedWayTo(d, name)
	}
	trace := t.router.Trace(exchange, key, headers)
	way, err := t.wayThrough(d, t.likeliestFull(trace))
	hasBindings, takesDelayed := t.delayedExchanges[exchange]
	switch {
	case err != nil:
		return way, err
	case !takesDelayed:
		return way, fmt.Errorf("cannot delay a message for exchange %q: the file must declare it, not as internal, or have a route to it", exchange)
	case len(trace.Queues) > 0:
		way.Headers[delayheader.Bound] = true
	case hasBindings && !slices.ContainsFunc(trace.Hops, func(h routing.Hop) bool { return t.opaque(h.Exchange) }):
		return way, ErrNoQueueBound
	}
	way.Headers[delayheader.Exchange], way.Queues = exchange, trace.Queues
	return way, nil
}

// DelayedWayTo is [Topology.DelayedWay] for a message to one queue of the file.
func (t *Topology) DelayedWayTo(d time.Duration, queue string) (DelayedWay, error) {
	way, err := t.wayThrough(d, queue)
	if err == nil {
		way.Headers[delayheader.Queue], way.Queues = queue, []string{queue}
	}
	return way, err
}

func (t *Topology) wayThrough(d time.Duration, queue string) (way DelayedWay, err error) {
	if way.Entry, way.Headers, err = t.ladder(d); err != nil {
		return way, err
	}
	way.Waits, way.DueQueue = len(way.Headers)+1, DueQueue(queue)
	way.Headers[delayheader.Sorted], way.Headers[delayheader.DueQueue] = true, way.DueQueue
	return way, nil
}

// likeliestFull chooses the queue in whose due queue a message is to wait, so
// that it holds up as few others as possible if it is refused. A queue that
// takes all of an exchange's messages is the last choice, as its due queue would
// then hold everyone's. Among the rest, one with a length limit comes first. If
// several have one, any may be the full one, so the choice is the shared due queue.
func (t *Topology) likeliestFull(trace routing.Trace) (choice string) {
	best := 0
	for _, hop := range trace.Hops {
		for _, place := range hop.Matched {
			b := t.objects.Bindings[place]
			q, rank := t.queues[b.Destination], 1
			if b.ToExchange || q == nil {
				continue
			}
			if !t.takesAll(b) {
				rank += 2
			}
			if q.canBeFull {
				rank++
			}
			if rank > best {
				best, choice = rank, q.Name
			} else if rank == best && q.canBeFull && q.Name != choice {
				choice = ""
			}
		}
	}
	return choice
}

func (o *Objects) addDueQueues(t *Topology) {
	// It is not internal, because a Celery worker publishes a retry to the exchange
	// that the task came by, with the task's headers.
	o.addDelayExchange(DelayRouter, Inlet(DelayDeadQueue))
	o.addDelayExchange(DelaySorter, Inlet(DueQueue("")))
	shared := Purpose{Role: RoleDelay}
	o.Bindings = append(o.Bindings, BindingObject{
		Purpose: shared, Source: DelayExit, Destination: DelaySorter, ToExchange: true, Arguments: matchAll(delayheader.Sorted, true),
	})
	o.addWaitingQueue(DueQueue(""), time.Millisecond, DelayRouter, shared)
	o.addInlet(DueQueue(""), shared)
	for _, q := range t.Queues {
		name, purpose := DueQueue(q.Name), Purpose{RoleDelay, q.Name}
		o.addWaitingQueue(name, time.Millisecond, DelayRouter, purpose)
		o.Queues[len(o.Queues)-1].Arguments[ForArgument] = q.Name
		o.addDelayBinding(DelaySorter, name, matchAll(delayheader.DueQueue, name), purpose)
		o.addDelayBinding(DelayRouter, q.Name, matchAll(delayheader.Queue, q.Name), purpose)
	}
}

// addMirror adds an exchange that no client can publish to, and that parks what it cannot route.
func (o *Objects) addMirror(of ExchangeObject) (name string) {
	name = DelayMirror(of.Name, of.Type)
	o.Exchanges = append(o.Exchanges, ExchangeObject{
		Purpose: Purpose{Role: RoleDelay}, Name: name, Type: of.Type, Durable: true, Internal: true,
		Arguments: map[string]any{arg.Alternate: Inlet(DelayDeadQueue), ForArgument: of.Name},
	})
	return name
}

// addDelayedExchanges connects DelayRouter to the exchanges that take delayed messages, and to their mirrors.
func (o *Objects) addDelayedExchanges(t *Topology) {
	shared, mirrors := Purpose{Role: RoleDelay}, map[string]string{}
	connect := func(exchange string, arguments map[string]any) {
		o.Bindings = append(o.Bindings, BindingObject{Purpose: shared, Source: DelayRouter, Destination: exchange, ToExchange: true, Arguments: arguments})
	}
	bound := map[string]bool{}
	for _, b := range t.allBindings() {
		bound[b.Exchange] = true
	}
	t.delayedExchanges = map[string]bool{}
	for _, e := range t.publishedExchanges(bound) {
		t.delayedExchanges[e.Name] = bound[e.Name]
		connect(e.Name, matchAll(delayheader.Exchange, e.Name))
		// A plugin's choice cannot be copied, and an alternate exchange says for itself where the rest goes.
		if !e.Type.Predictable() || t.Resolver().Exchange(e).Alternate.Value != "" {
			continue
		}
		mirrors[e.Name] = o.addMirror(e)
		ifBound := matchAll(delayheader.Exchange, e.Name)
		ifBound[delayheader.Bound] = true
		connect(mirrors[e.Name], ifBound)
	}
	for _, b := range o.Bindings {
		if mirror, ok := mirrors[b.Source]; ok {
			b.Purpose, b.Source = shared, mirror
			o.Bindings = append(o.Bindings, b)
		}
	}
}

// publishedExchanges returns the exchanges that the file's programs may publish
// to. Another team's exchange counts only if a route leads there, since binding
// to an exchange takes the permission to write to it.
func (t *Topology) publishedExchanges(bound map[string]bool) (exchanges []ExchangeObject) {
	routed := map[string]bool{}
	for _, r := range t.Routes {
		routed[r.Exchange] = true
	}
	for _, e := range t.Exchanges {
		if _, builtin := builtinKind(e.Name); !builtin && !e.Internal && (!e.External || routed[e.Name]) {
			exchanges = append(exchanges, ExchangeObject{Name: e.Name, Type: e.Type, Arguments: e.Arguments})
		}
	}
	for _, e := range builtinExchanges {
		if (routed[e.Name] || bound[e.Name]) && e.Name != "amq.rabbitmq.trace" { // which is internal
			exchanges = append(exchanges, ExchangeObject{Name: e.Name, Type: e.Kind})
		}
	}
	return exchanges
}
