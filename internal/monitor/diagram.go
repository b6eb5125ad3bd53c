package monitor

import (
	"strings"
	"unicode/utf8"

	"github.com/amqproute/amqproute/topology/graph"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// room reserves a line of a queue's box for live figures. It is as wide as they
// can get, so that the picture keeps still while they change.
var room = strings.Repeat("0", 32)

// A queue whose name has up to nameBesideChart bytes has a chart in the last
// chartInset pixels of its first line.
const nameBesideChart, chartInset = 22, 72

// A diagram is a graph laid out, with the live figures written in.
type diagram struct {
	Width, Height float64
	// Tracing is set if a path is lit, and all else is to fade.
	Tracing bool
	Nodes   []diagramNode
	Edges   []diagramEdge
}

type diagramNode struct {
	graph.Node
	graph.Frame
	Lit, Drifted bool
	// Live is nil for anything but a queue that has been read.
	Live    *queue
	Figures []figureLine
	// ChartX is where the chart of its backlog starts, or 0 if its name leaves no room.
	ChartX float64
}

type diagramEdge struct {
	graph.Edge
	graph.Line
	Lit bool
}

// A figureLine is a line of text whose phrases each have their own tone.
type figureLine struct {
	X, Y    float64
	Phrases []phrase
}

type phrase struct{ Text, Tone string }

// newDiagram lays out g, whose details it changes. lit may be nil.
func newDiagram(g *graph.Graph, r *reading, lit *path) *diagram {
	for i, n := range g.Nodes {
		if n.Kind == graph.Queue && r.byName[n.Name] != nil {
			g.Nodes[i].Details = []string{room, room}
		}
	}
	driftedExchanges := map[string]bool{}
	for _, c := range r.drift {
		if c.Kind == reconcile.Exchange || c.Binding != nil && c.Binding.ToExchange {
			driftedExchanges[c.Name] = true
		}
	}
	picture := g.Layout()
	d := &diagram{Width: picture.Width, Height: picture.Height, Tracing: lit != nil}
	for i, n := range g.Nodes {
		node := diagramNode{
			Node: n, Frame: picture.Nodes[i], Lit: lit.passes(n), Drifted: n.Kind == graph.Exchange && driftedExchanges[n.Name],
		}
		if q := r.byName[n.Name]; n.Kind == graph.Queue && q != nil {
			for j, phrases := range q.figures() {
				node.Figures = append(node.Figures, figureLine{node.Texts[j+1].X, node.Texts[j+1].Y, fit(phrases)})
			}
			node.Live, node.Texts = q, node.Texts[:1]
			if len(n.Name) <= nameBesideChart && !q.Missing {
				node.ChartX = node.X + node.Width - chartInset
			}
		}
		d.Nodes = append(d.Nodes, node)
	}
	var onTop []diagramEdge
	for i, e := range g.Edges {
		if edge := (diagramEdge{e, picture.Edges[i], lit.follows(g.Nodes[e.From], g.Nodes[e.To])}); edge.Lit {
			onTop = append(onTop, edge)
		} else {
			d.Edges = append(d.Edges, edge)
		}
	}
	d.Edges = append(d.Edges, onTop...)
	return d
}

// figures returns the two lines of a queue's box, each with what matters most first.
func (q *queue) figures() [2][]phrase {
	if q.Missing {
		return [2][]phrase{{{"missing from the broker", "bad"}}}
	}
	depth := []phrase{{Text: q.Brief(reconcile.FigureReady) + " ready"}}
	work := []phrase{{Text: q.ConsumerPhrase()}}
	for _, c := range q.Conditions {
		switch c {
		case holdsDead:
			depth = append(depth, phrase{brief(float64(q.Dead)) + " dead", c.Tone()})
		case growing:
			depth[0] = phrase{depth[0].Text + " ↑", c.Tone()}
		case unattended:
			work[0] = phrase{"no consumer", c.Tone()}
		case drifted:
			work = append(work, phrase{"drifted", c.Tone()})
		}
	}
	if q.Retrying > 0 {
		depth = append(depth, phrase{Text: brief(float64(q.Retrying)) + " retrying"})
	}
	if q.Traffic != nil {
		work = append(work, phrase{Text: brief(q.Traffic.In) + "/s in"})
	}
	return [2][]phrase{depth, work}
}

// fit drops the last phrases until the rest, with " · " between them, fit the room.
func fit(phrases []phrase) []phrase {
	width := -3
	for i, p := range phrases {
		if width += 3 + utf8.RuneCountInString(p.Text); width > len(room) {
			return phrases[:i]
		}
	}
	return phrases
}
