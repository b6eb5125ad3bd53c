package topology

import (
	"fmt"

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
		switch f := c.fateOf(address{exchange, key}); {
		case f.lost:
			c.fail(&r.Origin, "task", ruleUnroutableTask,
				fmt.Sprintf("task %q matches this route and reaches no queue", name), routeFix(r, key))
			return
		case caught == "" && !matchesAll(r.Task) && f.catcher != "":
			caught, catcher = name, f.catcher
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
