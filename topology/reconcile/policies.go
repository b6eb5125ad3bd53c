package reconcile

import (
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// policies answers what a vhost's policies do to its queues. It is not safe for
// concurrent use.
type policies struct {
	regular, operator       []topology.PolicyObject
	regularSet, operatorSet *topology.PolicySet
}

// futurePolicies lays the topology's policies over the live ones, less those
// that are to be removed.
func (d *comparison) futurePolicies(removed []*Change) *policies {
	regular := filter(d.live.Objects.Policies, func(p topology.PolicyObject) bool {
		return d.want.policies[p.Name] == nil && !slices.ContainsFunc(removed, func(c *Change) bool { return c.Name == p.Name })
	})
	regular = append(regular, d.topo.Objects().Policies...)
	operator := d.live.Objects.OperatorPolicies
	return &policies{regular, operator, topology.NewPolicySet(regular), topology.NewPolicySet(operator)}
}

// conflicts describes the ways in which the policies defeat generated queues.
func (p *policies) conflicts(topo *topology.Topology) (hazards, warnings []string) {
	found, err := topo.PolicyConflicts(p.regular, p.operator)
	for _, c := range found {
		if text := c.String() + ": " + c.Fix(); c.Drops {
			hazards = append(hazards, text)
		} else {
			warnings = append(warnings, text)
		}
	}
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	return hazards, warnings
}

// on returns each policy and operator policy that may apply to a queue.
func (p *policies) on(q *topology.QueueObject) []*topology.PolicyObject {
	return slices.Concat(p.regularSet.ForQueue(*q), p.operatorSet.ForQueue(*q))
}

// policyKey is how a policy spells a queue argument.
func policyKey(argument string) string { return strings.TrimPrefix(argument, "x-") }

// settings returns a queue's arguments together with what policies add to them.
// Of two numbers the lower holds, and otherwise the argument does.
func (p *policies) settings(q *topology.QueueObject) map[string]any {
	settings := map[string]any{}
	maps.Copy(settings, q.Arguments)
	for _, policy := range p.on(q) {
		for key, value := range policy.Definition {
			old, isNumber := settings["x-"+key].(int64)
			if n, ok := value.(int64); settings["x-"+key] == nil || ok && isNumber && n < old {
				settings["x-"+key] = value
			}
		}
	}
	return settings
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
		note(Policy, p.Name, p.Definition[policyKey(arg.DeadExchange)])
		note(Policy, p.Name, p.Definition[arg.Alternate])
	}
	return found
}
