package control

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// reports are the commands that take no arguments and change nothing.
var reports = map[string]func(*Server) any{
	"ping":          func(*Server) any { return verdict{OK: "pong"} },
	"stats":         func(s *Server) any { return s.stats() },
	"registered":    func(s *Server) any { return list(slices.Sorted(slices.Values(s.worker.Registered()))) },
	"active":        func(s *Server) any { return s.requests(s.worker.Active()) },
	"reserved":      func(s *Server) any { return s.requests(s.worker.Reserved()) },
	"scheduled":     func(*Server) any { return []Request{} }, // countdowns wait in the broker
	"revoked":       func(s *Server) any { return list(s.worker.Revoked()) },
	"active_queues": func(s *Server) any { return s.queues() },
	"conf":          func(s *Server) any { return s.worker.Settings() },
	"report":        func(s *Server) any { return verdict{OK: s.report()} },
	"clock":         func(s *Server) any { return map[string]int64{"clock": s.clock} },
	// A starting Python worker asks this. Its revoked ids come with readings of
	// the sender's monotonic clock, which mean nothing in another process.
	"hello": func(s *Server) any { return map[string]any{"clock": s.clock, "revoked": struct{}{}} },
}

// aliases are Celery's older names for reports.
var aliases = map[string]string{
	"dump_active": "active", "dump_conf": "conf", "dump_reserved": "reserved",
	"dump_revoked": "revoked", "dump_schedule": "scheduled", "dump_tasks": "registered",
}

// list keeps an empty list from being sent as null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

type celeryStats struct {
	WorkerStats
	Clock string `json:"clock"`
}

func (s *Server) stats() celeryStats {
	stats := WorkerStats{
		Total: map[string]int64{}, PID: os.Getpid(), Uptime: int64(time.Since(s.started).Seconds()),
		Pool:   Pool{Implementation: "amqproute:goroutines"},
		Broker: Broker{Host: s.node.Host, Port: s.node.Port, User: s.node.User, VHost: s.node.VHost, Transport: "amqp"},
		Queues: s.worker.Pools(),
	}
	maps.Copy(stats.Total, s.worker.Totals())
	var sum Range
	for _, pool := range stats.Queues {
		sum = Range{Min: sum.Min + pool.Min, Max: sum.Max + pool.Max, Current: sum.Current + pool.Current}
		stats.Prefetch += pool.Prefetch
	}
	stats.Pool.Concurrency = sum.Current
	if sum.Min < sum.Max {
		stats.Autoscaler = &sum
	}
	return celeryStats{stats, strconv.FormatInt(s.clock, 10)}
}

func (s *Server) report() string {
	var text strings.Builder
	fmt.Fprintf(&text, "software: amqproute\nplatform: %s %s/%s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH)
	settings := s.worker.Settings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s: %s\n", name, settings[name])
	}
	return text.String()
}

type celeryRequest struct {
	Request
	Type         string `json:"type"`
	Acknowledged bool   `json:"acknowledged"` // never: the ack follows the run
}

func (s *Server) requests(requests []Request) []celeryRequest {
	full := make([]celeryRequest, len(requests))
	for i, r := range requests {
		r.Worker, r.PID = s.name, os.Getpid()
		full[i] = celeryRequest{Request: r, Type: r.Name}
	}
	return full
}

// queryTasks gives the state and the request of each of those tasks that is here.
func (s *Server) queryTasks(ids []string) map[string][2]any {
	found := map[string][2]any{}
	note := func(state string, requests []Request) {
		for _, r := range s.requests(requests) {
			if slices.Contains(ids, r.ID) {
				found[r.ID] = [2]any{state, r}
			}
		}
	}
	note("reserved", s.worker.Reserved())
	note("active", s.worker.Active())
	return found
}

// queues gives each queue every key that Celery does, since Flower's page fails on a missing one.
func (s *Server) queues() []map[string]any {
	queues := []map[string]any{}
	for _, q := range s.worker.Queues() {
		entry := map[string]any{
			"name": q.Name, "routing_key": q.RoutingKey, "durable": q.Durable, "auto_delete": q.AutoDelete,
			"queue_arguments": q.Arguments, "exclusive": false, "no_ack": false, "no_declare": true, "bindings": []string{},
			"exchange": map[string]any{
				"name": q.Exchange.Name, "type": q.Exchange.Type, "durable": q.Exchange.Durable,
				"passive": false, "auto_delete": false, "no_declare": true, "arguments": nil, "delivery_mode": nil,
			},
		}
		for _, unset := range []string{
			"binding_arguments", "consumer_arguments", "alias", "expires", "message_ttl", "max_length", "max_length_bytes", "max_priority",
		} {
			entry[unset] = nil
		}
		queues = append(queues, entry)
	}
	return queues
}
