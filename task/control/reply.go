package control

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Reply is one worker's answer. Its text comes from another process, so escape it before showing it.
type Reply struct {
	Worker string
	Value  json.RawMessage
}

// verdict is the answer to a command that changes something.
type verdict struct {
	OK    string `json:"ok,omitempty"`
	Error string `json:"error,omitempty"`
}

func (r Reply) verdict() (v verdict) {
	_ = json.Unmarshal(r.Value, &v) // an answer of another shape is no verdict
	return v
}

// OK is the worker's word that it carried out the command, such as "pong". It
// is empty for a refusal, and for an answer that holds data.
func (r Reply) OK() string { return r.verdict().OK }

// Err is the worker's refusal, or nil.
func (r Reply) Err() error {
	if refusal := r.verdict().Error; refusal != "" {
		return fmt.Errorf("%s: %s", r.Worker, refusal)
	}
	return nil
}

// Decode stores the answer in the value that v points to, or returns the refusal.
func (r Reply) Decode(v any) error {
	if err := r.Err(); err != nil {
		return err
	}
	if err := json.Unmarshal(r.Value, v); err != nil {
		return fmt.Errorf("%s: read the reply: %w", r.Worker, err)
	}
	return nil
}

// WorkerStats answers [Stats]. A Python worker's reply holds more.
type WorkerStats struct {
	Total    map[string]int64 `json:"total"` // tasks started, by name
	PID      int              `json:"pid"`
	Uptime   int64            `json:"uptime"` // seconds
	Prefetch int              `json:"prefetch_count"`
	Pool     Pool             `json:"pool"`
	Broker   Broker           `json:"broker"`
	// Autoscaler is nil while the concurrency is fixed.
	Autoscaler *Range `json:"autoscaler,omitempty"`
	// Queues has the pool of each queue, from Go workers only. The fields above are their sums.
	Queues map[string]QueuePool `json:"queues,omitempty"`
}

// Pool is what runs a worker's tasks.
type Pool struct {
	Implementation string `json:"implementation"`
	Concurrency    int    `json:"max-concurrency"`
}

// UnmarshalJSON counts a Python pool's processes, since its max-concurrency stays at what it started with.
func (p *Pool) UnmarshalJSON(data []byte) error {
	type plain Pool
	wire := struct {
		*plain
		Processes []json.RawMessage `json:"processes"`
	}{plain: (*plain)(p)}
	err := json.Unmarshal(data, &wire)
	p.Concurrency = cmp.Or(len(wire.Processes), p.Concurrency)
	return err
}

// Range is the span within which concurrency follows the backlog.
type Range struct {
	Min     int `json:"min"`
	Max     int `json:"max"`
	Current int `json:"current"`
}

// QueuePool is the state of one queue in a Go worker.
type QueuePool struct {
	Range
	Prefetch int `json:"prefetch"`
	// FixedPrefetch is set if the prefetch does not follow the concurrency, and so caps it.
	FixedPrefetch bool `json:"fixed_prefetch"`
	Running       int  `json:"running"`
	Waiting       int  `json:"waiting"` // fetched and not yet started
	Held          int  `json:"held"`    // waiting in the worker for their time
}

// Broker is the node that a worker is connected to.
type Broker struct {
	Host      string `json:"hostname"`
	Port      int    `json:"port"`
	User      string `json:"userid"`
	VHost     string `json:"virtual_host"`
	Transport string `json:"transport"`
}

// Request is a task in a worker's hands. A list of them answers [Active].
type Request struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Worker string `json:"hostname"`
	// Args and Kwargs are the arguments, or a string that shows them.
	Args     json.RawMessage `json:"args"`
	Kwargs   json.RawMessage `json:"kwargs"`
	Started  float64         `json:"time_start"` // Unix time in seconds
	PID      int             `json:"worker_pid"`
	Delivery Delivery        `json:"delivery_info"`
}

// Delivery says how a task reached its worker.
type Delivery struct {
	Exchange    string `json:"exchange"`
	RoutingKey  string `json:"routing_key"`
	Priority    uint8  `json:"priority"`
	Redelivered bool   `json:"redelivered"`
}

// Queue is a queue that a worker consumes. A list of them answers [ActiveQueues].
type Queue struct {
	Name       string   `json:"name"`
	Exchange   Exchange `json:"exchange"`
	RoutingKey string   `json:"routing_key"`
	Durable    bool     `json:"durable"`
	AutoDelete bool     `json:"auto_delete"`
	// Arguments are those that the queue was declared with.
	Arguments map[string]any `json:"queue_arguments"`
}

// Exchange is the exchange of a queue's first binding.
type Exchange struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Durable bool   `json:"durable"`
}
