package reconcile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// The default exchange is bound to every queue, and cannot be unbound. So what
// goes through it cannot be diverted from a queue that is to be deleted, and the
// broker confirms a message that it was still routing to that queue. So no queue is
// deleted while such messages are arriving or are due from another queue, and a
// sentry takes whatever the queue accepts up to its last moment.

const (
	// sentryPrefetch is how many messages a sentry can take at once.
	sentryPrefetch = 100
	// cancelWait bounds the wait for the broker to cancel a deleted queue's sentry.
	cancelWait = 5 * time.Second
)

var errStillArriving = errors.New("messages are still arriving through the default exchange, which cannot be diverted: pause those publishers")

// possibleFeeders is defaultFeeders for the given queues, together with those
// whose wildcard, fanout or headers binding lets the queue's name in as a key.
func (d *comparison) possibleFeeders(queues []string) map[string][]string {
	feeders := d.defaultFeeders()
	for _, b := range d.keylessBindings() {
		for _, name := range queues {
			if name != b.Destination && !d.isGenerated(name) && d.admits(b, name) && !slices.Contains(feeders[name], b.Destination) {
				feeders[name] = append(feeders[name], b.Destination)
			}
		}
	}
	return feeders
}

// isGenerated reports whether a live queue is a retry, delay or dead queue of
// ours, to which nothing is sent by name.
func (d *comparison) isGenerated(queue string) bool {
	_, role := ownerOf(queue)
	return strings.HasPrefix(queue, delayed+".") || role != topology.RoleDeclared && d.have.exchanges[topology.Inlet(queue)] != nil
}

// admits reports whether a message with the key may pass a binding.
func (d *comparison) admits(b topology.BindingObject, key string) bool {
	is := func(kind routing.Kind) bool {
		e := d.have.exchanges[b.Source]
		return e != nil && e.Type == kind || b.Source == "amq."+string(kind)
	}
	switch {
	case is(routing.Direct):
		return b.Key == key
	case is(routing.Topic):
		return routing.Overlap(b.Key, key)
	}
	return true
}

// deadLettersByName reports whether a queue dead-letters through the default exchange.
func deadLettersByName(s topology.QueueSettings) bool {
	return s.DeadLetterExchange.IsSet() && s.DeadLetterExchange.Value == ""
}

// keylessBindings lead to the queues that dead-letter through the default
// exchange with no key of their own, so that each message's key names a queue.
func (d *comparison) keylessBindings() []topology.BindingObject {
	keyless := map[string]bool{}
	for i := range d.live.Objects.Queues {
		q := &d.live.Objects.Queues[i]
		settings := d.policies.resolver.Queue(*q)
		keyless[q.Name] = deadLettersByName(settings) && !settings.DeadLetterKey.IsSet()
	}
	return filter(d.live.Objects.Bindings, func(b topology.BindingObject) bool { return !b.ToExchange && keyless[b.Destination] })
}

// defaultFeeders names, for each queue, the others that are sure to dead-letter
// to it through the default exchange. Nobody can pause those.
func (d *comparison) defaultFeeders() map[string][]string {
	feeders := map[string][]string{}
	note := func(target, feeder string) {
		if target != feeder && !slices.Contains(feeders[target], feeder) {
			feeders[target] = append(feeders[target], feeder)
		}
	}
	for i := range d.live.Objects.Queues {
		q := &d.live.Objects.Queues[i]
		if settings := d.policies.resolver.Queue(*q); deadLettersByName(settings) && settings.DeadLetterKey.IsSet() {
			note(settings.DeadLetterKey.Value, q.Name)
		}
	}
	for _, b := range d.keylessBindings() {
		note(b.Key, b.Destination)
	}
	return feeders
}

func checkFeeders(feeders []string, counts map[string]count) error {
	for _, name := range feeders {
		if counts[name].unknown {
			return fmt.Errorf("the broker gives no counts for queue %s, which may dead-letter here through the default exchange", name)
		}
		if counts[name].total() > 0 {
			return fmt.Errorf("queue %s holds messages that it may dead-letter here through the default exchange: let it drain first", name)
		}
	}
	return nil
}

// A sentry consumes from a queue that is to be deleted. Closing its channel
// gives back what it holds.
type sentry struct {
	ch         *channel
	deliveries <-chan amqp.Delivery
}

// postSentry subscribes to a queue. With ahead set it gets every message first.
func postSentry(ch *channel, queue string, ahead bool) (*sentry, error) {
	var priority amqp.Table
	if ahead {
		priority = amqp.Table{"x-priority": int64(math.MaxInt32)}
	}
	s := &sentry{ch: ch}
	return s, ch.call(func(ch *amqp.Channel) (err error) {
		if err = ch.Qos(sentryPrefetch, 0, false); err == nil {
			s.deliveries, err = ch.Consume(queue, "", false, false, false, false, priority)
		}
		return err
	})
}

// deleteQueue deletes the sentry's queue. It returns the messages that arrived
// too late to stop that, which are now nowhere else.
func (s *sentry) deleteQueue(q *topology.QueueObject) (late []amqp.Delivery, err error) {
	if err := s.ch.deleteQueue(q); err != nil {
		return nil, err
	}
	for timeout := time.After(cancelWait); ; {
		select {
		case d, ok := <-s.deliveries:
			if !ok {
				return late, nil
			}
			late = append(late, d)
		case <-timeout:
			return late, nil
		}
	}
}
