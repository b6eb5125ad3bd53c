package monitor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/graph"
)

// A path is where a task name or a routing key leads. A nil path leads nowhere.
type path struct {
	// Route is the pattern that took a task name, and Key the routing key that is sent.
	Route     string   `json:"route,omitempty"`
	Key       string   `json:"key"`
	Exchanges []string `json:"exchanges"`
	Queues    []string `json:"queues"`
	// Problem says why it reaches no queue.
	Problem string `json:"problem,omitempty"`

	places map[place]bool
	steps  map[[2]place]bool
}

type place struct {
	kind graph.NodeKind
	name string
}

// findPath takes text for a key if an exchange is given. Otherwise it takes it
// for a task name, and failing that for a key on each exchange that binds it.
func findPath(topo *topology.Topology, text, exchange string) *path {
	p := &path{Key: text, Exchanges: []string{}, Queues: []string{}, places: map[place]bool{}, steps: map[[2]place]bool{}}
	router := topo.Router()
	switch at, routed := router.RouteIndex(text); {
	case exchange != "":
		p.Problem = fmt.Sprintf("No binding takes the key %q from exchange %q to a queue.", text, exchange)
		if _, known := router.Exchange(exchange); !known {
			p.Problem = fmt.Sprintf("There is no exchange %q.", exchange)
		}
		p.add(topo, router.Trace(exchange, text, nil))
	case routed:
		route := topo.Routes[at]
		exchange, p.Key, _ = router.Resolve(text)
		p.Route = route.Task
		p.Problem = fmt.Sprintf("The route %q takes it, but no binding takes the key %q from exchange %q to a queue.", route.Task, p.Key, exchange)
		if route.Queue != "" {
			p.step(place{graph.Task, route.Task}, place{graph.Queue, route.Queue})
			p.Queues = append(p.Queues, route.Queue)
		} else {
			p.step(place{graph.Task, route.Task}, place{graph.Exchange, exchange})
			p.add(topo, router.Trace(exchange, p.Key, nil))
		}
	default:
		p.Problem = fmt.Sprintf("No route takes the task %q, and no binding has it for a key.", text)
		for _, name := range keyedExchanges(topo) {
			if trace := router.Trace(name, text, nil); len(trace.Hops[0].Matched) > 0 {
				p.add(topo, trace)
			}
		}
	}
	slices.Sort(p.Queues)
	if p.Queues = slices.Compact(p.Queues); len(p.Queues) > 0 {
		p.Problem = ""
	}
	return p
}

// keyedExchanges names the exchanges that have bindings and route by key, built-in ones included.
func keyedExchanges(topo *topology.Topology) []string {
	names := map[string]bool{}
	for _, b := range topo.Objects().Bindings {
		if e, known := topo.Router().Exchange(b.Source); known && (e.Kind == routing.Direct || e.Kind == routing.Topic) {
			names[e.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (p *path) add(topo *topology.Topology, trace routing.Trace) {
	for _, hop := range trace.Hops {
		from := place{graph.Exchange, hop.Name}
		if p.places[from] = true; !slices.Contains(p.Exchanges, hop.Name) {
			p.Exchanges = append(p.Exchanges, hop.Name)
		}
		for _, i := range hop.Matched {
			if b := topo.Objects().Bindings[i]; b.ToExchange {
				p.step(from, place{graph.Exchange, b.Destination})
			} else {
				p.step(from, place{graph.Queue, b.Destination})
			}
		}
		if hop.Diverted {
			p.step(from, place{graph.Exchange, hop.Alternate})
		}
	}
	p.Queues = append(p.Queues, trace.Queues...)
}

func (p *path) step(from, to place) {
	p.places[from], p.places[to], p.steps[[2]place{from, to}] = true, true, true
}

func (p *path) passes(n graph.Node) bool { return p != nil && p.places[place{n.Kind, n.Name}] }

func (p *path) follows(from, to graph.Node) bool {
	return p != nil && p.steps[[2]place{{from.Kind, from.Name}, {to.Kind, to.Name}}]
}
