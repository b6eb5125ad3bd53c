package topology

import (
	"fmt"
	"slices"

	"github.com/amqproute/amqproute/routing"
)

// checkRoutes proves each route over all the task names that it matches.
func (c *checker) checkRoutes() {
	prover := routing.NewProver(c.router)
	for i, r := range c.Routes {
		c.checkWildcards(&r.Origin, "task", r.Task)
		if r.FixedKey && hasWildcard(r.Key) {
			c.warn(&r.Origin, "key", ruleLiteralWildcard, "in the key that a message is published with, * and # are ordinary characters",
				"write a plain key, or remove it to publish with the task name")
		}
		samples := prover.Samples(i)
		if !samples.Complete {
			c.warn(&r.Origin, "task", ruleUnprovedRoute, "the patterns are too intricate to prove this route for every name",
				"use fewer # in this pattern, or fewer * after a # in the bindings")
		} else if len(samples.Names) == 0 && len(samples.Earlier) > 0 {
			c.reportShadowed(r, samples.Earlier)
		}
		if _, known := c.router.Exchange(r.Exchange); known {
			c.checkSamples(r, samples.Names)
		}
	}
}

func (c *checker) reportShadowed(r *Route, earlier []int) {
	patterns := make([]string, len(earlier))
	for i, place := range earlier {
		patterns[i] = c.Routes[place].Task
	}
	c.warn(&r.Origin, "task", ruleShadowedRoute,
		fmt.Sprintf("this route is never used: all its names go to %s first", quoteAll(patterns)),
		fmt.Sprintf("move it above the route at %s, or remove it", c.Routes[earlier[0]].Position))
}

func (c *checker) checkSamples(r *Route, names []string) {
	var caught, catcher string
	for _, name := range names {
		exchange, key, _ := c.router.Resolve(name)
		trace := c.sparse.Trace(exchange, key, nil)
		switch {
		case len(trace.Queues) == 0 && !c.undecided(trace):
			c.fail(&r.Origin, "task", ruleUnroutableTask,
				fmt.Sprintf("task %q matches this route and reaches no queue", name), routeFix(r, key))
			return
		case caught == "" && !matchesAll(r.Task) && len(trace.Queues) > 0 && c.onlyCaught(trace) && !c.undecided(trace):
			caught, catcher = name, trace.Queues[0]
		}
		if r.FixedKey { // all the names go the same way
			break
		}
	}
	if caught != "" {
		_, key, _ := c.router.Resolve(caught)
		c.warn(&r.Origin, "task", ruleCatchAllOnly,
			fmt.Sprintf("task %q matches this route and reaches only catch-all queues, such as %q", caught, catcher), routeFix(r, key))
	}
}

func routeFix(r *Route, key string) string {
	fix := fmt.Sprintf("bind a queue to %q so that it takes the key %q", r.Exchange, key)
	if r.FixedKey || !hasWildcard(r.Task) {
		return fix
	}
	return fix + ", or narrow the route"
}

// undecided reports whether a message might reach more than its trace shows,
// through headers that it may carry or through an opaque exchange.
func (c *checker) undecided(trace routing.Trace) bool {
	return slices.ContainsFunc(trace.Hops, func(h routing.Hop) bool {
		return c.opaque(h.Exchange) || h.Kind == routing.Headers && c.selective[h.Name]
	})
}

// onlyCaught reports whether, on every path to a queue, the last choice made was
// a fallback: an alternate exchange, or a # beside bindings that are selective.
func (c *checker) onlyCaught(trace routing.Trace) bool {
	chosen := func(place int) bool { // a selective binding to a queue, which settles nearly every case
		b := &c.objects.Bindings[place]
		return !b.ToExchange && !c.takesAll(*b)
	}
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
