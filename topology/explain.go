package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/routing"
)

// Explanation says where a message goes, and why.
type Explanation struct {
	// Task is empty if an exchange and a key were given.
	Task string `json:"task,omitempty"`
	// Route is the one that the task matched, if any.
	Route *Match `json:"route,omitempty"`
	// Exchange and Key are what the message is published with.
	Exchange string   `json:"exchange"`
	Key      string   `json:"key"`
	Queues   []string `json:"queues"`
	// Hops holds each exchange that the message passes, beginning with Exchange.
	Hops []Hop `json:"hops"`
	// Misses holds the routes or bindings that came nearest, if no queue is reached.
	Misses []Match `json:"misses"`
}

// Hop is what one exchange does with a message.
type Hop struct {
	Exchange string       `json:"exchange"`
	Type     routing.Kind `json:"type"`
	Matches  []Match      `json:"matches"`
	// Alternate is set if the message went on to the alternate exchange.
	Alternate string `json:"alternate,omitempty"`
	// Opaque is set if the exchange is external or a plugin's, so that the message
	// may reach more than the file shows.
	Opaque bool `json:"opaque,omitempty"`
}

// Match is a route or a binding, as an [Explanation] shows it.
type Match struct {
	// Source is the exchange of a binding, and empty for a route.
	Source string `json:"source,omitempty"`
	// Pattern is a route's task or a binding's key.
	Pattern   string         `json:"pattern"`
	Arguments map[string]any `json:"arguments,omitempty"`
	// Either Queue or Exchange says where it leads.
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	// Position is zero for a generated binding.
	Position Position `json:"position,omitzero"`
	// Reason says why it is a miss.
	Reason string `json:"reason,omitempty"`
}

// ExplainTask routes a task name, and explains the result. The error is that of
// [Topology.Explain].
func (t *Topology) ExplainTask(task string, headers map[string]any) (*Explanation, error) {
	place, ok := t.router.RouteIndex(task)
	if !ok {
		return &Explanation{Task: task, Queues: []string{}, Hops: []Hop{}, Misses: t.nearRoutes(task)}, nil
	}
	exchange, key, _ := t.router.Resolve(task)
	e, err := t.Explain(exchange, key, headers)
	if err != nil {
		return nil, err
	}
	e.Task, e.Route = task, new(t.Routes[place].match())
	return e, nil
}

// Explain routes a message, and explains the result. It fails for a message that
// the broker would refuse. To only learn the queues, [Topology.Router] is faster.
func (t *Topology) Explain(exchange, key string, headers map[string]any) (*Explanation, error) {
	if err := t.refusal(exchange, key, headers); err != nil {
		return nil, err
	}
	trace := t.router.Trace(exchange, key, headers)
	e := &Explanation{Exchange: exchange, Key: key, Queues: append([]string{}, trace.Queues...), Hops: []Hop{}, Misses: []Match{}}
	e.Hops = slices.Grow(e.Hops, len(trace.Hops))
	for _, h := range trace.Hops {
		hop := Hop{Exchange: h.Name, Type: h.Kind, Matches: make([]Match, 0, len(h.Matched)), Opaque: t.opaque(h.Exchange)}
		for _, place := range h.Matched {
			hop.Matches = append(hop.Matches, t.bindingMatch(place))
		}
		if h.Diverted {
			hop.Alternate = h.Alternate
		}
		e.Hops = append(e.Hops, hop)
	}
	if len(e.Queues) == 0 {
		e.Misses = t.nearBindings(trace, key, headers)
	}
	return e, nil
}

func (t *Topology) refusal(exchange, key string, headers map[string]any) error {
	if _, known := t.router.Exchange(exchange); !known && exchange != "" {
		return fmt.Errorf("there is no exchange %q: %s", exchange, new(report).suggest(exchange, maps.Keys(t.exchanges), "name one that the file declares"))
	}
	if e, declared := t.exchanges[exchange]; declared && e.Internal {
		return fmt.Errorf("exchange %q is internal, so nothing can publish to it: name an exchange that leads there", exchange)
	}
	if len(key) > maxName {
		return fmt.Errorf("the routing key is %d bytes long, and AMQP allows %d", len(key), maxName)
	}
	for _, name := range []string{"CC", "BCC"} {
		if _, text := headers[name].(string); text {
			return fmt.Errorf("the %s header must be a list of routing keys, not a text", name)
		}
	}
	return nil
}

func (r *Route) match() Match {
	return Match{Pattern: r.Task, Queue: r.Queue, Exchange: r.Exchange, Position: r.Position}
}

func (t *Topology) bindingMatch(place int) Match {
	b := t.objects.Bindings[place]
	m := Match{Source: b.Source, Pattern: b.Key, Arguments: b.Arguments, Queue: b.Destination}
	if b.ToExchange {
		m.Queue, m.Exchange = "", b.Destination
	}
	if written, ok := t.written[place]; ok {
		m.Position = written.Position
	}
	return m
}

// Lines renders the explanation for a person. Names are as the file has them,
// so a caller that writes to a terminal must escape control characters.
func (e *Explanation) Lines() []string {
	var lines []string
	add := func(format string, a ...any) { lines = append(lines, fmt.Sprintf(format, a...)) }
	if e.Route != nil {
		add("task %s takes route %q%s", e.Task, e.Route.Pattern, e.Route.place())
	} else if e.Task != "" {
		add("task %s matches no route", e.Task)
	}
	for _, h := range e.Hops {
		add("exchange %s (%s), key %q", h.Exchange, h.Type, e.Key)
		for _, m := range h.Matches {
			add("  %s%s", m.describe(h.Type), m.place())
		}
		switch {
		case h.Alternate != "":
			add("  no binding matches -> alternate exchange %s", h.Alternate)
		case len(h.Matches) == 0 && h.Type.Predictable():
			add("  no binding matches")
		}
		if h.Opaque {
			add("  it is external or a plugin's, and may route in ways that the file does not show")
		}
	}
	if len(e.Queues) > 0 {
		add("reaches %s", strings.Join(e.Queues, ", "))
		return lines
	}
	add("reaches no queue")
	if len(e.Misses) > 0 {
		add("")
		add("nearest misses:")
	}
	for _, m := range e.Misses {
		add("  %s%s", m.describe(e.kindOf(m.Source)), m.place())
		add("    %s", m.Reason)
	}
	return lines
}

func (e *Explanation) kindOf(exchange string) routing.Kind {
	for _, h := range e.Hops {
		if h.Exchange == exchange {
			return h.Type
		}
	}
	return routing.Topic // a route, or a binding by key elsewhere
}

func (m Match) describe(kind routing.Kind) string {
	condition := fmt.Sprintf("%q", m.Pattern)
	switch kind {
	case routing.Fanout:
		condition = "every message"
	case routing.Headers:
		condition = describeHeaders(m.Arguments)
	}
	if m.Queue != "" {
		return condition + " -> queue " + m.Queue
	}
	return condition + " -> exchange " + m.Exchange
}

func describeHeaders(arguments map[string]any) string {
	rule, parts := routing.NewHeaderRule(arguments), []string{}
	for _, name := range rule.Names {
		parts = append(parts, name+"="+describeValue(arguments[name]))
	}
	switch {
	case rule.Any && len(parts) == 0:
		return "no message"
	case rule.Any:
		return strings.Join(parts, " or ")
	case len(parts) == 0:
		return "every message"
	}
	return strings.Join(parts, " and ")
}

func (m Match) place() string {
	if m.Position.Line == 0 {
		return ""
	}
	return fmt.Sprintf("  (%s:%d)", m.Position.File, m.Position.Line)
}
