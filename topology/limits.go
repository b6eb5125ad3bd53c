package topology

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a topology. docs/topology.md states them.
const (
	maxSize       = 16 << 20  // bytes in all files together
	maxValues     = 1_000_000 // keys and values in all files, once aliases are expanded
	maxObjects    = 300_000   // queues, exchanges and bindings, generated ones included
	maxWords      = 1_000_000 // in all binding keys and route patterns; each is a node of the routing table
	bytesPerValue = 64        // a long text counts as several values
	maxDepth      = 32
	maxArguments  = 1000 // of one object; a table must fit in one frame
	maxErrors     = 1000
	maxDelays     = 64         // in one retry schedule
	maxTTL        = 3650 * day // the broker's own limit
)

// extent is how large and how deep a node is once its aliases are expanded.
type extent struct{ values, depth int }

// measure sizes a node in time proportional to its text, however far its
// aliases would expand. Since it runs first, no later walk needs a budget.
func measure(n *yaml.Node, anchored map[*yaml.Node]extent) extent {
	if n.Kind == yaml.AliasNode {
		if e, ok := anchored[n.Alias]; ok {
			return e
		}
		return extent{depth: maxDepth + 1} // an alias inside its own anchor has no end
	}
	e := extent{values: 1 + len(n.Value)/bytesPerValue}
	for _, child := range n.Content {
		c := measure(child, anchored)
		e.values = min(e.values+c.values, maxValues+1)
		e.depth = max(e.depth, c.depth+1)
	}
	if n.Anchor != "" {
		anchored[n] = e
	}
	return e
}

// estimate returns about how many values a text has, at most. The parser needs
// 200 bytes for each, so a flood must be refused before it.
func estimate(text string) int {
	values := -strings.Count(text, "\r\n")
	for _, separator := range []string{"\n", "\r", "\u0085", "\u2028", "\u2029", ",", "[", "{", ":", "- ", "-\t", "?"} {
		values += strings.Count(text, separator)
	}
	return values
}

// admit counts a document against the limits, and reports whether it is within them.
func (l *loader) admit(root value) bool {
	e := measure(root.node, root.source.anchored)
	if e.depth > maxDepth {
		l.invalid(root.position(), ruleLimit, fmt.Sprintf("the document nests more than %d levels deep", maxDepth),
			"flatten it, and check that no alias stands inside its own anchor")
		return false
	}
	return l.spend(root.position(), e.values)
}

// spend counts values against their limit, and reports whether the limits still hold.
func (l *loader) spend(at Position, values int) bool {
	if l.values += values; l.values > maxValues {
		l.overflow(at, fmt.Sprintf("%d values once aliases and defaults are expanded", maxValues), "use fewer aliases of aliases")
	}
	return !l.full
}

// spendObjects is spend for the objects that a broker would hold.
func (l *loader) spendObjects(at Position, objects int) bool {
	if l.objects += objects; l.objects > maxObjects {
		l.overflow(at, fmt.Sprintf("%d queues, exchanges and bindings, generated ones included", maxObjects), "use fewer retry delays")
	}
	return !l.full
}

// spendWords is spend for the words of a key or a pattern.
func (l *loader) spendWords(at Position, key string) bool {
	if l.words += 1 + strings.Count(key, "."); l.words > maxWords {
		l.overflow(at, fmt.Sprintf("%d words in its binding keys and route patterns", maxWords), "use wildcards")
	}
	return !l.full
}

func (l *loader) overflow(at Position, limit, fix string) {
	if !l.full {
		l.invalid(at, ruleLimit, "the topology has more than "+limit, "split it by vhost, or "+fix)
	}
	l.full = true
}
