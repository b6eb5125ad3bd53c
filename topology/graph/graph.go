// Package graph draws a topology: as a tree for the terminal, as Mermaid or DOT
// source, or as SVG. In every form, names stay text whatever they contain.
//
// The SVG is laid out here (layout.go) in close to linear time. Linking an
// embedded Graphviz would slow the start of every program that can draw.
package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// NodeKind says what a node stands for.
type NodeKind string

// The kinds of node.
const (
	Task     NodeKind = "task" // the pattern of a route
	Exchange NodeKind = "exchange"
	Queue    NodeKind = "queue"
)

// EdgeKind says why messages pass along an edge.
type EdgeKind string

// The kinds of edge.
const (
	Route      EdgeKind = "route"
	Binding    EdgeKind = "binding"
	Alternate  EdgeKind = "alternate"
	DeadLetter EdgeKind = "dead_letter"
)

// Node is a task pattern, an exchange or a queue.
type Node struct {
	Kind NodeKind `json:"kind"`
	Name string   `json:"name"`
	// Details are drawn below the name, one a line. A caller may add its own.
	Details []string `json:"details,omitempty"`
	// Generated is set on what amqproute adds to the file's objects.
	Generated bool `json:"generated,omitempty"`
	// Queue is the queue of the file that the node is, or was generated for.
	Queue string `json:"queue,omitempty"`
}

// Edge is a way that messages take. All the bindings between two nodes are one edge.
type Edge struct {
	Kind EdgeKind `json:"kind"`
	// From and To are places in Graph.Nodes.
	From int `json:"from"`
	To   int `json:"to"`
	// Labels say which messages: one for each key or set of headers.
	Labels []string `json:"labels,omitempty"`
}

// Graph is a topology as nodes and edges, in the order of the file.
type Graph struct {
	Nodes []Node `json:"nodes"`
	Edges []Edge `json:"edges"`
}

// Options choose what is drawn.
type Options struct {
	// Generated draws retry queues, dead queues, inlets and the delay ladder as
	// nodes. By default they are folded into their queue's details.
	Generated bool
}

// New builds the graph of a topology.
func New(topo *topology.Topology, options Options) *Graph {
	b := builder{
		Graph: &Graph{Nodes: []Node{}, Edges: []Edge{}}, topo: topo, unfolded: options.Generated,
		nodes: map[nodeID]int{}, edges: map[edgeID]int{}, types: map[string]routing.Kind{},
	}
	b.addNodes()
	b.addRoutes()
	b.addBindings()
	b.addFallbacks()
	return b.Graph
}

type nodeID struct {
	kind NodeKind
	name string
}

type edgeID struct {
	kind     EdgeKind
	from, to int
}

type builder struct {
	*Graph
	topo     *topology.Topology
	unfolded bool
	nodes    map[nodeID]int
	edges    map[edgeID]int
	types    map[string]routing.Kind
}

func (b *builder) shows(p topology.Purpose) bool { return b.unfolded || !p.Generated() }

func (b *builder) add(n Node) int {
	b.nodes[nodeID{n.Kind, n.Name}] = len(b.Nodes)
	b.Nodes = append(b.Nodes, n)
	return len(b.Nodes) - 1
}

// find returns a node's place, and adds one for a name that the file only mentions.
func (b *builder) find(kind NodeKind, name string) int {
	if i, ok := b.nodes[nodeID{kind, name}]; ok {
		return i
	}
	detail := "not in the file"
	if name == "" || strings.HasPrefix(name, "amq.") {
		detail = "built in"
	}
	return b.add(Node{Kind: kind, Name: name, Details: []string{detail}})
}

func (b *builder) connect(kind EdgeKind, from, to int, label string) {
	i, ok := b.edges[edgeID{kind, from, to}]
	if !ok {
		i = len(b.Edges)
		b.edges[edgeID{kind, from, to}] = i
		b.Edges = append(b.Edges, Edge{Kind: kind, From: from, To: to})
	}
	if label != "" {
		b.Edges[i].Labels = append(b.Edges[i].Labels, label)
	}
}

func (b *builder) addNodes() {
	for _, e := range b.topo.Objects().Exchanges {
		b.types[e.Name] = e.Type
		if b.shows(e.Purpose) {
			summary := phrases{string(e.Type)}.and(e.Internal, "internal").and(e.External, "external").and(!e.Durable, "transient")
			b.add(Node{Kind: Exchange, Name: e.Name, Details: []string{summary.String()}, Generated: e.Generated(), Queue: e.Owner})
		}
	}
	for _, q := range b.topo.Objects().Queues {
		if b.shows(q.Purpose) {
			n := Node{Kind: Queue, Name: q.Name, Details: b.queueDetails(q), Generated: q.Generated(), Queue: q.Name}
			if n.Generated {
				n.Queue = q.Owner
			}
			b.add(n)
		}
	}
}

func (b *builder) queueDetails(q topology.QueueObject) []string {
	summary := phrases{}.and(!q.External, string(q.Type)).and(q.External, "external").and(!q.Durable, "transient")
	settings := b.topo.Resolver().Queue(q)
	if ttl := settings.MessageTTL; ttl.IsSet() {
		summary = append(summary, "ttl "+topology.FormatDuration(ttl.Value))
	}
	if limit := settings.MaxLength; limit.IsSet() {
		summary = append(summary, fmt.Sprint("max ", limit.Value))
	}
	declared, ok := b.topo.Queue(q.Name)
	if !ok || b.unfolded {
		return []string{summary.String()}
	}
	_, parks := declared.DeadQueue()
	details := []string{summary.and(parks, "dead queue").String()}
	if retries := declared.Retry.MaxRetries(); retries > 0 {
		var schedule strings.Builder
		schedule.WriteString("retry")
		for _, delay := range declared.Retry.Delays {
			schedule.WriteString(" " + topology.FormatDuration(delay))
		}
		if repeats := retries - len(declared.Retry.Delays) + 1; repeats > 1 {
			schedule.WriteString(" ×" + strconv.Itoa(repeats))
		}
		details = append(details, schedule.String())
	}
	return details
}

func (b *builder) addRoutes() {
	for _, r := range b.topo.Routes {
		task, label := b.add(Node{Kind: Task, Name: r.Task}), ""
		if r.FixedKey {
			label = "key " + spellKey(r.Key)
		}
		switch {
		case r.Queue == "":
			b.connect(Route, task, b.find(Exchange, r.Exchange), label)
		case b.unfolded:
			b.connect(Route, task, b.find(Exchange, topology.Inlet(r.Queue)), label)
		default:
			b.connect(Route, task, b.find(Queue, r.Queue), label)
		}
	}
}

func (b *builder) addBindings() {
	for _, binding := range b.topo.Objects().Bindings {
		if !b.shows(binding.Purpose) {
			continue
		}
		kind := Queue
		if binding.ToExchange {
			kind = Exchange
		}
		b.connect(Binding, b.find(Exchange, binding.Source), b.find(kind, binding.Destination), b.bindingLabel(binding))
	}
	for i := range b.Edges { // bindings that differ only in arguments that play no part
		seen := map[string]bool{}
		b.Edges[i].Labels = slices.DeleteFunc(b.Edges[i].Labels, func(label string) bool {
			repeated := seen[label]
			seen[label] = true
			return repeated
		})
	}
}

func (b *builder) bindingLabel(binding topology.BindingObject) string {
	switch kind := b.types[binding.Source]; {
	case kind == routing.Fanout || binding.Source == "amq.fanout":
		return ""
	case kind != routing.Headers && binding.Source != "amq.headers" && binding.Source != "amq.match":
		return spellKey(binding.Key)
	}
	rule := routing.NewHeaderRule(binding.Arguments)
	var tests []string
	for _, name := range rule.Names {
		tests = append(tests, fmt.Sprintf("%s=%v", name, binding.Arguments[name]))
	}
	if rule.Any {
		return strings.Join(tests, " or ")
	}
	return strings.Join(tests, " and ")
}

// addFallbacks adds the ways of messages that match nothing, or that a queue gives up on.
func (b *builder) addFallbacks() {
	for _, e := range b.topo.Objects().Exchanges {
		if alternate := b.topo.Resolver().Exchange(e).Alternate.Value; alternate != "" && b.shows(e.Purpose) {
			b.connect(Alternate, b.find(Exchange, e.Name), b.find(Exchange, alternate), "unmatched")
		}
	}
	for _, q := range b.topo.Objects().Queues {
		declared, isDeclared := b.topo.Queue(q.Name)
		if isDeclared && b.unfolded {
			b.addConsumerMoves(declared)
		}
		settings := b.topo.Resolver().Queue(q)
		exchange, ok := settings.DeadLetterExchange.Value, settings.DeadLetterExchange.IsSet()
		if !ok || !b.unfolded && (!isDeclared || declared.DeadLetter.Mode == topology.Auto) {
			continue
		}
		switch key, hasKey := settings.DeadLetterKey.Value, settings.DeadLetterKey.IsSet(); {
		case exchange == "" && hasKey:
			b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Queue, key), "dead letters")
		case hasKey:
			b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Exchange, exchange), "dead letters as "+spellKey(key))
		case q.Generated():
			b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Exchange, exchange), "when due")
		default:
			b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Exchange, exchange), "dead letters")
		}
	}
}

// addConsumerMoves adds the ways on which our consumer, and not the broker, sends what failed.
func (b *builder) addConsumerMoves(q *topology.Queue) {
	for _, delay := range q.RetryDelays() {
		name, _ := q.RetryQueue(delay)
		b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Exchange, topology.Inlet(name)), "retry")
	}
	if name, ok := q.DeadQueue(); ok && q.DeadLetter.Mode != topology.Auto {
		b.connect(DeadLetter, b.find(Queue, q.Name), b.find(Exchange, topology.Inlet(name)), "dead letters")
	}
}

func spellKey(key string) string { return cmp.Or(key, `""`) }

// phrases is a list that reads "a, b, c".
type phrases []string

func (p phrases) and(holds bool, phrase string) phrases {
	if holds {
		return append(p, phrase)
	}
	return p
}

func (p phrases) String() string { return strings.TrimPrefix(strings.Join(p, ", "), ", ") }

// title is the name to show.
func (n Node) title() string { return cmp.Or(n.Name, "(default exchange)") }

// maxLabels is how many of an edge's labels a picture has room for.
const maxLabels = 5

func (e Edge) shortLabels() []string {
	if len(e.Labels) <= maxLabels {
		return e.Labels
	}
	return append(e.Labels[:maxLabels-1:maxLabels-1], fmt.Sprintf("and %d more", len(e.Labels)-maxLabels+1))
}

// outgoing lists, for each node, the places of the edges that leave it.
func (g *Graph) outgoing() [][]int {
	out := make([][]int, len(g.Nodes))
	for i, e := range g.Edges {
		out[e.From] = append(out[e.From], i)
	}
	return out
}
