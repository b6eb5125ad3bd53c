package graph

import (
	"cmp"
	"slices"
)

// The layout is the layered kind, from left to right. Nodes stand in the even
// columns. Each edge has a box for its label in the next column, and an empty
// one in every further column that it crosses, so nothing lies on anything else.
const (
	nodeGap    = 14
	labelGap   = 6
	partGap    = 36
	minWidth   = 900 // to which unconnected parts are set side by side
	sweeps     = 4
	longestWay = 64 // columns; a longer edge goes straight, which keeps the work linear
)

type size struct{ w, h float64 }

// A box is a place in the picture.
type box struct {
	size
	x, y        float64 // of the middle of its left side
	gap         float64 // that it wants above and below
	column      int
	left, right []*box
	rank        float64 // by which its column is sorted
	part        *part
}

// A way is the boxes that an edge passes, from left to right. The second holds its label.
type way struct {
	boxes    []*box
	backward bool // the edge runs from the last box to the first
}

// A part is a set of connected boxes.
type part struct {
	columns [][]*box
	size
}

type layout struct {
	nodes []*box
	ways  []way
	size
}

// arrange places boxes of the given sizes for the nodes and the edges' labels.
func (g *Graph) arrange(nodes, labels []size) *layout {
	l := &layout{nodes: make([]*box, len(nodes)), ways: make([]way, len(labels))}
	for i, column := range g.columns() {
		l.nodes[i] = &box{size: nodes[i], gap: nodeGap, column: 2 * column}
	}
	for i, e := range g.Edges {
		l.ways[i] = newWay(l.nodes[e.From], l.nodes[e.To], labels[i])
	}
	var parts []*part
	for _, node := range l.nodes {
		if node.part == nil {
			p := gather(node)
			p.order()
			p.align()
			p.spread()
			parts = append(parts, p)
		}
	}
	l.pack(parts)
	return l
}

// columns puts each node to the right of those that lead to it, except along
// the edges that close a cycle.
func (g *Graph) columns() []int {
	out, fed := g.outgoing(), make([]bool, len(g.Nodes))
	for _, e := range g.Edges {
		fed[e.To] = fed[e.To] || !e.dashed()
	}
	// A depth-first search finishes a node after all that it leads to.
	finished, seen := make([]int, 0, len(g.Nodes)), make([]bool, len(g.Nodes))
	var visit func(int)
	visit = func(node int) {
		if seen[node] {
			return
		}
		seen[node] = true
		for _, edge := range out[node] {
			visit(g.Edges[edge].To)
		}
		finished = append(finished, node)
	}
	for _, starts := range []func(int) bool{
		func(node int) bool { return g.Nodes[node].Kind == Task },
		func(node int) bool { return !fed[node] && !g.Nodes[node].Generated },
		func(int) bool { return true },
	} {
		for node := range g.Nodes {
			if starts(node) {
				visit(node)
			}
		}
	}

	columns, placed, led := make([]int, len(g.Nodes)), make([]bool, len(g.Nodes)), make([]bool, len(g.Nodes))
	for _, node := range slices.Backward(finished) {
		placed[node] = true
		for _, edge := range out[node] {
			if to := g.Edges[edge].To; !placed[to] {
				columns[to], led[to] = max(columns[to], columns[node]+1), true
			}
		}
	}
	for node, edges := range out { // a node that nothing leads to moves up to its nearest successor
		nearest := len(g.Nodes)
		for _, edge := range edges {
			if to := g.Edges[edge].To; to != node {
				nearest = min(nearest, columns[to])
			}
		}
		if !led[node] && nearest < len(g.Nodes) {
			columns[node] = max(nearest-1, 0)
		}
	}
	return columns
}

func newWay(from, to *box, label size) way {
	w := way{backward: from.column > to.column}
	if w.backward {
		from, to = to, from
	}
	w.boxes = []*box{from, {size: label, gap: labelGap, column: from.column + 1}}
	for column := from.column + 2; column < to.column && to.column-from.column <= longestWay; column++ {
		w.boxes = append(w.boxes, &box{gap: labelGap, column: column})
	}
	w.boxes = append(w.boxes, to)
	for i, b := range w.boxes[1:] {
		if before := w.boxes[i]; before.column < b.column { // not so at the end of a loop
			before.right, b.left = append(before.right, b), append(b.left, before)
		}
	}
	return w
}

// gather collects the part that a box belongs to. Going depth first, it lines
// up a tree without a crossing.
func gather(first *box) *part {
	p := &part{}
	var visit func(*box)
	visit = func(b *box) {
		if b.part != nil {
			return
		}
		b.part = p
		for len(p.columns) <= b.column {
			p.columns = append(p.columns, nil)
		}
		b.y = float64(len(p.columns[b.column]))
		p.columns[b.column] = append(p.columns[b.column], b)
		for _, next := range slices.Concat(b.right, b.left) {
			visit(next)
		}
	}
	visit(first)
	return p
}

func leftward(b *box) []*box  { return b.left }
func rightward(b *box) []*box { return b.right }

// pull is the median height of a box's neighbours, or its own if it has none.
func pull(b *box, neighbours []*box) float64 {
	switch len(neighbours) {
	case 0:
		return b.y
	case 1:
		return neighbours[0].y
	}
	heights := make([]float64, len(neighbours))
	for i, n := range neighbours {
		heights[i] = n.y
	}
	slices.Sort(heights)
	return (heights[(len(heights)-1)/2] + heights[len(heights)/2]) / 2
}

// sweep visits the columns from right to left and back, each with the
// neighbours in the column before.
func (p *part) sweep(visit func(column []*box, neighbours func(*box) []*box)) {
	for range sweeps {
		for _, column := range slices.Backward(p.columns) {
			visit(column, rightward)
		}
		for _, column := range p.columns {
			visit(column, leftward)
		}
	}
}

// order sorts each column by where its neighbours are, which undoes crossings.
// Meanwhile, y is the share of its column that lies above a box.
func (p *part) order() {
	number := func(column []*box) {
		for i, b := range column {
			b.y = (float64(i) + 0.5) / float64(len(column))
		}
	}
	for _, column := range p.columns {
		number(column)
	}
	p.sweep(func(column []*box, neighbours func(*box) []*box) {
		// Boxes with no neighbour on that side keep their places.
		movable := slices.DeleteFunc(slices.Clone(column), func(b *box) bool { return len(neighbours(b)) == 0 })
		for _, b := range movable {
			b.rank = pull(b, neighbours(b))
		}
		slices.SortStableFunc(movable, func(a, b *box) int { return cmp.Compare(a.rank, b.rank) })
		for i, b := range column {
			if len(neighbours(b)) > 0 {
				column[i], movable = movable[0], movable[1:]
			}
		}
		number(column)
	})
}

// align moves each box as near to the height of its neighbours as the others allow.
func (p *part) align() {
	for _, column := range p.columns {
		settle(column, func(*box) float64 { return 0 })
	}
	p.sweep(func(column []*box, neighbours func(*box) []*box) {
		settle(column, func(b *box) float64 { return pull(b, neighbours(b)) })
	})
	for i, v := range slices.Backward(p.columns) { // a label stands level with where its edge ends
		if i%2 == 1 {
			settle(v, func(b *box) float64 {
				if len(b.right) == 1 && len(b.right[0].left) <= len(b.left[0].right) {
					return b.right[0].y
				}
				return b.left[0].y
			})
		}
	}
}

// settle gives a column the heights closest to the wanted ones that keep its
// order and its gaps. Boxes that push each other move as one run.
func settle(column []*box, wanted func(*box) float64) {
	type run struct{ sum, count float64 }
	var runs []run
	offsets := make([]float64, len(column))
	for i, b := range column {
		if i > 0 {
			above := column[i-1]
			offsets[i] = offsets[i-1] + (above.h+above.gap+b.h+b.gap)/2
		}
		r := run{wanted(b) - offsets[i], 1}
		for len(runs) > 0 && runs[len(runs)-1].sum/runs[len(runs)-1].count > r.sum/r.count {
			last := runs[len(runs)-1]
			r, runs = run{r.sum + last.sum, r.count + last.count}, runs[:len(runs)-1]
		}
		runs = append(runs, r)
	}
	i := 0
	for _, r := range runs {
		for range int(r.count) {
			column[i].y = r.sum/r.count + offsets[i]
			i++
		}
	}
}

// spread sets the columns side by side, further apart where edges are steep,
// and puts the part's corner at the origin.
func (p *part) spread() {
	all := slices.Concat(p.columns...)
	top, bottom := all[0].y, all[0].y
	for _, b := range all {
		top, bottom = min(top, b.y-b.h/2), max(bottom, b.y+b.h/2)
	}
	p.h = bottom - top
	for _, column := range p.columns {
		width, rise := 0.0, 0.0
		for _, b := range column {
			width = max(width, b.w)
			for _, before := range b.left {
				rise = max(rise, b.y-before.y, before.y-b.y)
			}
		}
		if p.w > 0 {
			p.w += min(28+rise/6, 260)
		}
		for _, b := range column {
			b.x, b.w = p.w, width
		}
		p.w += width
	}
	for _, b := range all {
		b.y -= top
	}
}

// pack sets the parts in rows, in their order.
func (l *layout) pack(parts []*part) {
	limit := float64(minWidth)
	for _, p := range parts {
		limit = max(limit, p.w)
	}
	x, y := 0.0, 0.0
	for _, p := range parts {
		if x > 0 && x+p.w > limit {
			x, y = 0, l.h+partGap
		}
		for _, b := range slices.Concat(p.columns...) {
			b.x, b.y = b.x+x, b.y+y
		}
		l.w, l.h = max(l.w, x+p.w), max(l.h, y+p.h)
		x += p.w + partGap
	}
}
