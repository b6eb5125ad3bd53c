package topology

import (
	"slices"

	"github.com/amqproute/amqproute/routing"
)

// Parking is where a consumer publishes a message that has failed for good.
type Parking struct {
	// Exchange is empty for the default exchange. An empty Key keeps the message's own.
	Exchange, Key string
}

// Parking returns where a queue's failed messages belong, as far as the file
// tells: in its dead queue, or else at the dead-letter exchange that its
// arguments or a policy of the file give it.
func (t *Topology) Parking(q *Queue) (Parking, bool) {
	if dead, ok := q.DeadQueue(); ok {
		return Parking{Exchange: Inlet(dead)}, true
	}
	s := t.Settings(q)
	if q.DeadLetter.Mode == Custom {
		return Parking{s.DeadLetterExchange.Value, s.DeadLetterKey.Value}, true
	}
	bindings := make([]BindingObject, len(q.Bindings))
	for i, b := range q.Bindings {
		bindings[i] = BindingObject{Source: b.Exchange, Key: b.Key}
	}
	return s.Parking(q.Name, bindings)
}

// Parking returns the dead-letter exchange of the queue with these settings, given
// its name and the bindings that lead to it. It reports false if there is none,
// or if that exchange may send the message straight back. A broad policy does that
// to the dead-letter queue itself, where a failed message would go round without a pause.
func (s QueueSettings) Parking(queue string, bindings []BindingObject) (Parking, bool) {
	p := Parking{s.DeadLetterExchange.Value, s.DeadLetterKey.Value}
	if !s.DeadLetterExchange.IsSet() {
		return Parking{}, false
	}
	if p.Exchange == "" {
		return p, p.Key != "" && p.Key != queue
	}
	return p, !slices.ContainsFunc(bindings, func(b BindingObject) bool {
		return b.Source == p.Exchange && (p.Key == "" || b.Key == "" || routing.Overlap(b.Key, p.Key))
	})
}
