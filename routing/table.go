// Package routing works out where a message goes, as RabbitMQ would, without a
// broker: from a task name to an exchange and key, and from there through
// bindings and alternate exchanges to queues.
//
// A [Table] is compiled once and is then safe for concurrent use.
package routing

import (
	"slices"
	"sync"
)

// Kind is the type of an exchange. A kind other than the four below belongs to
// a plugin, whose choice of queue cannot be predicted.
type Kind string

// The exchange types built into RabbitMQ.
const (
	Direct  Kind = "direct"
	Topic   Kind = "topic"
	Fanout  Kind = "fanout"
	Headers Kind = "headers"
)

// Predictable reports whether a Table can route through an exchange of this kind.
func (k Kind) Predictable() bool {
	return k == Direct || k == Topic || k == Fanout || k == Headers
}

// Exchange is what routing needs to know of an exchange.
type Exchange struct {
	Name string
	Kind Kind
	// Alternate receives the messages that match none of the bindings.
	Alternate string
}

// Binding leads from an exchange to a queue or to another exchange.
type Binding struct {
	Source      string
	Destination string
	ToExchange  bool
	Key         string
	// Arguments holds x-match and the values that a headers exchange compares.
	Arguments map[string]any
}

// Route sends the task names that match a topic pattern to an exchange.
type Route struct {
	Task     string
	Exchange string
	// Key is the routing key if FixedKey is set. Otherwise the task name is.
	Key      string
	FixedKey bool
}

// Config is the input of [New]. The Table keeps its slices, which must not
// change afterwards.
type Config struct {
	Exchanges []Exchange
	Queues    []string
	// Bindings whose source or destination is not listed above are left out.
	Bindings []Binding
	// Routes are tried in order, and the first match wins.
	Routes []Route
}

// Table is a compiled set of routes, exchanges and bindings. A lookup costs
// time in proportion to the key and to what it matches, not to the table.
type Table struct {
	config     Config
	exchanges  []exchange
	exchangeID map[string]int32
	queueID    map[string]int32
	targets    []target // by binding
	routes     *node
	nodes      int32 // how many trie nodes need a mark
	walks      sync.Pool
}

// exchange indexes the bindings of one exchange in the way its kind needs.
type exchange struct {
	kind      Kind
	alternate int32 // or none
	bindings  []int32
	direct    map[string][]int32
	topic     *node
	headers   *headerIndex
}

// target is the destination of a binding, kept small for the processor's cache.
type target struct {
	id       int32
	exchange bool
}

const none = -1

// New compiles a table.
func New(config Config) *Table {
	t := &Table{
		config:     config,
		exchanges:  make([]exchange, len(config.Exchanges)),
		exchangeID: make(map[string]int32, len(config.Exchanges)),
		queueID:    make(map[string]int32, len(config.Queues)),
		targets:    make([]target, len(config.Bindings)),
		routes:     &node{},
	}
	for i, name := range config.Queues {
		t.queueID[name] = int32(i)
	}
	for i, e := range config.Exchanges {
		t.exchangeID[e.Name] = int32(i)
	}
	for i, b := range config.Bindings {
		destinations := t.queueID
		if b.ToExchange {
			destinations = t.exchangeID
		}
		source, hasSource := t.exchangeID[b.Source]
		destination, hasDestination := destinations[b.Destination]
		if hasSource && hasDestination {
			t.targets[i] = target{destination, b.ToExchange}
			t.exchanges[source].bindings = append(t.exchanges[source].bindings, int32(i))
		}
	}
	for i, e := range config.Exchanges {
		t.index(&t.exchanges[i], e)
	}
	for i, r := range config.Routes {
		t.routes.insert(r.Task, int32(i), &t.nodes)
	}
	t.walks.New = func() any { return newWalk(t) }
	return t
}

func (t *Table) index(e *exchange, spec Exchange) {
	e.kind, e.alternate = spec.Kind, none
	if id, ok := t.exchangeID[spec.Alternate]; ok {
		e.alternate = id
	}
	switch spec.Kind {
	case Direct:
		e.direct = make(map[string][]int32, len(e.bindings))
		for _, b := range e.bindings {
			key := t.config.Bindings[b].Key
			e.direct[key] = append(e.direct[key], b)
		}
	case Topic:
		e.topic = &node{}
		for _, b := range e.bindings {
			e.topic.insert(t.config.Bindings[b].Key, b, &t.nodes)
		}
	case Headers:
		e.headers = newHeaderIndex(t.config.Bindings, e.bindings)
	}
}

// Resolve returns the exchange and routing key that the first matching route
// gives a task name. It does not allocate.
func (t *Table) Resolve(task string) (exchange, key string, ok bool) {
	i, ok := t.RouteIndex(task)
	if !ok {
		return "", "", false
	}
	r := &t.config.Routes[i]
	if r.FixedKey {
		return r.Exchange, r.Key, true
	}
	return r.Exchange, task, true
}

// RouteIndex returns the place in Config.Routes of the first route that
// matches a task name.
func (t *Table) RouteIndex(task string) (int, bool) {
	w := t.begin()
	defer t.walks.Put(w)
	w.matched = w.matched[:0]
	w.matchTopic(t.routes, task)
	if len(w.matched) == 0 {
		return 0, false
	}
	return int(slices.Min(w.matched)), true
}

// AppendQueues appends to dst the queues that a message reaches, each once, in
// the order of Config.Queues. It honours the CC and BCC headers, and follows
// nothing beyond an exchange of a plugin's kind. Given room in dst, it does
// not allocate.
func (t *Table) AppendQueues(dst []string, exchange, key string, headers map[string]any) []string {
	w := t.begin()
	defer t.walks.Put(w)
	w.route(exchange, key, headers, nil)
	return w.appendQueues(dst)
}
