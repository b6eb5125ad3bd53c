package reconcile

import (
	"slices"

	"github.com/amqproute/amqproute/topology"
)

// Diff compares a topology with a live vhost. It does no I/O, and changes neither.
func Diff(topo *topology.Topology, live *Live) *Plan {
	d := differ{wanted: topo.Objects(), live: live, have: newIndex(&live.Objects), plan: &Plan{VHost: live.VHost, Changes: []Change{}}}
	if live.Missing {
		d.add(Change{Action: Create, Kind: VHost, Name: live.VHost})
	}
	d.exchanges()
	d.queues()
	d.bindings()
	d.policies()
	return d.plan
}

// index finds objects by their identity.
type index struct {
	exchanges map[string]*topology.ExchangeObject
	queues    map[string]*topology.QueueObject
	bindings  map[bindingID]*topology.BindingObject
	policies  map[string]*topology.PolicyObject
}

func newIndex(o *topology.Objects) index {
	return index{
		exchanges: indexBy(o.Exchanges, func(e *topology.ExchangeObject) string { return e.Name }),
		queues:    indexBy(o.Queues, func(q *topology.QueueObject) string { return q.Name }),
		bindings:  indexBy(o.Bindings, identify),
		policies:  indexBy(o.Policies, func(p *topology.PolicyObject) string { return p.Name }),
	}
}

func indexBy[K comparable, T any](items []T, key func(*T) K) map[K]*T {
	index := make(map[K]*T, len(items))
	for i := range items {
		index[key(&items[i])] = &items[i]
	}
	return index
}

type differ struct {
	wanted *topology.Objects
	live   *Live
	have   index
	plan   *Plan
}

func (d *differ) add(c Change) { d.plan.Changes = append(d.plan.Changes, c) }

// addAbsent records an object that the broker lacks.
func (d *differ) addAbsent(c Change, external bool) {
	c.Action = Create
	if external {
		c.Action = Missing
	}
	d.add(c)
}

// addDifferent records an object if there is any difference.
func (d *differ) addDifferent(c Change, action Action, found differences) {
	if len(found) > 0 {
		c.Action, c.Differences = action, found
		d.add(c)
	}
}

func (d *differ) exchanges() {
	for i := range d.wanted.Exchanges {
		e := &d.wanted.Exchanges[i]
		c := Change{Kind: Exchange, Name: e.Name, Type: string(e.Type), Generated: e.Generated(), exchange: e}
		switch live := d.have.exchanges[e.Name]; {
		case isBuiltin(e.Name) && (d.live.Missing || slices.Contains(d.live.Builtin, e.Name)):
		case live == nil:
			d.addAbsent(c, e.External)
		case !e.External:
			d.addDifferent(c, Migrate, compareExchanges(live, e))
		}
	}
}

func (d *differ) queues() {
	for i := range d.wanted.Queues {
		q := &d.wanted.Queues[i]
		c := Change{Kind: Queue, Name: q.Name, Type: string(q.Type), Generated: q.Generated(), queue: q}
		switch live := d.have.queues[q.Name]; {
		case live == nil:
			d.addAbsent(c, q.External)
		case !q.External:
			d.addDifferent(c, Migrate, compareQueues(live, q))
		}
	}
}

func (d *differ) bindings() {
	planned := map[bindingID]bool{}
	for i := range d.wanted.Bindings {
		b := &d.wanted.Bindings[i]
		if id := identify(b); d.have.bindings[id] == nil && !planned[id] {
			planned[id] = true
			d.add(bindingChange(Create, b))
		}
	}
}

func bindingChange(action Action, b *topology.BindingObject) Change {
	return Change{
		Action: action, Kind: Binding, Name: b.Destination, Generated: b.Generated(), binding: b,
		Binding: &Link{Source: b.Source, ToExchange: b.ToExchange, Key: b.Key, Arguments: b.Arguments},
	}
}

func (d *differ) policies() {
	for i := range d.wanted.Policies {
		p := &d.wanted.Policies[i]
		c := Change{Kind: Policy, Name: p.Name, policy: p}
		if live := d.have.policies[p.Name]; live == nil {
			d.addAbsent(c, false)
		} else {
			d.addDifferent(c, Update, comparePolicies(live, p))
		}
	}
}
