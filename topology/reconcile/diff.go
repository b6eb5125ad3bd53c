package reconcile

import (
	"slices"
	"sync"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// Diff compares a topology with a live vhost. It does no I/O, and changes neither.
func Diff(topo *topology.Topology, live *Live) *Plan {
	return compare(topo, live).plan.withLeftoversAsDrift()
}

// comparison is a plan with the two sides that it came from.
type comparison struct {
	topo *topology.Topology
	live *Live
	// wanted is what the file implies on this broker, and want is its index.
	wanted     *topology.Objects
	want, have index
	ownsLadder func() bool
	// policies is what the vhost will have: the live ones under the topology's.
	policies *policies
	rings    hashRings
	plan     *Plan
}

func compare(topo *topology.Topology, live *Live) *comparison {
	d := &comparison{
		topo: topo, live: live, want: newIndex(topo.Objects()), have: newIndex(&live.Objects),
		plan: &Plan{VHost: live.VHost, Changes: []Change{}},
	}
	d.plan.Changes = slices.Grow(d.plan.Changes, max(d.want.size()-d.have.size(), 0))
	d.policies, d.ownsLadder = d.futurePolicies(nil), sync.OnceValue(d.findLadderOwner)
	if d.wanted = d.wantedObjects(); d.wanted != topo.Objects() {
		d.want = newIndex(d.wanted)
	}
	if live.Missing {
		d.add(Change{Action: Create, Kind: VHost, Name: live.VHost})
	}
	d.compareExchanges()
	d.compareQueues()
	d.compareBindings()
	d.comparePolicies()
	d.findExtra()
	d.reviewHashExchanges()
	d.plan.Hazards, d.plan.Warnings = d.policies.conflicts(topo)
	if live.operatorPoliciesHidden {
		d.plan.Warnings = append(d.plan.Warnings, "not verified: operator policies, which this broker shows only to a user with a higher tag")
	}
	return d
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

func (x index) size() int {
	return len(x.exchanges) + len(x.queues) + len(x.bindings) + len(x.policies)
}

func indexBy[K comparable, T any](items []T, key func(*T) K) map[K]*T {
	index := make(map[K]*T, len(items))
	for i := range items {
		index[key(&items[i])] = &items[i]
	}
	return index
}

func (d *comparison) add(c Change) { d.plan.Changes = append(d.plan.Changes, c) }

// addAbsent records an object that the broker lacks.
func (d *comparison) addAbsent(c Change, external bool) {
	c.Action = Create
	if external {
		c.Action, c.Refusal = Missing, "it is external and does not exist: have its owner declare it first"
	}
	d.add(c)
}

func (d *comparison) compareExchanges() {
	for i := range d.wanted.Exchanges {
		e := &d.wanted.Exchanges[i]
		c := Change{Kind: Exchange, Name: e.Name, Type: string(e.Type), Generated: e.Generated(), exchange: e}
		switch live := d.have.exchanges[e.Name]; {
		case isBuiltin(e.Name) && (d.live.Missing || slices.Contains(d.live.Builtin, e.Name)):
		case live == nil && (e.External || !d.unfinished(c)):
			d.addAbsent(c, e.External)
		case live == nil:
			d.addMigration(c, nil)
		case !e.External:
			d.addMigration(c, exchangeDifferences(live, e))
		}
	}
}

func (d *comparison) compareQueues() {
	for i := range d.wanted.Queues {
		q := new(d.wanted.Queues[i].ForBroker(d.live.BrokerVersion))
		c := Change{Kind: Queue, Name: q.Name, Type: string(q.Type), Generated: q.Generated(), queue: q}
		switch live := d.have.queues[q.Name]; {
		case live == nil && (q.External || !d.unfinished(c)):
			d.addAbsent(c, q.External)
		case live == nil:
			d.addMigration(c, nil)
		case !q.External:
			d.addMigration(c, queueDifferences(new(live.ForBroker(d.live.BrokerVersion)), q))
		}
	}
}

func (d *comparison) compareBindings() {
	planned := map[bindingID]bool{}
	for _, b := range d.live.Objects.Bindings {
		if isScaffold(b.Source) || isScaffold(b.Destination) {
			planned[identify(d.standsFor(b))] = true // its migration puts it back
		}
	}
	for i := range d.wanted.Bindings {
		b := &d.wanted.Bindings[i]
		if id := identify(b); d.have.bindings[id] == nil && !planned[id] && !d.ownerHasBound(b) {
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

func (d *comparison) comparePolicies() {
	for i := range d.wanted.Policies {
		p := &d.wanted.Policies[i]
		c := Change{Kind: Policy, Name: p.Name, policy: p}
		if !management.Addressable(p.Name) {
			c.Refusal = unaddressable + ": choose another"
		}
		if live := d.have.policies[p.Name]; live == nil {
			d.addAbsent(c, false)
		} else if c.Differences = policyDifferences(live, p); c.Differences != nil {
			c.Action = Update
			d.add(c)
		}
	}
}

// filter returns a new slice of the items that keep accepts.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
