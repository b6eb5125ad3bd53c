package topology

import (
	"slices"

	"github.com/amqproute/amqproute/routing"
)

// A fate is what is wrong with the way of a message that has no headers. The
// zero value means nothing, or nothing that the file shows.
type fate struct {
	lost bool
	// catcher is one of its queues, if it reaches only catch-all queues.
	catcher string
}

// fateOf follows a message through the exchanges. Once that has cost more than
// an index of the bindings would, it builds one.
func (c *checker) fateOf(a address) fate {
	if c.ways == nil && c.hopsLeft < 0 {
		c.ways = c.newWays()
	}
	if c.ways != nil && a.exchange != "" {
		if f, known := c.ways.recall(a); known {
			return f
		}
	}
	trace := c.sparse.Trace(a.exchange, a.key, nil)
	c.hopsLeft -= len(trace.Hops)
	return c.judge(trace)
}

func (c *checker) judge(trace routing.Trace) fate {
	switch {
	case len(trace.Queues) == 0:
		return fate{lost: !c.undecided(trace)}
	case len(trace.Hops) > 0 && c.onlyCaught(trace) && !c.undecided(trace):
		return fate{catcher: trace.Queues[0]}
	}
	return fate{}
}

// undecided reports whether a message might reach more than its trace shows,
// through headers that it may carry or through an opaque exchange.
func (c *checker) undecided(trace routing.Trace) bool {
	return slices.ContainsFunc(trace.Hops, func(h routing.Hop) bool {
		return c.opaque(h.Exchange) || h.Kind == routing.Headers && c.selective[h.Name]
	})
}

// chooses reports whether a binding gives a queue only some of its exchange's messages.
func (t *Topology) chooses(b BindingObject) bool { return !b.ToExchange && !t.takesAll(b) }

// onlyCaught reports whether, on every path to a queue, the last choice made was
// a fallback: an alternate exchange, or a # beside bindings that are selective.
func (c *checker) onlyCaught(trace routing.Trace) bool {
	chosen := func(place int) bool { return c.chooses(c.objects.Bindings[place]) } // which settles nearly every case
	if slices.ContainsFunc(trace.Hops, func(h routing.Hop) bool { return slices.ContainsFunc(h.Matched, chosen) }) {
		return false
	}
	hops := make(map[string]routing.Hop, len(trace.Hops))
	meant := []string{trace.Hops[0].Name} // the exchanges that it reaches on purpose
	follow := func(place int) (toQueue bool) {
		b := c.objects.Bindings[place]
		if b.ToExchange {
			meant = append(meant, b.Destination)
		}
		return !b.ToExchange
	}
	for _, h := range trace.Hops {
		hops[h.Name] = h
		for _, place := range h.Matched {
			if !c.takesAll(c.objects.Bindings[place]) {
				follow(place)
			}
		}
	}
	for i := 0; i < len(meant); i++ {
		h, fresh := hops[meant[i]]
		delete(hops, meant[i])
		if !fresh || c.selective[h.Name] {
			continue
		}
		if h.Diverted { // it has no bindings, so its alternate is its only way on
			meant = append(meant, h.Alternate)
		}
		if slices.ContainsFunc(h.Matched, follow) {
			return false
		}
	}
	return true
}
