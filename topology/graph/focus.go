package graph

import "slices"

// Focus returns the part of the graph around the chosen nodes: those nodes, and
// every route and exchange that leads to them. It stops at other queues, whose
// dead letters would otherwise draw in most of a large graph.
func (g *Graph) Focus(chosen func(Node) bool) *Graph {
	incoming := make([][]int, len(g.Nodes))
	for _, e := range g.Edges {
		if e.Kind != DeadLetter {
			incoming[e.To] = append(incoming[e.To], e.From)
		}
	}
	kept := make([]bool, len(g.Nodes))
	var keep func(int)
	keep = func(node int) {
		if !kept[node] {
			kept[node] = true
			for _, from := range incoming[node] {
				keep(from)
			}
		}
	}
	for i, n := range g.Nodes {
		if chosen(n) {
			keep(i)
		}
	}

	focused, places := &Graph{Nodes: []Node{}, Edges: []Edge{}}, make([]int, len(g.Nodes))
	for i, n := range g.Nodes {
		if kept[i] {
			places[i], n.Details = len(focused.Nodes), slices.Clone(n.Details)
			focused.Nodes = append(focused.Nodes, n)
		}
	}
	for _, e := range g.Edges {
		if kept[e.From] && kept[e.To] {
			e.From, e.To = places[e.From], places[e.To]
			focused.Edges = append(focused.Edges, e)
		}
	}
	return focused
}
