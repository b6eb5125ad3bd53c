package monitor

import (
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology/graph"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const (
	// A graph of more than drawnQueues shows only the traced queues or the most
	// urgent, until all are asked for.
	drawnQueues = 24
	// Of an exchange with more than drawnRoutes, such a graph shows only the routes that bear on it.
	drawnRoutes = 8
	shownDrift  = 30
)

type flowView struct {
	Graph   *graph.Graph       `json:"graph"`
	Queues  []*queue           `json:"queues"`
	Drift   []reconcile.Change `json:"drift"`
	Hazards []string           `json:"hazards,omitempty"`
	// Problem says why the drift, or without a file the graph, may be old.
	Problem string `json:"problem,omitempty"`
	Path    *path  `json:"path,omitempty"`

	Total     *queue   `json:"-"`
	Concerns  []tally  `json:"-"`
	Exchanges []string `json:"-"`
	Diagram   *diagram `json:"-"`
	// Drawn is how many queues the diagram has, if it is only a part. Urgent is
	// set if they were chosen because they need attention.
	Drawn   int  `json:"-"`
	Urgent  bool `json:"-"`
	Crowded bool `json:"-"`
}

// A tally counts the queues that are in one condition.
type tally struct {
	Condition condition
	Queues    int
}

func (m *Monitor) flowView(r *request) (*flowView, error) {
	model := r.reading.model
	v := &flowView{
		Graph: model.graph, Queues: append([]*queue{}, r.reading.queues...), Drift: append([]reconcile.Change{}, r.reading.drift...),
		Problem: textOf(r.reading.shapeProblem), Hazards: r.reading.hazards, Total: r.reading.total,
	}
	if text, exchange := r.text("q"), r.query.Get("exchange"); model.topo != nil && text+exchange != "" {
		v.Path = findPath(model.topo, text, exchange)
	}
	if r.api || len(model.graph.Nodes) == 0 {
		return v, nil
	}
	for _, c := range conditions {
		t := tally{Condition: c}
		for _, q := range v.Queues {
			t.Queues += one(slices.Contains(q.Conditions, c))
		}
		if t.Queues > 0 {
			v.Concerns = append(v.Concerns, t)
		}
	}
	for _, n := range model.graph.Nodes {
		if n.Kind == graph.Exchange && n.Name != "" {
			v.Exchanges = append(v.Exchanges, n.Name)
		}
	}
	drawn := model.graph.Focus(func(graph.Node) bool { return true }) // a copy
	if v.Crowded = len(model.topo.Queues) > drawnQueues; v.Crowded && r.text("all") == "" {
		names, urgent := v.worthDrawing(model)
		v.Drawn, v.Urgent, drawn = len(names), urgent, model.around(names, v.Path)
	}
	v.Diagram = newDiagram(drawn, r.reading, v.Path)
	return v, nil
}

// worthDrawing chooses the queues to draw of a large graph.
func (v *flowView) worthDrawing(m *model) (names []string, urgent bool) {
	if v.Path != nil && len(v.Path.Queues) > 0 {
		return v.Path.Queues, false
	}
	for _, q := range ranked(v.Queues, "attention") {
		if _, drawable := m.topo.Queue(q.Name); drawable && q.urgency() > 0 {
			names = append(names, q.Name)
		}
	}
	if urgent = names != nil; !urgent {
		for _, q := range m.topo.Queues {
			names = append(names, q.Name)
		}
	}
	return names[:min(len(names), drawnQueues)], urgent
}

// ShownDrift is the start of Drift, with the file's own objects before generated ones.
func (v *flowView) ShownDrift() []reconcile.Change {
	sorted := slices.Clone(v.Drift)
	slices.SortStableFunc(sorted, func(a, b reconcile.Change) int { return one(a.Generated) - one(b.Generated) })
	return sorted[:min(len(sorted), shownDrift)]
}

var sampleName = strings.NewReplacer("*", "x", "#", "x")

// around returns a copy of the part of the graph that holds the queues, the
// path, which may be nil, and what leads to them.
func (m *model) around(queues []string, lit *path) *graph.Graph {
	chosen := map[string]bool{}
	for _, name := range queues {
		chosen[name] = true
	}
	routesTo := map[int]int{}
	for _, e := range m.graph.Edges {
		routesTo[e.To] += one(e.Kind == graph.Route)
	}
	edges := slices.DeleteFunc(slices.Clone(m.graph.Edges), func(e graph.Edge) bool {
		route, to := m.graph.Nodes[e.From], m.graph.Nodes[e.To]
		if e.Kind != graph.Route || to.Kind == graph.Queue || routesTo[e.To] <= drawnRoutes || lit.passes(route) {
			return false
		}
		exchange, key, _ := m.topo.Router().Resolve(sampleName.Replace(route.Name))
		return !slices.ContainsFunc(m.topo.Router().AppendQueues(nil, exchange, key, nil), func(q string) bool { return chosen[q] })
	})
	return (&graph.Graph{Nodes: m.graph.Nodes, Edges: edges}).Focus(func(n graph.Node) bool {
		return n.Kind == graph.Queue && chosen[n.Name] || lit.passes(n)
	})
}
