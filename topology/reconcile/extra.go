package reconcile

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
)

// findExtra lists what the vhost holds and the topology does not, and decides
// what pruning may remove, as far as that can be told without counts.
func (d *comparison) findExtra() {
	celery := findCelery(d)
	var bindings []Change
	for i := range d.live.Objects.Bindings {
		switch b := &d.live.Objects.Bindings[i]; {
		case d.want.bindings[identify(b)] != nil || celery.made(b):
		case d.superseded(b):
			c := bindingChange(Remove, b)
			c.Generated = true
			d.add(c)
		default:
			bindings = append(bindings, d.extraBinding(b)...)
		}
	}
	// A binding that must stay unless other objects are pruned too is not drift.
	drift := &Plan{Changes: filter(bindings, func(c Change) bool { return c.Needs == FlagPruneBindings })}
	d.spare(drift)
	for _, c := range drift.Changes {
		if c.Action == Remove {
			d.add(c)
		} else {
			c.Action, c.Needs, c.Note = Remove, FlagPrune, ""
			d.plan.Extra = append(d.plan.Extra, c)
		}
	}

	for i := range d.live.Objects.Exchanges {
		e := &d.live.Objects.Exchanges[i]
		if d.want.exchanges[e.Name] == nil && !topology.Incidental(e.Name) && !celery.exchanges[e.Name] {
			d.addExtra(Change{Kind: Exchange, Name: e.Name, Type: string(e.Type), exchange: e, claim: d.claimToExchange(e.Name)}, "")
		}
	}
	for i := range d.live.Objects.Queues {
		if q := &d.live.Objects.Queues[i]; d.want.queues[q.Name] == nil {
			d.extraQueue(q, celery)
		}
	}
	d.plan.Extra = append(d.plan.Extra, filter(bindings, func(c Change) bool { return c.Needs != FlagPruneBindings })...)
	for i := range d.live.Objects.Policies {
		if p := &d.live.Objects.Policies[i]; d.want.policies[p.Name] == nil {
			d.addExtra(Change{Kind: Policy, Name: p.Name, policy: p}, "")
		}
	}
	d.spare(d.plan)
}

const notOwned = "owns does not cover it"

// addExtra adds an object that pruning may remove, unless keep says why not.
func (d *comparison) addExtra(c Change, keep string) {
	c.Action, c.Needs, c.Generated = Remove, FlagPrune, c.claim != noClaim
	if keep != "" {
		c.keep(keep)
	} else if !c.Generated && !d.owns(c.Name) {
		c.keep(notOwned)
	}
	d.plan.Extra = append(d.plan.Extra, c)
}

func (d *comparison) extraQueue(q *topology.QueueObject, celery celeryObjects) {
	c := Change{Kind: Queue, Name: q.Name, Type: string(q.Type), queue: q, claim: d.claimToQueue(q)}
	switch held, holds := heldBy(q.Name, q.Arguments); {
	case holds && (d.want.queues[held] == nil || d.want.queues[held].External):
		d.addExtra(c, fmt.Sprintf("it holds the messages of a migration that stopped: declare queue %s again and migrate", held))
	case topology.Incidental(q.Name) || isBuiltin(q.Name):
	case celery.queues[q.Name]:
		d.addExtra(c, "it is declared as Celery declares its queues")
	case q.Type != topology.Classic && q.Type != topology.Quorum:
		d.addExtra(c, "the broker cannot show that it is empty and unread")
	default:
		d.addExtra(c, "")
	}
}

// extraBinding describes an undeclared binding, unless it is not worth a line:
// one to an object that is not in the topology comes and goes with that object.
func (d *comparison) extraBinding(b *topology.BindingObject) []Change {
	c := bindingChange(Remove, b)
	c.claim = d.claimToExchange(b.Source)
	_, isMirror := d.mirrored(b)
	if isMirror && d.want.exchanges[b.Source] != nil {
		return nil // it comes and goes with the binding that it copies
	}
	if isMirror && d.lists(destinationOf(b)) || b.Source == topology.DelayRouter && b.ToExchange {
		if c.claim == noClaim && !d.owns(b.Source) {
			return nil // another file may need it
		}
		c.Needs, c.Generated = FlagPrune, true
		return []Change{c}
	}
	var external bool
	if e := d.want.exchanges[b.Destination]; b.ToExchange && e != nil {
		external = e.External
	} else if q := d.want.queues[b.Destination]; !b.ToExchange && q != nil {
		external = q.External
	} else {
		return nil
	}
	abandoned := d.want.exchanges[b.Source] == nil && !isBuiltin(b.Source) // its source is not in the file
	if c.Generated = abandoned && c.claim != noClaim; !c.Generated {
		c.claim = noClaim
	}
	switch {
	case topology.Incidental(b.Source):
		return nil
	case !external && !b.ToExchange:
		c.Needs = FlagPruneBindings
	case !external && d.owns(b.Destination), c.Generated, abandoned && d.owns(b.Source):
		c.Needs = FlagPrune
	default:
		c.keep(notOwned)
	}
	return []Change{c}
}

// owns reports whether one of the topology's globs covers a name.
func (d *comparison) owns(name string) bool {
	// To path.Match a slash is special, and in a name it is not.
	plain := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	return slices.ContainsFunc(d.topo.Owns, func(glob string) bool {
		matches, _ := path.Match(plain(glob), plain(name)) // the loader checked the syntax
		return matches
	})
}
