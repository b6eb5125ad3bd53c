package graph

import (
	"fmt"
	"strings"

	"golang.org/x/text/width"

	"github.com/amqproute/amqproute/internal/printable"
)

const (
	fontSize    = 12
	cellWidth   = 7.3 // of a monospaced font at that size
	lineHeight  = 15
	descent     = 4
	padding     = 12
	arrowLength = 8
	longestText = 56 // characters
)

// Picture is a graph laid out from left to right, for whoever draws it. Its
// units are pixels from the top left, and it allows for a 12px monospaced font.
type Picture struct {
	Width, Height float64
	Nodes         []Frame // one for each of Graph.Nodes
	Edges         []Line  // one for each of Graph.Edges
}

// Frame is a node's rectangle, with its name and then its details.
type Frame struct {
	X, Y, Width, Height float64
	Texts               []Text
}

// Line is an edge as SVG path data, with its labels.
type Line struct {
	Path, Arrow string
	Texts       []Text
}

// Text is one line, cut to fit and free of control characters. Its baseline starts at X, Y.
type Text struct {
	X, Y float64
	Text string
}

// Layout places the graph so that no node or label covers another. A node is as
// large as its name and details need, so a further detail reserves room.
func (g *Graph) Layout() *Picture {
	nodes, labels := make([]size, len(g.Nodes)), make([]size, len(g.Edges))
	for i, n := range g.Nodes {
		s := textSize(n.lines())
		nodes[i] = size{s.w + 2*padding, s.h + padding}
	}
	for i, e := range g.Edges {
		// The line runs through the middle of the box, and the text stands above it.
		s := textSize(e.shortLabels())
		labels[i] = size{s.w, 2 * s.h}
	}
	l := g.arrange(nodes, labels)

	p := &Picture{Width: l.w, Height: l.h, Nodes: make([]Frame, len(nodes)), Edges: make([]Line, len(labels))}
	for i, b := range l.nodes {
		top := b.y - b.h/2
		p.Nodes[i] = Frame{b.x, top, b.w, b.h, texts(g.Nodes[i].lines(), b.x+padding, top+padding/2)}
	}
	for i, w := range l.ways {
		label := w.boxes[1]
		path, arrow := w.trace()
		p.Edges[i] = Line{path, arrow, texts(g.Edges[i].shortLabels(), label.x, label.y-label.h/2)}
	}
	return p
}

func texts(lines []string, left, top float64) []Text {
	placed := make([]Text, len(lines))
	for i, line := range lines {
		placed[i] = Text{left, top + float64(i+1)*lineHeight - descent, shown(line)}
	}
	return placed
}

func shown(text string) string { return printable.Cut(printable.Line(text), longestText) }

func textSize(lines []string) size {
	widest := 0
	for _, line := range lines {
		cells := 0
		for _, r := range shown(line) {
			cells++
			if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
				cells++
			}
		}
		widest = max(widest, cells)
	}
	return size{float64(widest) * cellWidth, float64(len(lines)) * lineHeight}
}

// trace returns the path data of an edge's line and of its arrowhead.
func (w way) trace() (line, arrow string) {
	first, last := w.boxes[0], w.boxes[len(w.boxes)-1]
	x, y, endY := first.x+first.w, first.y, last.y
	loop := first == last
	const head = "M%.0f %.0fl%d -4v8z"
	arrow = fmt.Sprintf(head, last.x, endY, -arrowLength)
	if w.backward || loop { // beside the edges that run forward
		y, endY = y+arrowLength, endY+arrowLength
		arrow = fmt.Sprintf(head, x, y, arrowLength)
	}
	var d strings.Builder
	straight := func(toX float64) {
		x = toX
		fmt.Fprintf(&d, "H%.0f", x)
	}
	curve := func(toX, toY float64) {
		fmt.Fprintf(&d, "C%.0f %.0f %.0[1]f %.0[3]f %.0[4]f %.0[3]f", (x+toX)/2, y, toY, toX)
		x, y = toX, toY
	}
	fmt.Fprintf(&d, "M%.0f %.0f", x, y)
	straight(x + arrowLength)
	for _, b := range w.boxes[1 : len(w.boxes)-1] {
		curve(b.x, b.y)
		straight(b.x + b.w)
	}
	if loop {
		straight(w.boxes[1].x)
		curve(first.x+first.w, first.y-arrowLength)
	} else {
		curve(last.x-arrowLength, endY)
		straight(last.x)
	}
	return d.String(), arrow
}
