package reconcile

import (
	"fmt"
	"slices"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// objectID identifies a queue, an exchange or a policy.
type objectID struct {
	kind Kind
	name string
}

func destinationOf(b *topology.BindingObject) objectID {
	if b.ToExchange {
		return objectID{Exchange, b.Destination}
	}
	return objectID{Queue, b.Destination}
}

// sparing withdraws the removals that would cut a remaining object's path.
type sparing struct {
	*comparison
	objects  map[objectID]*Change
	bindings map[bindingID]*Change
	outgoing map[string][]*topology.BindingObject // by source
	followed map[string]bool
	changed  bool
}

// spare keeps whatever an object that stays still needs: the exchanges, bindings
// and queues that its dead letters or unrouted messages go through, and the
// exchanges that it is bound to.
func (d *comparison) spare(plan *Plan) {
	s := sparing{comparison: d, objects: map[objectID]*Change{}, bindings: map[bindingID]*Change{}, followed: map[string]bool{}}
	for c := range plan.all {
		if c.Action == Remove && c.Kind == Binding {
			s.bindings[identify(c.binding)] = c
		} else if c.Action == Remove {
			s.objects[objectID{c.Kind, c.Name}] = c
		}
	}
	if len(s.objects)+len(s.bindings) == 0 {
		return
	}
	s.outgoing = map[string][]*topology.BindingObject{}
	for _, b := range slices.Concat(d.live.Objects.Bindings, d.live.exclusiveBindings) {
		s.outgoing[b.Source] = append(s.outgoing[b.Source], &b)
	}
	needs, feeders := d.futureDependences(), d.defaultFeeders()
	for s.changed = true; s.changed; {
		s.changed = false
		for _, need := range needs {
			if !doomed(s.objects[objectID{need.kind, need.name}]) {
				s.follow(need.exchange, fmt.Sprintf("%s %s passes messages on to it", need.kind, need.name))
			}
		}
		for _, c := range plan.removals(Queue) {
			for _, feeder := range feeders[c.Name] {
				if !doomed(s.objects[objectID{Queue, feeder}]) {
					s.keep(c, fmt.Sprintf("%s %s passes messages on to it", Queue, feeder))
				}
			}
		}
		for _, c := range plan.removals(Exchange) {
			s.spareIfBound(c)
		}
	}
}

// futureDependences takes the topology's objects as they will be, and others as they are.
func (d *comparison) futureDependences() []dependence {
	queues := filter(d.live.Objects.Queues, func(q topology.QueueObject) bool {
		return d.want.queues[q.Name] == nil || d.want.queues[q.Name].External
	})
	exchanges := filter(d.live.Objects.Exchanges, func(e topology.ExchangeObject) bool {
		return d.want.exchanges[e.Name] == nil || d.want.exchanges[e.Name].External
	})
	wanted := d.wanted
	return dependences(append(queues, wanted.Queues...), append(exchanges, wanted.Exchanges...), d.policies.regular)
}

func doomed(c *Change) bool { return c != nil && c.Action == Remove }

func (s *sparing) keep(c *Change, why string) {
	if doomed(c) {
		c.keep(why)
		s.changed = true
	}
}

// follow keeps an exchange and all that it leads to. It stops at an exchange
// that the topology declares, which says for itself where that leads. Of one that
// is built in or external, the topology says only which of its own queues are bound.
func (s *sparing) follow(exchange, why string) {
	wanted := s.want.exchanges[exchange]
	if exchange == "" || s.followed[exchange] || wanted != nil && !wanted.External {
		return
	}
	s.followed[exchange] = true
	s.keep(s.objects[objectID{Exchange, exchange}], why)
	for _, b := range s.outgoing[exchange] {
		if (wanted != nil || isBuiltin(exchange)) && !b.ToExchange && s.want.queues[b.Destination] != nil {
			continue
		}
		s.keep(s.bindings[identify(b)], why)
		if b.ToExchange {
			s.follow(b.Destination, why)
		} else {
			s.keep(s.objects[destinationOf(b)], why)
		}
	}
}

func (s *sparing) spareIfBound(exchange *Change) {
	for _, b := range s.outgoing[exchange.Name] {
		to := destinationOf(b)
		if !doomed(s.bindings[identify(b)]) && !doomed(s.objects[to]) && (!b.ToExchange || !topology.Incidental(to.name)) {
			s.keep(exchange, fmt.Sprintf("%s %s is bound to it", to.kind, to.name))
		}
	}
}

// isWaitingQueue reports whether a live queue is a retry or delay queue of ours.
func isWaitingQueue(q *topology.QueueObject) bool {
	_, role := ownerOf(q.Name)
	return slices.Contains([]topology.Role{topology.RoleRetry, topology.RoleDelay}, role) &&
		q.Arguments[arg.TTL] != nil && q.Arguments[arg.DeadExchange] != nil
}

func names(changes []*Change) []string {
	names := make([]string, len(changes))
	for i, c := range changes {
		names[i] = c.Name
	}
	return names
}
