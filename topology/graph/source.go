package graph

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/amqproute/amqproute/internal/printable"
)

// A look is how a kind of node appears, in every format.
type look struct {
	fill, stroke string
	mermaid      string // a format for the quoted label
	dot          string
	radius       int // of the corners in SVG
}

var looks = map[NodeKind]look{
	Task:     {"#f4f4f5", "#71717a", `>"%s"]`, `shape=note style=filled`, 0},
	Exchange: {"#fef3c7", "#b45309", `(["%s"])`, `shape=box style="filled,rounded"`, 16},
	Queue:    {"#dbeafe", "#1d4ed8", `["%s"]`, `shape=box style=filled`, 3},
}

func (n Node) lines() []string { return append([]string{n.title()}, n.Details...) }

// dashed reports whether the edge is off the usual way of a message.
func (e Edge) dashed() bool { return e.Kind == Alternate || e.Kind == DeadLetter }

// Mermaid returns the graph as the source of a Mermaid flowchart.
func (g *Graph) Mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart LR\n")
	for i, n := range g.Nodes {
		shape := fmt.Sprintf(looks[n.Kind].mermaid, joinLines(n.lines(), "<br>", mermaidText))
		fmt.Fprintf(&out, "  n%d%s:::%s\n", i, shape, n.Kind)
	}
	for _, e := range g.Edges {
		arrow := "-->"
		if e.dashed() {
			arrow = "-.->"
		}
		if len(e.Labels) > 0 {
			arrow += `|"` + joinLines(e.shortLabels(), "<br>", mermaidText) + `"|`
		}
		fmt.Fprintf(&out, "  n%d %s n%d\n", e.From, arrow, e.To)
	}
	for _, kind := range []NodeKind{Task, Exchange, Queue} {
		fmt.Fprintf(&out, "  classDef %s fill:%s,stroke:%s,color:%s\n", kind, looks[kind].fill, looks[kind].stroke, inkColor)
	}
	return out.String()
}

// mermaidText writes as an entity whatever Mermaid, Markdown or HTML might act on.
func mermaidText(s string) string {
	var out strings.Builder
	previous := ' '
	for i, r := range s {
		word := unicode.IsLetter(previous) || unicode.IsDigit(previous)
		// Mermaid reads "- x" and "1. x" as lists, and "direction LR" as a statement.
		plain := unicode.IsLetter(r) || unicode.IsDigit(r) || r == ',' || r == '=' || r == '/' ||
			r == '-' && word || r == '.' && unicode.IsLetter(previous) || r == ' ' && i > 0 && !strings.HasSuffix(s[:i], "direction")
		if plain {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
		previous = r
	}
	return out.String()
}

// DOT returns the graph as source for Graphviz.
func (g *Graph) DOT() string {
	var out strings.Builder
	out.WriteString("digraph topology {\n  rankdir=LR\n  node [fontname=Helvetica fontsize=11]\n  edge [fontname=Helvetica fontsize=10]\n")
	for i, n := range g.Nodes {
		l := looks[n.Kind]
		fmt.Fprintf(&out, "  n%d [label=\"%s\" %s fillcolor=%q color=%q]\n", i, joinLines(n.lines(), `\n`, dotText.Replace), l.dot, l.fill, l.stroke)
	}
	for _, e := range g.Edges {
		style := ""
		if e.dashed() {
			style = " style=dashed"
		}
		fmt.Fprintf(&out, "  n%d -> n%d [label=\"%s\"%s]\n", e.From, e.To, joinLines(e.shortLabels(), `\n`, dotText.Replace), style)
	}
	out.WriteString("}\n")
	return out.String()
}

// dotText also covers the ampersand, since Graphviz reads entities in a label.
var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func joinLines(lines []string, separator string, escape func(string) string) string {
	escaped := make([]string, len(lines))
	for i, line := range lines {
		escaped[i] = escape(printable.Line(line))
	}
	return strings.Join(escaped, separator)
}
