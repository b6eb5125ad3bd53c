package topology

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The limits of a topology. docs/topology.md states them.
const (
	maxSize       = 32 << 20  // bytes in all files together
	maxValues     = 4_000_000 // keys and values in all files, once aliases are expanded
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

// spend counts values against the limit, and reports whether it still holds.
func (l *loader) spend(at Position, values int) bool {
	within := l.values <= maxValues
	l.values = min(l.values+values, maxValues+1)
	if within && l.values > maxValues {
		l.invalid(at, ruleLimit, fmt.Sprintf("the topology has more than %d values once aliases and defaults are expanded", maxValues),
			"split it by vhost, or use fewer aliases of aliases")
	}
	return l.values <= maxValues
}
