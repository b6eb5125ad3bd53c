package topology

import (
	"math"
	"time"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// unreachableLimit is the delivery limit of generated queues. It is positive
// because RabbitMQ 3.13 reads -1 as "drop at the first return".
const unreachableLimit = int64(math.MaxInt32)

// expand derives the broker objects and the routing table from the model.
func (t *Topology) expand() {
	routes := make([]routing.Route, len(t.Routes))
	for i, r := range t.Routes {
		routes[i] = routing.Route{Task: r.Task, Exchange: r.Exchange, Key: r.Key, FixedKey: r.FixedKey}
		if r.Queue != "" {
			routes[i].Exchange = Inlet(r.Queue)
		}
		if q, ok := t.queues[r.Queue]; ok {
			q.routed = true
		}
	}

	o := t.roomForObjects()
	t.objects, t.written = o, map[int]*Binding{}
	for _, e := range t.Exchanges {
		o.Exchanges = append(o.Exchanges, ExchangeObject{
			Name: e.Name, Type: e.Type, Durable: e.Durable, AutoDelete: e.AutoDelete, Internal: e.Internal,
			Arguments: e.Arguments, External: e.External,
		})
		t.addBindings(e.Name, true, e.Bindings)
	}
	for _, q := range t.Queues {
		q.buffered, q.canBeFull = t.MaxDelay > 0 && q.rejectsWhenFull(), canBeFull(t.Settings(q))
		t.addBindings(q.Name, false, q.Bindings)
		o.addQueue(q)
		if q.canBeFull && t.MayRelay(q) {
			o.addRelay(t, q)
		}
	}
	if t.MaxDelay > 0 {
		o.addLadder(t)
		o.addDueQueues(t)
		o.addDelayedExchanges(t)
	}
	for _, p := range t.Policies {
		o.Policies = append(o.Policies, p.PolicyObject)
	}
	t.router = o.compile(routes)
}

// roomForObjects sizes the lists for what most files need, since growing them
// would be a good part of the cost of loading a large one.
func (t *Topology) roomForObjects() *Objects {
	queues, bindings := 0, 0
	for _, q := range t.Queues {
		queues, bindings = queues+2+len(q.Retry.Delays), bindings+len(q.Bindings)
	}
	return &Objects{
		Exchanges: make([]ExchangeObject, 0, len(t.Exchanges)+queues),
		Queues:    make([]QueueObject, 0, queues),
		Bindings:  make([]BindingObject, 0, bindings+queues),
	}
}

// addBindings adds bindings of the file, and notes which object each becomes.
func (t *Topology) addBindings(destination string, toExchange bool, bindings []*Binding) {
	o := t.objects
	for _, b := range bindings {
		t.written[len(o.Bindings)] = b
		o.Bindings = append(o.Bindings, BindingObject{
			Source: b.Exchange, Destination: destination, ToExchange: toExchange, Key: b.Key, Arguments: b.Arguments,
		})
	}
}

func (o *Objects) addQueue(q *Queue) {
	o.Queues = append(o.Queues, QueueObject{
		Name: q.Name, Type: q.Type, Durable: q.Durable, AutoDelete: q.AutoDelete, Arguments: q.Arguments, External: q.External,
	})
	if q.HasInlet() {
		o.addInlet(q.Name, Purpose{RoleInlet, q.Name})
	}
	for _, delay := range q.RetryDelays() {
		name, _ := q.RetryQueue(delay)
		o.addWaitingQueue(name, delay, Inlet(q.Name), Purpose{RoleRetry, q.Name})
		o.addInlet(name, Purpose{RoleRetry, q.Name})
	}
	if name, ok := q.DeadQueue(); ok {
		o.addDeadQueue(name, q.Name)
	}
}

// generatedObjects is about how many objects addQueue adds to the queue itself.
func (q *Queue) generatedObjects() int {
	if !q.HasInlet() {
		return 0
	}
	const inlet = 2 // an exchange and a binding
	return inlet + (1+inlet)*(len(q.RetryDelays())+1)
}

func (o *Objects) addInlet(queue string, purpose Purpose) {
	inlet := Inlet(queue)
	o.Exchanges = append(o.Exchanges, ExchangeObject{Purpose: purpose, Name: inlet, Type: routing.Fanout, Durable: true})
	o.Bindings = append(o.Bindings, BindingObject{Purpose: purpose, Source: inlet, Destination: queue})
}

// addWaitingQueue adds a queue that holds each message for a delay and then
// hands it to the next exchange, keeping it until that is confirmed.
func (o *Objects) addWaitingQueue(name string, delay time.Duration, next string, purpose Purpose) {
	o.Queues = append(o.Queues, QueueObject{Purpose: purpose, Name: name, Type: Quorum, Durable: true, Arguments: map[string]any{
		arg.QueueType:     string(Quorum),
		arg.TTL:           delay.Milliseconds(),
		arg.DeadExchange:  next,
		arg.DeadStrategy:  arg.AtLeastOnce,
		arg.Overflow:      arg.RejectPublish,
		arg.DeliveryLimit: unreachableLimit,
	}})
}

func (o *Objects) addDeadQueue(name, owner string) {
	purpose := Purpose{RoleDead, owner}
	o.Queues = append(o.Queues, QueueObject{Purpose: purpose, Name: name, Type: Quorum, Durable: true, Arguments: map[string]any{
		arg.QueueType:     string(Quorum),
		arg.DeliveryLimit: unreachableLimit,
		// Should a policy limit its length, the oldest parked messages are not dropped.
		arg.Overflow: arg.RejectPublish,
	}})
	o.addInlet(name, purpose)
}

func (q *Queue) hasLengthLimit() bool {
	return q.Type != Stream && (q.Arguments[arg.MaxLength] != nil || q.Arguments[arg.MaxBytes] != nil)
}

// rejectsWhenFull leaves policies out, because it decides whether Q.due
// exists, and every release that applies the file must agree on that.
func (q *Queue) rejectsWhenFull() bool {
	overflow := q.Arguments[arg.Overflow]
	return q.hasLengthLimit() && (overflow == arg.RejectPublish || overflow == arg.RejectPublishDead)
}
