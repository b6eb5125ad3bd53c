// Package topology reads the YAML file that says how messages flow, checks it,
// and expands it into the objects that a broker holds. It uses no network.
//
// A [Topology] and everything reached from it is read-only once loaded, and so
// safe for concurrent use.
package topology

import (
	"time"

	"github.com/amqproute/amqproute/routing"
)

// Topology is a loaded file, or several merged. Lists keep the file's order.
type Topology struct {
	// VHost is empty if the file leaves the choice to the URL.
	VHost     string
	Exchanges []*Exchange
	Queues    []*Queue
	Routes    []*Route
	Policies  []*Policy
	Schedules []*Schedule
	Tests     []*Test
	// Owns holds globs for the undeclared names that pruning may delete.
	Owns []string
	// AcceptedHazards holds the entries of accept_hazards.
	AcceptedHazards []Source
	// MaxDelay is delayed_delivery.max, or 0 without delayed delivery.
	MaxDelay time.Duration
	// Files lists the files that were read.
	Files []string

	exchanges map[string]*Exchange
	queues    map[string]*Queue
	objects   *Objects
	written   map[int]*Binding // the file's bindings, by their place in objects.Bindings
	router    *routing.Table
	policies  map[string]*Policy
	resolver  *Resolver

	// delayedExchanges holds those that DelayRouter leads to, and whether the file has bindings on each.
	delayedExchanges map[string]bool
}

// Queue returns a queue of the file. Generated queues are in [Topology.Objects].
func (t *Topology) Queue(name string) (*Queue, bool) {
	q, ok := t.queues[name]
	return q, ok
}

// Exchange returns an exchange of the file.
func (t *Topology) Exchange(name string) (*Exchange, bool) {
	e, ok := t.exchanges[name]
	return e, ok
}

// Objects returns what a broker must hold for this topology, generated objects
// included. Every call returns the same value, which must not be changed.
func (t *Topology) Objects() *Objects { return t.objects }

// Router returns the compiled routes and bindings.
func (t *Topology) Router() *routing.Table { return t.router }

// Exchange is an entry under exchanges.
type Exchange struct {
	Origin
	Name                          string
	Type                          routing.Kind
	Durable, AutoDelete, Internal bool
	// External is set if someone else declares it, as for amq.topic.
	External  bool
	Alternate string
	// Arguments is the whole table as it is declared.
	Arguments map[string]any
	// Bindings lead to this exchange from others.
	Bindings []*Binding
}

// QueueType is the value of x-queue-type.
type QueueType string

// The queue types.
const (
	Quorum  QueueType = "quorum"
	Classic QueueType = "classic"
	Stream  QueueType = "stream"
)

// Queue is an entry under queues, with the defaults filled in.
type Queue struct {
	Origin
	Name                string
	Type                QueueType
	Durable, AutoDelete bool
	// External is set if someone else declares it.
	External             bool
	SingleActiveConsumer bool
	// Arguments is the whole table as it is declared: what keys such as ttl and
	// dead_letter stand for, and the raw arguments. Whole numbers are int64.
	Arguments  map[string]any
	Bindings   []*Binding
	Retry      Retry
	DeadLetter DeadLetter

	// Prefetch is 0 if the consumer is to choose.
	Prefetch    int
	Concurrency Concurrency
	// RateLimit is zero if there is none.
	RateLimit Rate
	// Timeout bounds one run of a handler. It is 0 if there is none.
	Timeout time.Duration

	routed    bool // a route names it
	buffered  bool // messages that are delayed for it by name reach it through Q.due
	canBeFull bool // see CanBeFull
}

// Concurrency bounds how many handlers run at once. Both are 0 if the file does
// not say, and a plain number sets both.
type Concurrency struct{ Min, Max int }

// DeadLetterMode says where a queue's failed messages go.
type DeadLetterMode int

// The forms of dead_letter.
const (
	Auto     DeadLetterMode = iota // to the generated dead queue
	None                           // the queue has no dead-letter exchange of ours
	Custom                         // to an exchange that the file names
	ByPolicy                       // to the exchange that a policy gives it
)

// DeadLetter is a queue's dead_letter setting. Streams and external queues
// default to None. To learn whether a dead queue exists, ask [Queue.DeadQueue].
type DeadLetter struct {
	Mode DeadLetterMode
	// Exchange and Key are set for Custom. An empty Key keeps the message's own.
	Exchange, Key string
}

// Retry is a queue's retry schedule. The zero value never retries.
type Retry struct {
	// Delays holds the wait after each failure. The last one repeats.
	Delays []time.Duration
	// Limit is max_retries. If it is 0, there is one retry for each delay.
	Limit int
}

// MaxRetries returns how often a message is tried again after its first failure.
func (r Retry) MaxRetries() int {
	if r.Limit > 0 {
		return r.Limit
	}
	return len(r.Delays)
}

// Delay returns the wait after the given number of failures, counted from 1.
// Past the end of the schedule it returns the last delay, and without one 0.
func (r Retry) Delay(failures int) time.Duration {
	if len(r.Delays) == 0 {
		return 0
	}
	return r.Delays[min(max(failures, 1), len(r.Delays))-1]
}

// Binding is one binding of a queue or an exchange. An entry in the file gives
// one for each of its keys, and the position is that key's.
type Binding struct {
	Origin
	Exchange string
	Key      string
	// Arguments holds match, as x-match, with the headers and raw arguments.
	Arguments map[string]any
}

// Route is an entry under routes. Either Exchange or Queue is set.
type Route struct {
	Origin
	Task     string
	Exchange string
	Queue    string
	// Key is the routing key if FixedKey is set. Otherwise the task name is.
	Key      string
	FixedKey bool
}

// Policy is an entry under policies.
type Policy struct {
	Origin
	PolicyObject
}

// Schedule is an entry under schedules. Either Cron or Every is set.
type Schedule struct {
	Origin
	Name  string
	Cron  string
	Every time.Duration
	// Location is the time zone of Cron, by default UTC.
	Location *time.Location
	Task     string
	Args     []any
	Kwargs   map[string]any
}

// Test is an entry under tests: a message, and the queues it must reach.
type Test struct {
	Origin
	// Task is empty if the test gives an exchange and a key instead.
	Task          string
	Exchange, Key string
	Headers       map[string]any
	Reaches       []string
}
