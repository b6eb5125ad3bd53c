// Package control inspects and steers running workers, on Celery's control
// protocol. A [Client] drives Go and Python workers alike. A [Server] is part
// of every task worker, and answers the celery command and Flower too.
package control

import (
	"crypto/tls"
	"log/slog"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/topology"
)

const (
	commandExchange = "celery.pidbox"
	replyExchange   = "reply.celery.pidbox"
)

// Config says where the broker is. Only URL is required.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// VHost is the topology's vhost, if it has one. The URL must name that one or none.
	VHost string
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Name is shown in the broker's connection list. The default names the program and host.
	Name string
	// Logger reports lost connections, bad commands and dropped events. The default is slog.Default.
	Logger *slog.Logger
}

// declareExchanges declares them transient, as Celery does: the broker refuses any other way.
func declareExchanges(channel *amqp.Channel) error {
	if err := channel.ExchangeDeclare(commandExchange, amqp.ExchangeFanout, false, false, false, false, nil); err != nil {
		return err
	}
	return channel.ExchangeDeclare(replyExchange, amqp.ExchangeDirect, false, false, false, false, nil)
}

// Command is one request to workers. The functions of this package make the
// standard ones; write a literal for a command that a Python program has added.
type Command struct {
	Method    string
	Arguments map[string]any // must encode as JSON
}

// Ping asks for a sign of life.
func Ping() Command { return Command{Method: "ping"} }

// Stats asks for a [WorkerStats].
func Stats() Command { return Command{Method: "stats"} }

// Registered asks for the names of the tasks that a worker can run, as a []string.
func Registered() Command { return Command{Method: "registered"} }

// Active asks for the running tasks, as a [][Request].
func Active() Command { return Command{Method: "active"} }

// ActiveQueues asks for the queues being consumed, as a [][Queue].
func ActiveQueues() Command { return Command{Method: "active_queues"} }

// Revoked asks for the revoked ids that a worker remembers, as a []string.
func Revoked() Command { return Command{Method: "revoked"} }

// AddConsumer has workers start on a queue. A Go worker needs it in its topology.
func AddConsumer(queue string) Command {
	return Command{"add_consumer", map[string]any{"queue": queue}}
}

// CancelConsumer has workers stop taking tasks from a queue. Running ones finish.
func CancelConsumer(queue string) Command {
	return Command{"cancel_consumer", map[string]any{"queue": queue}}
}

// RateLimit sets how often a task may start, such as "10/m". "0" lifts the limit.
func RateLimit(task, rate string) Command {
	arguments := map[string]any{"task_name": task, "rate_limit": rate}
	switch r, err := topology.ParseRate(rate); {
	case err != nil: // workers refuse it, each in its own words
	case r.Count == 0:
		arguments["rate_limit"] = 0
	case r.Per == time.Second || r.Per == time.Minute:
		arguments["rate_limit"] = r.String()
	default: // Python reads no other span, such as 10s or a day
		arguments["rate_limit"] = topology.Rate{Count: r.Count / r.Per.Hours(), Per: time.Hour}.String()
	}
	return Command{"rate_limit", arguments}
}

// TimeLimit sets how long a task may run. 0 means no limit. A Go worker ends
// the task's context at the earlier of the two.
func TimeLimit(task string, hard, soft time.Duration) Command {
	arguments := map[string]any{"task_name": task, "hard": nil, "soft": nil}
	if hard != 0 {
		arguments["hard"] = hard.Seconds()
	}
	if soft != 0 {
		arguments["soft"] = soft.Seconds()
	}
	return Command{"time_limit", arguments}
}

// Autoscale sets the range within which concurrency follows the backlog.
func Autoscale(least, most int) Command {
	return Command{"autoscale", map[string]any{"min": least, "max": most}}
}

// PoolGrow raises the concurrency by n.
func PoolGrow(n int) Command { return Command{"pool_grow", map[string]any{"n": n}} }

// PoolShrink lowers the concurrency by n. Running tasks finish.
func PoolShrink(n int) Command { return Command{"pool_shrink", map[string]any{"n": n}} }

// ForQueue narrows Autoscale, PoolGrow or PoolShrink to one queue. A Go worker
// has a pool for each queue, and otherwise changes them all. A Python worker
// has one pool: it refuses a narrowed Autoscale, and ignores the queue in the other two.
func (c Command) ForQueue(queue string) Command {
	arguments := map[string]any{"queue": queue}
	maps.Copy(arguments, c.Arguments)
	return Command{c.Method, arguments}
}

// Revoke has workers skip the tasks with these ids. Running ones finish.
func Revoke(ids ...string) Command { return Command{"revoke", map[string]any{"task_id": ids}} }

// Terminate is Revoke that also stops running tasks. A Go worker ends their
// context, and a Python worker sends SIGTERM to their process.
func Terminate(ids ...string) Command {
	return Command{"revoke", map[string]any{"task_id": ids, "terminate": true, "signal": "SIGTERM"}}
}

// EnableEvents has workers send events about their tasks.
func EnableEvents() Command { return Command{Method: "enable_events"} }

// DisableEvents has workers send heartbeats alone.
func DisableEvents() Command { return Command{Method: "disable_events"} }

// Shutdown has workers finish their running tasks and stop. Python workers do not reply to it.
func Shutdown() Command { return Command{Method: "shutdown"} }

// envelope is a command as a Client sends it.
type envelope struct {
	Method      string         `json:"method"`
	Arguments   map[string]any `json:"arguments"`
	Destination []string       `json:"destination"`
	Pattern     string         `json:"pattern,omitempty"`
	Matcher     string         `json:"matcher,omitempty"`
	Ticket      string         `json:"ticket,omitempty"`
	ReplyTo     *address       `json:"reply_to,omitempty"`
}

type address struct {
	Exchange string `json:"exchange"`
	Key      string `json:"routing_key"`
}
