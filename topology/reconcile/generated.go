package reconcile

import (
	"context"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// Implied returns what a topology needs on a vhost. Unlike its own Objects, that
// takes account of the limits that the broker's policies give its queues.
func Implied(topo *topology.Topology, live *Live) *topology.Objects {
	return compare(topo, live).wanted
}

// wantedObjects returns what the file implies on this broker. That is the file's
// objects, with the relay queues of the queues that only the broker limits.
func (d *comparison) wantedObjects() *topology.Objects {
	relays := d.topo.RelayObjects(func(q *topology.Queue) topology.QueueSettings {
		if live := d.have.queues[q.Name]; q.External && live != nil {
			return d.policies.resolver.Queue(*live)
		}
		return d.policies.resolver.Queue(*d.want.queues[q.Name])
	})
	if len(relays.Queues) == 0 {
		return d.topo.Objects()
	}
	wanted := *d.topo.Objects()
	wanted.Exchanges = slices.Concat(wanted.Exchanges, relays.Exchanges)
	wanted.Queues = slices.Concat(wanted.Queues, relays.Queues)
	wanted.Bindings = slices.Concat(wanted.Bindings, relays.Bindings)
	return &wanted
}

// A claim is the file's right to an object that it does not list.
type claim int

const (
	// noClaim leaves the object to `owns`.
	noClaim claim = iota
	// claimWithQueue is for what was generated for a queue that `owns` covers.
	claimWithQueue
	// claimAsDrift is for what was generated for the file, which no longer implies it.
	claimAsDrift
)

// claimFor returns the claim to what was generated for a queue, or with no name
// for the delay ladder as a whole.
func (d *comparison) claimFor(owner string) claim {
	switch wanted := d.want.queues[owner]; {
	case owner == "" && d.ownsLadder(), wanted != nil && !wanted.External:
		return claimAsDrift
	case owner != "" && wanted == nil && d.owns(owner):
		return claimWithQueue
	}
	return noClaim
}

func (d *comparison) claimToQueue(q *topology.QueueObject) claim {
	owner, generated := q.GeneratedFor()
	if !generated {
		return noClaim
	}
	if topology.IsDueQueue(q.Name) && d.have.queues[owner] == nil && d.want.queues[owner] == nil && d.ownsLadder() {
		return claimAsDrift // a due queue that has outlived its queue
	}
	return d.claimFor(owner)
}

func (d *comparison) claimToExchange(name string) claim {
	e := d.have.exchanges[name]
	if e == nil {
		return noClaim
	}
	if e.OfDelayLadder() {
		if mirrored, ok := e.Arguments[topology.ForArgument].(string); ok && !d.ownsLadder() && d.owns(mirrored) && d.want.exchanges[mirrored] == nil {
			return claimWithQueue
		}
		return d.claimFor("")
	}
	queue, isInlet := e.InletOf()
	if !isInlet {
		return noClaim
	}
	if q := d.have.queues[queue]; q != nil && d.want.queues[queue] == nil {
		if _, generated := q.GeneratedFor(); generated {
			return d.claimToQueue(q)
		}
	}
	if owner, role := topology.ReadGeneratedName(queue); role != topology.RoleDeclared && d.have.queues[queue] == nil {
		return d.claimFor(owner) // a run was stopped after it had deleted the queue
	}
	return d.claimFor(queue)
}

// findLadderOwner reports whether the file uses the delay ladder, or used to, and
// nothing of another file's is connected to it. All of a vhost's files share one.
func (d *comparison) findLadderOwner() bool {
	ours := d.topo.MaxDelay > 0
	for i := range d.live.Objects.Bindings {
		b := &d.live.Objects.Bindings[i]
		if queue, byName := b.DelayedByName(); byName && d.have.queues[queue] != nil {
			if wanted := d.want.queues[queue]; wanted == nil && !d.owns(queue) || wanted != nil && wanted.External {
				return false
			}
			ours = true
		}
		if b.Source == topology.DelayRouter && b.ToExchange && d.want.bindings[identify(b)] == nil && !d.usesExchange(b.Destination) {
			return false
		}
	}
	return ours
}

// usesExchange reports whether the file may be the one that connected an exchange to the delay router.
func (d *comparison) usesExchange(name string) bool {
	if isBuiltin(name) {
		return slices.ContainsFunc(d.wanted.Bindings, func(b topology.BindingObject) bool { return b.Source == name })
	}
	wanted := d.want.exchanges[name]
	return topology.IsRouterOrMirror(name) || wanted != nil && !wanted.External || wanted == nil && d.owns(name)
}

// ownerHasBound reports whether a wanted binding is for an external queue that
// its owner's file connects through Q.due. Both would deliver each message twice.
func (d *comparison) ownerHasBound(b *topology.BindingObject) bool {
	queue, byName := b.DelayedByName()
	if !byName || !d.want.queues[queue].External {
		return false
	}
	throughDue := *b
	throughDue.Destination = topology.BufferQueue(b.Destination)
	return d.have.bindings[identify(&throughDue)] != nil
}

// superseded reports whether a generated binding, which the file does not imply,
// makes a delayed message arrive twice or where a prompt one would not. Removing
// it loses nothing, and so needs no flag.
func (d *comparison) superseded(b *topology.BindingObject) bool {
	if queue, byName := b.DelayedByName(); byName {
		wanted := d.want.queues[queue]
		return d.topo.MaxDelay > 0 && wanted != nil && !wanted.External && !wanted.Generated()
	}
	if mirror := d.have.exchanges[b.Destination]; b.Source == topology.DelayRouter && b.ToExchange && mirror != nil && mirror.OfDelayLadder() {
		name, _ := mirror.Arguments[topology.ForArgument].(string)
		return d.want.exchanges[name] != nil && d.have.exchanges[name] != nil && // the exchange has been given another type
			d.have.exchanges[name].Type != mirror.Type && d.want.exchanges[name].Type != mirror.Type
	}
	original, isMirror := d.mirrored(b)
	return isMirror && d.lists(destinationOf(b)) && d.have.bindings[original] == nil
}

// mirrored returns the binding that b is a copy of, if its source is a mirror.
func (d *comparison) mirrored(b *topology.BindingObject) (original bindingID, isMirror bool) {
	if e := d.have.exchanges[b.Source]; e != nil && e.OfDelayLadder() {
		original = identify(b)
		original.source, isMirror = e.Arguments[topology.ForArgument].(string)
	}
	return original, isMirror
}

// lists reports whether the file implies a queue or an exchange.
func (d *comparison) lists(id objectID) bool {
	return id.kind == Queue && d.want.queues[id.name] != nil || id.kind == Exchange && d.want.exchanges[id.name] != nil
}

// removeSuperseded removes the superseded bindings whose replacements are in
// place, and returns the comparison that holds afterwards.
func (r *run) removeSuperseded(ctx context.Context, d *comparison) (*comparison, error) {
	unbound := map[string]bool{}
	for _, c := range d.plan.Changes {
		if c.Action == Create && c.Kind == Binding {
			if queue, byName := c.binding.DelayedByName(); byName {
				unbound[queue] = true
			}
		}
	}
	ready := filter(supersededBindings(d.plan), func(c *Change) bool {
		queue, _ := c.binding.DelayedByName()
		return !unbound[queue]
	})
	if len(ready) == 0 {
		return d, nil
	}
	if err := r.removeBindings(ctx, d, ready); err != nil {
		return nil, err
	}
	return r.compareAgain(ctx)
}

func supersededBindings(plan *Plan) []*Change {
	return filter(plan.removals(Binding), func(c *Change) bool { return c.Needs == "" })
}

// closeRelays unbinds the relayed retry queues that are to be removed, which would
// never drain while retries keep entering. Consumers then use the plain ones.
func (r *run) closeRelays(ctx context.Context, d *comparison) error {
	relayed := filter(d.plan.removals(Queue), func(c *Change) bool {
		return c.Generated && strings.HasSuffix(c.Name, topology.Relayed(""))
	})
	ch := &channel{conn: r.conn}
	defer ch.close()
	return r.unbind(ctx, ch, filter(boundTo(d.live.bindings, relayed), func(b management.Binding) bool { return b.Source != "" }))
}

// guardLevels gives the levels of the delay ladder that are about to lose their
// queues the binding without which a message would skip their wait.
func guardLevels(ch *channel, d *comparison) error {
	for _, c := range d.plan.removals(Queue) {
		if wait, isLevel := topology.DelayLevel(c.Name); isLevel && d.have.exchanges[c.Name] != nil {
			if err := ch.bind(new(topology.DelayGuard(wait))); err != nil {
				return err
			}
		}
	}
	return nil
}

// withLeftoversAsDrift moves the generated objects that the file no longer
// implies from Extra to Changes. Apply keeps them in Extra, because they are
// harmless, and a run without --prune must not refuse its other work for them.
func (p *Plan) withLeftoversAsDrift() *Plan {
	isDrift := func(c Change) bool { return c.Action == Remove && c.claim == claimAsDrift }
	p.Changes = append(p.Changes, filter(p.Extra, isDrift)...)
	p.Extra = slices.DeleteFunc(p.Extra, isDrift)
	return p
}
