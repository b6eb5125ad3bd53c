package graph

import (
	"fmt"
	"html"
	"strings"
)

const (
	inkColor   = "#18181b"
	mutedColor = "#52525b"
	edgeColor  = "#71717a"
	deadColor  = "#b91c1c"

	margin = 20
)

// SVG returns the graph's [Graph.Layout] as an image with no script or style
// sheet. Tooltips hold the text that did not fit.
func (g *Graph) SVG() string {
	p := g.Layout()
	var out strings.Builder
	w, h := p.Width+2*margin, p.Height+2*margin
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="%d %[3]d %.0[1]f %.0[2]f" `+
		`font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="%[4]d" fill="%s">`+"\n",
		w, h, -margin, fontSize, mutedColor)
	fmt.Fprintf(&out, `<rect x="%d" y="%[1]d" width="%.0f" height="%.0f" fill="#fff"/>`+"\n", -margin, w, h)
	for i, e := range g.Edges {
		drawEdge(&out, e, p.Edges[i])
	}
	for i, n := range g.Nodes {
		drawNode(&out, n, p.Nodes[i])
	}
	out.WriteString("</svg>\n")
	return out.String()
}

func drawNode(out *strings.Builder, n Node, f Frame) {
	look, outline := looks[n.Kind], ""
	if n.Generated {
		outline = ` stroke-dasharray="3 2"`
	}
	fmt.Fprintf(out, `<g class="node %s"><title>%[1]s %s</title>`, n.Kind, joinLines(n.lines(), "\n", html.EscapeString))
	fmt.Fprintf(out, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="%d" fill="%s" stroke="%s"%s/>`,
		f.X, f.Y, f.Width, f.Height, look.radius, look.fill, look.stroke, outline)
	drawTexts(out, f.Texts[:1], ` font-weight="bold" fill="`+inkColor+`"`)
	drawTexts(out, f.Texts[1:], "")
	out.WriteString("</g>\n")
}

func drawEdge(out *strings.Builder, e Edge, l Line) {
	color, dashes := edgeColor, ""
	if e.dashed() {
		dashes = ` stroke-dasharray="5 3"`
	}
	if e.Kind == DeadLetter {
		color = deadColor
	}
	fmt.Fprintf(out, `<g class="edge %s">`, e.Kind)
	if len(e.Labels) > 0 {
		fmt.Fprintf(out, "<title>%s</title>", joinLines(e.Labels, "\n", html.EscapeString))
	}
	fmt.Fprintf(out, `<path d="%s" fill="none" stroke="%s"%s/><path d="%s" fill="%[2]s"/>`, l.Path, color, dashes, l.Arrow)
	drawTexts(out, l.Texts, "")
	out.WriteString("</g>\n")
}

func drawTexts(out *strings.Builder, texts []Text, attributes string) {
	for _, t := range texts {
		fmt.Fprintf(out, `<text x="%.0f" y="%.0f"%s>%s</text>`, t.X, t.Y, attributes, html.EscapeString(t.Text))
	}
}
