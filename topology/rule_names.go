package topology

import (
	"fmt"
	"iter"
	"maps"

	"github.com/amqproute/amqproute/routing"
)

// allBindings yields the bindings of the file, each with its destination.
func (t *Topology) allBindings() iter.Seq2[string, *Binding] {
	return func(yield func(string, *Binding) bool) {
		for _, e := range t.Exchanges {
			for _, b := range e.Bindings {
				if !yield(e.Name, b) {
					return
				}
			}
		}
		for _, q := range t.Queues {
			for _, b := range q.Bindings {
				if !yield(q.Name, b) {
					return
				}
			}
		}
	}
}

// kindOf returns the type of an exchange that the file declares or that is built in.
func (t *Topology) kindOf(exchange string) (routing.Kind, bool) {
	if e, ok := t.exchanges[exchange]; ok {
		return e.Type, true
	}
	return builtinKind(exchange)
}

// checkReferences reports the bindings and routes that name something unknown.
func (r *report) checkReferences(t *Topology) {
	exchange := func(o *Origin, name string) {
		if _, ok := t.kindOf(name); !ok && name != "" {
			r.fail(o, "exchange", ruleUnknownReference, fmt.Sprintf("there is no exchange %q", name),
				r.suggest(name, maps.Keys(t.exchanges), "add it under exchanges, with external: true if someone else declares it"))
		}
	}
	for _, b := range t.allBindings() {
		exchange(&b.Origin, b.Exchange)
	}
	for _, route := range t.Routes {
		exchange(&route.Origin, route.Exchange)
		if _, ok := t.queues[route.Queue]; !ok && route.Queue != "" {
			r.fail(&route.Origin, "queue", ruleUnknownReference, fmt.Sprintf("there is no queue %q", route.Queue),
				r.suggest(route.Queue, maps.Keys(t.queues), "add it under queues, with external: true if someone else declares it"))
		}
	}
}

// checkGeneratedNames reports the generated names that are taken or too long.
func (r *report) checkGeneratedNames(t *Topology) {
	type object struct{ kind, name string }
	generated := make(map[object]Purpose, len(t.objects.Queues)+len(t.objects.Exchanges))
	check := func(o object, p Purpose, declared *Origin) {
		if !p.Generated() {
			return
		}
		owner, hasOwner := t.queues[p.Owner]
		if other, twice := generated[o]; twice && declared == nil {
			declared = &t.queues[max(p.Owner, other.Owner)].Origin // the ladder has no owner, and clashes only with a queue
		}
		generated[o] = p
		switch {
		case declared != nil && hasOwner:
			r.fail(declared, "", ruleNameCollision, fmt.Sprintf("%s %q is also generated for queue %q", o.kind, o.name, p.Owner),
				"rename one of them, or remove this one if the generated one serves")
		case declared != nil:
			r.fail(declared, "", ruleNameCollision, fmt.Sprintf("%s %q is also generated for delayed_delivery", o.kind, o.name), "rename it")
		case len(o.name) > maxName && len(p.Owner) <= maxName:
			r.fail(&owner.Origin, "", ruleRefused,
				fmt.Sprintf("the names generated for this queue would be longer than the %d bytes that AMQP allows", maxName), "shorten its name")
		}
	}
	for _, q := range t.objects.Queues {
		var declared *Origin
		if other, ok := t.queues[q.Name]; ok {
			declared = &other.Origin
		}
		check(object{"queue", q.Name}, q.Purpose, declared)
	}
	for _, e := range t.objects.Exchanges {
		var declared *Origin
		if other, ok := t.exchanges[e.Name]; ok {
			declared = &other.Origin
		}
		check(object{"exchange", e.Name}, e.Purpose, declared)
	}
}
