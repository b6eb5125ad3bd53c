package topology

import (
	"fmt"
	"slices"

	"github.com/amqproute/amqproute/routing"
)

// reach holds what can receive a message, found by following bindings from each
// exchange that takes publishes.
type reach struct {
	*checker
	// entering holds, for each exchange reached, patterns that cover the keys
	// with which messages come in. Only an internal exchange has less than #.
	entering map[string][]string
	pending  []string
	queues   map[string]bool
}

// checkReachable reports the queues that only the default exchange can reach.
func (c *checker) checkReachable() {
	r := &reach{checker: c, entering: map[string][]string{}, queues: map[string]bool{}}
	for _, b := range c.allBindings() {
		if e, declared := c.exchanges[b.Exchange]; !declared || !e.Internal || e.External {
			r.enter(b.Exchange, "#")
		}
	}
	for _, e := range c.Exchanges {
		if compiled, _ := c.router.Exchange(e.Name); compiled.Alternate != "" {
			r.enter(compiled.Alternate, "#")
		}
	}
	for _, q := range c.Queues {
		s := c.settings[q.Name]
		if exchange := s.DeadLetterExchange.Value; s.DeadLetterExchange.IsSet() && exchange == "" {
			r.queues[s.DeadLetterKey.Value] = true
		} else if exchange != "" {
			r.enter(exchange, "#")
			r.queues[c.inletOwner(exchange)] = true
		}
	}
	r.spread()
	for _, q := range c.Queues {
		switch {
		case r.queues[q.Name] || q.routed || q.External:
		case len(q.Bindings) == 0:
			c.warn(&q.Origin, "", ruleUnreachableQueue, fmt.Sprintf("no binding or route leads to queue %q", q.Name),
				"add one, or ignore this rule if others publish to it through the default exchange")
		case !slices.ContainsFunc(q.Bindings, func(b *Binding) bool { return c.kind(b.Exchange) == "" }):
			c.warn(&q.Origin, "", ruleUnreachableQueue, fmt.Sprintf("no message can pass any binding of queue %q", q.Name),
				"correct the bindings, or lead matching keys into the internal exchange that it is bound to")
		}
	}
}

// inletOwner returns the queue of the file whose inlet an exchange is, if it is one.
func (c *checker) inletOwner(exchange string) string {
	if places := c.outgoing[exchange]; len(places) == 1 && c.objects.Bindings[places[0]].Role == RoleInlet {
		return c.objects.Bindings[places[0]].Owner
	}
	return ""
}

func (r *reach) enter(exchange, pattern string) {
	const mostPatterns = 16 // beyond this, assume any key, which keeps the time linear
	known := r.entering[exchange]
	switch {
	case slices.Contains(known, pattern) || slices.Contains(known, "#"):
		return
	case len(known) == mostPatterns:
		r.entering[exchange] = []string{"#"}
	default:
		r.entering[exchange] = append(known, pattern)
	}
	r.pending = append(r.pending, exchange)
}

func (r *reach) spread() {
	for ; len(r.pending) > 0; r.pending = r.pending[1:] {
		source := r.pending[0]
		for _, place := range r.outgoing[source] {
			b := r.objects.Bindings[place]
			for _, pattern := range r.passing(b) {
				if b.ToExchange {
					r.enter(b.Destination, pattern)
				} else {
					r.queues[b.Destination] = true
				}
			}
		}
	}
}

// passing returns patterns that cover the keys which can pass a binding.
func (r *reach) passing(b BindingObject) []string {
	entering := r.entering[b.Source]
	switch kind := r.kind(b.Source); {
	case b.Generated():
		return nil
	case kind == routing.Headers:
		if rule := routing.NewHeaderRule(b.Arguments); rule.Any && len(rule.Names) == 0 {
			return nil
		}
	case (kind == routing.Topic || kind == routing.Direct) && !r.takesAll(b):
		if slices.ContainsFunc(entering, func(p string) bool { return p == "#" || routing.Overlap(p, b.Key) }) {
			return []string{b.Key}
		}
		return nil
	}
	return entering
}
