// Package events sends and receives Celery's monitoring events, which tell what
// workers and their tasks are doing.
//
// A [Sender] is part of every task worker. A [Receiver] hears Go and Python
// workers alike. Events are a view and not a record: they are dropped whenever
// keeping them would hold up a task or fill a memory.
package events

import (
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/task/control"
)

const exchange = "celeryev"

// Config says where the broker is, as for remote control. Only URL is required.
type Config = control.Config

func declareExchange(channel *amqp.Channel) error {
	return channel.ExchangeDeclare(exchange, amqp.ExchangeTopic, true, false, false, false, nil)
}

// Type says what happened. Python programs may send types of their own.
type Type string

// The types that Celery defines.
const (
	WorkerOnline    Type = "worker-online"
	WorkerHeartbeat Type = "worker-heartbeat"
	WorkerOffline   Type = "worker-offline"

	TaskSent      Type = "task-sent"
	TaskReceived  Type = "task-received"
	TaskStarted   Type = "task-started"
	TaskSucceeded Type = "task-succeeded"
	TaskFailed    Type = "task-failed"
	TaskRetried   Type = "task-retried"
	TaskRevoked   Type = "task-revoked"
	TaskRejected  Type = "task-rejected"
)

// isTask reports whether the event is about a task.
func (t Type) isTask() bool { return strings.HasPrefix(string(t), "task-") }

// isWorker reports whether the event is about a worker.
func (t Type) isWorker() bool { return strings.HasPrefix(string(t), "worker-") }

// Event is one event. Its type decides which fields are set. All text comes
// from other processes, so escape it before showing it.
type Event struct {
	Type     Type
	Hostname string // the worker's name, or for TaskSent the caller's
	PID      int
	Time     time.Time // by the sender's clock

	// TaskID is set in every event about a task.
	TaskID string

	// TaskSent and TaskReceived.
	Name             string
	Args, Kwargs     string // text for display, perhaps cut short
	RootID, ParentID string
	Retries          int
	ETA, Expires     time.Time
	// Each of these is empty where the sender does not say it. In TaskReceived,
	// a Go worker gives the queue, and a Python one none.
	Queue, Exchange, RoutingKey string

	// TaskSucceeded.
	Result  string // text for display, perhaps cut short
	Runtime time.Duration

	// TaskFailed and TaskRetried.
	Exception, Traceback string

	// TaskRevoked.
	Terminated, Expired bool

	// TaskRejected.
	Requeue bool

	// Worker is set in every event about a worker, and nil in the others.
	Worker *Vitals
}

// Vitals is what a worker says of itself.
type Vitals struct {
	// Interval is the time between its heartbeats. Celery takes a worker for
	// dead after two of them without one.
	Interval    time.Duration
	Active      int   // tasks running now
	Processed   int64 // tasks started since the worker did
	LoadAverage [3]float64
	Software    string // "amqproute" or "py-celery"
	Version     string
	System      string
}
