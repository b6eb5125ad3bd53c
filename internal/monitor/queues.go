package monitor

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology/graph"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const queuesPerPage = 50

// queueOrders give a queue's rank under each value of ?sort=, the highest first.
var queueOrders = map[string]func(*queue) float64{
	"attention": func(q *queue) float64 { return float64(q.urgency()) },
	"name":      func(*queue) float64 { return 0 },
	"ready":     func(q *queue) float64 { return float64(q.Ready) },
	"unacked":   func(q *queue) float64 { return float64(q.Unacked) },
	"retrying":  func(q *queue) float64 { return float64(q.Retrying) },
	"dead":      func(q *queue) float64 { return float64(q.Dead) },
	"consumers": func(q *queue) float64 { return float64(q.Consumers) },
	"in":        func(q *queue) float64 { return cmp.Or(q.Traffic, &reconcile.Traffic{}).In },
	"out":       func(q *queue) float64 { return cmp.Or(q.Traffic, &reconcile.Traffic{}).Out },
}

// ranked returns the queues in the given order, and by name within it.
func ranked(queues []*queue, order string) []*queue {
	rank, sorted := queueOrders[order], slices.Clone(queues)
	slices.SortFunc(sorted, func(a, b *queue) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Name, b.Name))
	})
	return sorted
}

type queuesView struct {
	Queues []*queue `json:"queues"`
	pager
	Search string `json:"-"`
	Sort   string `json:"-"`
}

func (m *Monitor) queuesView(r *request) (*queuesView, error) {
	v := &queuesView{Search: r.text("q"), Sort: cmp.Or(r.text("sort"), "attention"), Queues: []*queue{}}
	if queueOrders[v.Sort] == nil {
		return nil, mistake("sort takes one of %s", strings.Join(slices.Sorted(maps.Keys(queueOrders)), ", "))
	}
	only := condition(r.text("only"))
	if only != "" && !slices.Contains(conditions, only) {
		return nil, mistake("only takes one of %v", conditions)
	}
	var err error
	if v.pager, err = r.pager(queuesPerPage); err != nil {
		return nil, err
	}
	for _, q := range ranked(r.reading.queues, v.Sort) {
		if containsFold(q.Name, v.Search) && (only == "" || slices.Contains(q.Conditions, only)) && v.take() {
			v.Queues = append(v.Queues, q)
		}
	}
	return v, nil
}

type queueView struct {
	*queue
	History []sample           `json:"history"`
	Drift   []reconcile.Change `json:"drift"`
	Details []string           `json:"-"`
	Diagram *diagram           `json:"-"`
}

func (m *Monitor) queueView(r *request) (*queueView, error) {
	name := r.query.Get("name")
	q := r.reading.byName[name]
	if q == nil {
		return nil, failure(http.StatusNotFound, "there is no queue %q", name)
	}
	v := &queueView{queue: q, History: q.Samples, Drift: []reconcile.Change{}}
	for _, change := range r.reading.drift {
		if r.reading.model.queueOf(change) == name {
			v.Drift = append(v.Drift, change)
		}
	}
	around := r.reading.model.around([]string{name}, nil)
	if at := slices.IndexFunc(around.Nodes, func(n graph.Node) bool { return n.Kind == graph.Queue }); at >= 0 && !r.api {
		v.Details = around.Nodes[at].Details
		v.Diagram = newDiagram(around, r.reading, nil)
	}
	return v, nil
}

func containsFold(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}
