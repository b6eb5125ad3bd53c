package graph

import (
	"strings"

	"github.com/amqproute/amqproute/internal/printable"
)

// maxDepth bounds the indentation. A longer chain continues as a tree of its own.
const maxDepth = 12

// Tree returns the graph as text for a terminal: the routes in their order,
// then each exchange with what it leads to, then the queues that nothing feeds.
func (g *Graph) Tree() string {
	t := tree{Graph: g, out: g.outgoing(), shown: make([]bool, len(g.Nodes))}
	fed := make([]bool, len(g.Nodes))
	var routes []Edge
	for _, e := range g.Edges {
		if e.Kind == Route {
			routes = append(routes, e)
			t.shown[e.From] = true
		} else if e.Kind != DeadLetter {
			fed[e.To] = true
		}
	}
	if len(routes) > 0 {
		t.line("routes")
	}
	for i, e := range routes {
		branch, _ := branches(i, len(routes))
		target := g.Nodes[e.To]
		destination := append([]string{string(target.Kind) + " " + target.title()}, e.Labels...)
		t.line(branch + g.Nodes[e.From].Name + " → " + strings.Join(destination, ", "))
	}
	for i, n := range g.Nodes {
		if !fed[i] && n.Kind == Exchange {
			t.root(i)
		}
	}
	for i := range g.Nodes { // exchanges that only a cycle leads to, and then queues
		t.root(i)
	}
	return t.text.String()
}

type tree struct {
	*Graph
	out      [][]int
	shown    []bool
	deferred []int // nodes that lay too deep
	afterOne bool  // the previous tree was a single line
	text     strings.Builder
}

func (t *tree) line(text string) {
	t.text.WriteString(printable.Line(text))
	t.text.WriteByte('\n')
}

func (t *tree) root(first int) {
	for t.deferred = append(t.deferred, first); len(t.deferred) > 0; t.deferred = t.deferred[1:] {
		node := t.deferred[0]
		if t.shown[node] {
			continue
		}
		single := len(t.out[node]) == 0
		if t.text.Len() > 0 && (!single || !t.afterOne) {
			t.line("")
		}
		t.afterOne = single
		t.line(t.describe(node))
		t.children(node, "", 1)
	}
}

func (t *tree) describe(node int) string {
	n := t.Nodes[node]
	return string(n.Kind) + " " + n.title() + " (" + strings.Join(n.Details, ", ") + ")"
}

func (t *tree) children(node int, indent string, depth int) {
	t.shown[node] = true
	for i, edge := range t.out[node] {
		e := t.Edges[edge]
		branch, trunk := branches(i, len(t.out[node]))
		lead := indent + branch
		if len(e.Labels) > 0 {
			lead += strings.Join(e.Labels, ", ") + " → "
		}
		target := t.Nodes[e.To]
		switch leaf := len(t.out[e.To]) == 0; {
		case t.shown[e.To] && !leaf:
			t.line(lead + string(target.Kind) + " " + target.title() + " (see above)")
		case depth == maxDepth && !leaf:
			t.line(lead + string(target.Kind) + " " + target.title() + " (see below)")
			t.deferred = append(t.deferred, e.To)
		default:
			t.line(lead + t.describe(e.To))
			t.children(e.To, indent+trunk, depth+1)
		}
	}
}

// branches returns what precedes the i-th of n children, and what precedes its own children.
func branches(i, n int) (branch, trunk string) {
	if i == n-1 {
		return "└─ ", "   "
	}
	return "├─ ", "│  "
}
