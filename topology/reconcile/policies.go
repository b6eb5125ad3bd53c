package reconcile

import (
	"fmt"
	"slices"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// policies answers what a vhost's policies do to its queues.
type policies struct {
	regular, operator []topology.PolicyObject
	resolver          *topology.Resolver
	want, have        index
}

// futurePolicies lays the topology's policies over the live ones, less those
// that are to be removed.
func (d *comparison) futurePolicies(removed []*Change) *policies {
	regular := filter(d.live.Objects.Policies, func(p topology.PolicyObject) bool {
		return d.want.policies[p.Name] == nil && !slices.ContainsFunc(removed, func(c *Change) bool { return c.Name == p.Name })
	})
	regular = append(regular, d.topo.Objects().Policies...)
	operator := d.live.Objects.OperatorPolicies
	resolver := (&topology.Objects{Policies: regular, OperatorPolicies: operator}).Resolver()
	return &policies{regular, operator, resolver, d.want, d.have}
}

// conflicts describes the ways in which the policies harm the topology's queues.
// A setting that does the same to many queues is described once.
func (p *policies) conflicts(topo *topology.Topology) (hazards, warnings []string) {
	type harm struct {
		source topology.Source
		drops  bool
	}
	found, err := topo.PolicyConflicts(p.regular, p.operator)
	found = append(found, p.deadEnds(topo)...)
	queues := map[harm]int{}
	for _, c := range found {
		queues[harm{c.Source(), c.Drops}]++
	}
	for _, c := range found {
		h := harm{c.Source(), c.Drops}
		if queues[h] == 0 {
			continue
		}
		if text := describeConflict(topo, c, queues[h]-1); c.Drops {
			hazards = append(hazards, text)
		} else {
			warnings = append(warnings, text)
		}
		delete(queues, h)
	}
	for _, q := range topo.Objects().Queues {
		if !q.External {
			warnings = append(warnings, topo.Doubts(p.resolver, q)...)
		} else if live := p.have.queues[q.Name]; live != nil {
			warnings = append(warnings, topo.Doubts(p.resolver, *live)...)
		}
	}
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	return hazards, warnings
}

// deadEnds finds the queues of the file to which someone else's policy gives a
// dead-letter exchange that will not exist.
func (p *policies) deadEnds(topo *topology.Topology) (found []topology.PolicyConflict) {
	if len(p.regular) == len(topo.Policies) {
		return nil
	}
	for _, q := range topo.Objects().Queues {
		if q.Generated() || q.External {
			continue
		}
		s := p.resolver.Queue(q)
		exchange := s.DeadLetterExchange
		exists := exchange.Value == "" || isBuiltin(exchange.Value) || p.want.exchanges[exchange.Value] != nil || p.have.exchanges[exchange.Value] != nil
		if !exists && topo.IsForeign(exchange.Source) && !topo.Accepts(exchange.Source) {
			found = append(found, topology.PolicyConflict{
				Queue: q.Name, Policy: exchange.Policy, Key: exchange.Key, Drops: s.MessageTTL.IsSet() || s.DropsWhenFull(),
				Effect: fmt.Sprintf("sends its dead letters to %q, an exchange that does not exist", exchange.Value),
			})
		}
	}
	return found
}

func describeConflict(topo *topology.Topology, c topology.PolicyConflict, others int) string {
	text := c.String()
	switch {
	case others == 1:
		text += " (and it harms 1 more queue)"
	case others > 1:
		text += fmt.Sprintf(" (and it harms %d more queues)", others)
	}
	text += ": " + c.Fix()
	if source := c.Source(); topo.IsForeign(source) {
		text += "; or, if the policy is not yours to change, accept that in the file with accept_hazards: [" + source.Acceptance() + "]"
	}
	return text
}

// A dependence is an object's need of an exchange for messages that it passes on.
type dependence struct {
	kind     Kind
	name     string
	exchange string
}

// dependences lists each use of an exchange as a dead-letter or an alternate
// exchange, by an object that has one of the given settings.
func dependences(queues []topology.QueueObject, exchanges []topology.ExchangeObject, all []topology.PolicyObject) []dependence {
	var found []dependence
	note := func(kind Kind, name string, exchange any) {
		if exchange, ok := exchange.(string); ok {
			found = append(found, dependence{kind, name, exchange})
		}
	}
	for _, q := range queues {
		note(Queue, q.Name, q.Arguments[arg.DeadExchange])
	}
	for _, e := range exchanges {
		note(Exchange, e.Name, e.Arguments[arg.Alternate])
	}
	for _, p := range all {
		note(Policy, p.Name, p.Definition[arg.PolicyKey(arg.DeadExchange)])
		note(Policy, p.Name, p.Definition[arg.Alternate])
	}
	return found
}
