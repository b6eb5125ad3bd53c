package topology

import (
	"github.com/amqproute/amqproute/routing"
)

// Objects is the content of a vhost in the broker's own terms. A file expands
// into it and a live broker loads into it. In argument tables, whole numbers
// are int64, lists are []any and tables are map[string]any.
type Objects struct {
	Exchanges []ExchangeObject
	Queues    []QueueObject
	Bindings  []BindingObject
	Policies  []PolicyObject
	// OperatorPolicies come only from a broker. A file has none.
	OperatorPolicies []PolicyObject
	// DefaultQueueType is the type that the vhost gives a queue declared without
	// one. It is empty for a file, and where it is not known.
	DefaultQueueType QueueType
}

// Role says why an object exists.
type Role string

// The roles. An inlet and its binding have the role of the queue behind them,
// except that those of a queue of the file have RoleInlet.
const (
	RoleDeclared Role = ""      // written in the file, or read from a broker
	RoleInlet    Role = "inlet" // Q.in
	RoleRetry    Role = "retry" // Q.retry.<delay>
	RoleDead     Role = "dead"  // Q.dead and amqproute.delay.dead
	RoleDelay    Role = "delay" // the delay ladder and Q.due
)

// Purpose tells generated objects from declared ones.
type Purpose struct {
	Role Role
	// Owner is the queue of the file for which the object was generated. It is
	// empty for declared objects and for the shared part of the delay ladder.
	Owner string
}

// Generated reports whether amqproute adds the object to what the file declares.
func (p Purpose) Generated() bool { return p.Role != RoleDeclared }

// ExchangeObject is an exchange on a broker.
type ExchangeObject struct {
	Purpose
	Name                          string
	Type                          routing.Kind
	Durable, AutoDelete, Internal bool
	Arguments                     map[string]any
	// External objects must exist, but are never declared, compared or changed.
	External bool
}

// QueueObject is a queue on a broker.
type QueueObject struct {
	Purpose
	Name                string
	Type                QueueType
	Durable, AutoDelete bool
	// Arguments always includes x-queue-type when it comes from a file.
	Arguments map[string]any
	// External objects must exist, but are never declared, compared or changed.
	External bool
}

// BindingObject is a binding on a broker.
type BindingObject struct {
	Purpose
	Source      string
	Destination string
	ToExchange  bool
	Key         string
	Arguments   map[string]any
}

// PolicyObject is a policy on a broker.
type PolicyObject struct {
	Name    string
	Pattern string
	// ApplyTo is all, exchanges, queues, classic_queues, quorum_queues or streams.
	ApplyTo    string
	Priority   int
	Definition map[string]any
}

// builtinExchanges exist in every vhost.
var builtinExchanges = []routing.Exchange{
	{Name: "amq.direct", Kind: routing.Direct},
	{Name: "amq.fanout", Kind: routing.Fanout},
	{Name: "amq.headers", Kind: routing.Headers},
	{Name: "amq.match", Kind: routing.Headers},
	{Name: "amq.topic", Kind: routing.Topic},
	{Name: "amq.rabbitmq.trace", Kind: routing.Topic},
}

// Router compiles the bindings, with the alternate exchanges that are in force.
func (o *Objects) Router() *routing.Table { return o.compile(nil) }

// compile builds the routing table of the objects and the built-in exchanges.
func (o *Objects) compile(routes []routing.Route) *routing.Table {
	config := routing.Config{
		Exchanges: append(make([]routing.Exchange, 0, len(builtinExchanges)+len(o.Exchanges)), builtinExchanges...),
		Queues:    make([]string, len(o.Queues)),
		Bindings:  make([]routing.Binding, len(o.Bindings)),
		Routes:    routes,
	}
	resolver := o.Resolver()
	for i, e := range builtinExchanges {
		config.Exchanges[i].Alternate = resolver.Exchange(ExchangeObject{Name: e.Name}).Alternate.Value
	}
	for _, e := range o.Exchanges {
		if _, builtin := builtinKind(e.Name); !builtin {
			config.Exchanges = append(config.Exchanges, routing.Exchange{Name: e.Name, Kind: e.Type, Alternate: resolver.Exchange(e).Alternate.Value})
		}
	}
	for i, q := range o.Queues {
		config.Queues[i] = q.Name
	}
	for i, b := range o.Bindings {
		config.Bindings[i] = routing.Binding{
			Source: b.Source, Destination: b.Destination, ToExchange: b.ToExchange, Key: b.Key, Arguments: b.Arguments,
		}
	}
	return routing.New(config)
}
