package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// A hash exchange sends each key to one of its destinations, chosen by position
// in a list. So every bind and unbind moves keys between destinations, also one
// that is undone a moment later, and no API shows the list's order.
//
// A consistent-hash exchange also takes a binding's key for its destination's
// weight, and keeps one entry for each destination. It ignores a second binding,
// and drops the entry when any binding to that destination is removed. The list
// of bindings shows neither.
const (
	consistentHash routing.Kind = "x-consistent-hash"
	modulusHash    routing.Kind = "x-modulus-hash"
)

func isHashing(kind routing.Kind) bool { return kind == consistentHash || kind == modulusHash }

func isWeight(key string) bool {
	weight, err := strconv.Atoi(key)
	return err == nil && weight > 0
}

// A ringEntry is the place of one destination in a hash exchange.
type ringEntry struct {
	exchange    string
	destination objectID
}

func entryOf(b *topology.BindingObject) ringEntry { return ringEntry{b.Source, destinationOf(b)} }

// hashRings describes the hash exchanges of a comparison.
type hashRings struct {
	// members lists the live destinations of each. A stand-in counts as its object.
	members map[string][]objectID
	// weights holds the topology's bindings from consistent-hash exchanges.
	weights map[ringEntry][]*topology.BindingObject
}

// typeAfterApply returns the type that an exchange will have.
func (d *comparison) typeAfterApply(exchange string) routing.Kind {
	wanted, live := d.want.exchanges[exchange], d.have.exchanges[exchange]
	if wanted != nil && (!wanted.External || live == nil) {
		return wanted.Type
	} else if live != nil {
		return live.Type
	}
	return ""
}

func (d *comparison) findHashRings() hashRings {
	rings := hashRings{map[string][]objectID{}, map[ringEntry][]*topology.BindingObject{}}
	hashing := func(e topology.ExchangeObject) bool { return isHashing(e.Type) }
	if !slices.ContainsFunc(d.live.Objects.Exchanges, hashing) && !slices.ContainsFunc(d.topo.Objects().Exchanges, hashing) {
		return rings
	}
	for _, b := range slices.Concat(d.live.Objects.Bindings, d.live.exclusiveBindings) {
		if e := d.have.exchanges[b.Source]; e != nil && isHashing(e.Type) {
			if to := destinationOf(d.standsFor(b)); !isScaffold(to.name) && !slices.Contains(rings.members[b.Source], to) {
				rings.members[b.Source] = append(rings.members[b.Source], to)
			}
		}
	}
	for _, b := range d.wanted.Bindings {
		if d.typeAfterApply(b.Source) == consistentHash {
			rings.weights[entryOf(&b)] = append(rings.weights[entryOf(&b)], &b)
		}
	}
	return rings
}

// reviewHashExchanges makes the plan say all that it does to hash exchanges, and
// refuses the weights that could have no effect.
func (d *comparison) reviewHashExchanges() {
	d.rings = d.findHashRings()
	if len(d.rings.members)+len(d.rings.weights) == 0 {
		return
	}
	// An old weight overrides the file's, so it is drift whatever its destination is.
	for _, c := range filter(d.plan.Extra, d.isOldWeight) {
		c.Action, c.Needs, c.Note = Remove, FlagPruneBindings, ""
		d.add(c)
	}
	d.plan.Extra = slices.DeleteFunc(d.plan.Extra, d.isOldWeight)
	for _, e := range d.live.Objects.Exchanges {
		if d.have.exchanges[scaffoldName(relay, e.Name)] != nil {
			d.add(Change{Action: Update, Kind: Exchange, Name: e.Name, Needs: FlagPruneBindings, Note: "an earlier change of a weight is unfinished"})
		}
	}
	for c := range d.plan.all {
		c.Reroutes = d.rings.reroutedBy(c)
		if c.Action != Create || c.Kind != Binding {
			continue
		}
		switch weights := d.rings.weights[entryOf(c.binding)]; {
		case len(weights) > 1:
			c.unsupported("a consistent-hash exchange heeds only one binding for each destination: give it one key, which is its weight")
		case len(weights) == 1 && !isWeight(c.binding.Key):
			c.unsupported(`a consistent-hash exchange takes the key for a weight: write a whole number from 1 up, as in keys: ["1"]`)
		}
	}
}

// isOldWeight reports whether a change is about a live binding that the topology
// replaces with another between the same two objects.
func (d *comparison) isOldWeight(c Change) bool {
	return c.Kind == Binding && c.Action != Create && d.rings.weights[entryOf(c.binding)] != nil
}

// reroutedBy names the exchanges whose keys a change moves.
func (h hashRings) reroutedBy(c *Change) (exchanges []string) {
	switch {
	case c.Action == Keep:
		return nil
	case c.Kind == Binding && len(h.members[c.binding.Source]) > 0:
		return []string{c.binding.Source}
	case c.Kind == Exchange && c.Action == Update:
		return []string{c.Name}
	}
	for exchange, members := range h.members {
		// A migration binds its object anew, at the end of the list.
		if slices.Contains(members, objectID{c.Kind, c.Name}) && (c.Action == Remove || c.Action == Migrate && len(members) > 1) {
			exchanges = append(exchanges, exchange)
		}
	}
	slices.Sort(exchanges)
	return exchanges
}

// changeWeights removes the old weights so that the new ones take effect, and
// takes those changes out of the plan.
func (r *run) changeWeights(ctx context.Context, d *comparison) error {
	ch := &channel{conn: r.conn}
	defer ch.close()
	unfinished := func(c Change) bool { return c.Kind == Exchange && c.Action == Update }
	changed := map[ringEntry]bool{}
	for _, c := range filter(d.plan.Changes, d.isOldWeight) {
		var err error
		if entry := entryOf(c.binding); !changed[entry] {
			changed[entry], err = true, r.changeWeight(ctx, ch, d, entry)
		}
		if err := r.finish(c, err); err != nil {
			return err
		}
	}
	for _, c := range filter(d.plan.Changes, unfinished) {
		if err := r.finish(c, r.deleteBoundExchange(ctx, ch, scaffoldName(relay, c.Name))); err != nil {
			return err
		}
	}
	d.plan.Changes = slices.DeleteFunc(d.plan.Changes, func(c Change) bool { return d.isOldWeight(c) || unfinished(c) })
	return nil
}

// changeWeight removes every binding of an entry, the new one included, and then
// makes that one again. Meanwhile the other destinations get the entry's keys. If
// there is no other, a relay exchange takes them and passes them on.
func (r *run) changeWeight(ctx context.Context, ch *channel, d *comparison, entry ringEntry) error {
	weight := d.rings.weights[entry][0]
	alone, name := len(d.rings.members[entry.exchange]) == 1, scaffoldName(relay, entry.exchange)
	if alone {
		if err := ch.declareExchange(&topology.ExchangeObject{Name: name, Type: routing.Fanout, Durable: true, Internal: true}); err != nil {
			return fmt.Errorf("declare %s, which takes the messages meanwhile: %w", name, err)
		}
		for _, b := range []topology.BindingObject{
			{Source: name, Destination: weight.Destination, ToExchange: weight.ToExchange},
			{Source: entry.exchange, Destination: name, ToExchange: true, Key: "1"},
		} {
			if err := ch.bind(&b); err != nil {
				return err
			}
		}
	}
	listed := filter(d.live.bindings, func(b management.Binding) bool { return entryOf(new(bindingObject(b))) == entry })
	// The new binding goes first. A run that is killed then leaves a difference for the next to find.
	isOld := func(b management.Binding) bool { return identify(new(bindingObject(b))) != identify(weight) }
	if err := r.unbind(ctx, ch, append(slices.DeleteFunc(slices.Clone(listed), isOld), filter(listed, isOld)...)); err != nil {
		return err
	}
	if err := ch.bind(weight); err != nil || !alone {
		return err
	}
	return r.deleteBoundExchange(ctx, ch, name)
}
