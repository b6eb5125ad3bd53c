package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/topology"
)

const (
	// maxConcurrency is the most messages that AMQP lets a consumer hold.
	maxConcurrency = 65535
	maxTimeLimit   = 100 * 365 * 24 * time.Hour
)

// changes are the commands that change something. Each returns what it did, in Celery's words where Celery has them.
var changes = map[string]func(*Server, context.Context, arguments) (string, error){
	"add_consumer":    (*Server).addConsumer,
	"cancel_consumer": (*Server).cancelConsumer,
	"rate_limit":      (*Server).rateLimit,
	"time_limit":      (*Server).timeLimit,
	"autoscale":       (*Server).autoscale,
	"pool_grow": func(s *Server, _ context.Context, a arguments) (string, error) {
		return s.shift(a, +1, "pool will grow")
	},
	"pool_shrink": func(s *Server, _ context.Context, a arguments) (string, error) {
		return s.shift(a, -1, "pool will shrink")
	},
	"revoke": (*Server).revoke,
	"terminate": func(s *Server, ctx context.Context, a arguments) (string, error) {
		a.Terminate = true
		return s.revoke(ctx, a)
	},
	"enable_events":  sure(func(s *Server) string { return s.setEvents(true, "enabled") }),
	"disable_events": sure(func(s *Server) string { return s.setEvents(false, "disabled") }),
	"heartbeat": sure(func(s *Server) string {
		s.worker.Heartbeat()
		return "heartbeat sent"
	}),
	"shutdown": sure(func(s *Server) string {
		s.worker.Shutdown()
		return "shutting down"
	}),
}

// sure adapts a change that takes no arguments and cannot fail.
func sure(change func(*Server) string) func(*Server, context.Context, arguments) (string, error) {
	return func(s *Server, _ context.Context, _ arguments) (string, error) { return change(s), nil }
}

// arguments are those of all the commands together. As in Celery, others are ignored.
type arguments struct {
	Queue     string          `json:"queue"`
	Task      string          `json:"task_name"`
	Rate      json.RawMessage `json:"rate_limit"` // text or a number; null lifts the limit
	Hard      float64         `json:"hard"`
	Soft      float64         `json:"soft"`
	Min       *int            `json:"min"`
	Max       *int            `json:"max"`
	N         *int            `json:"n"`
	TaskIDs   oneOrMany       `json:"task_id"`
	IDs       oneOrMany       `json:"ids"`
	Terminate bool            `json:"terminate"`
}

// oneOrMany is a string or a list of strings.
type oneOrMany []string

func (o *oneOrMany) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*o = make([]string, 1)
		return json.Unmarshal(data, &(*o)[0])
	}
	return json.Unmarshal(data, (*[]string)(o))
}

func readArguments(raw json.RawMessage) (a arguments, err error) {
	if len(raw) == 0 {
		return a, nil
	}
	err = json.Unmarshal(raw, &a)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "arguments"), wrong.Value)
	}
	return a, err
}

func missing(argument string) error { return fmt.Errorf("the argument %s is missing", argument) }

func (s *Server) addConsumer(ctx context.Context, a arguments) (string, error) {
	if a.Queue == "" {
		return "", missing("queue")
	}
	if _, ok := s.worker.Pools()[a.Queue]; ok {
		return "already consuming from " + a.Queue, nil
	}
	return "add consumer " + a.Queue, s.worker.AddConsumer(ctx, a.Queue)
}

func (s *Server) cancelConsumer(ctx context.Context, a arguments) (string, error) {
	if a.Queue == "" {
		return "", missing("queue")
	}
	if _, ok := s.worker.Pools()[a.Queue]; !ok {
		return "not consuming from " + a.Queue, nil
	}
	return "no longer consuming from " + a.Queue, s.worker.CancelConsumer(ctx, a.Queue)
}

func (s *Server) rateLimit(_ context.Context, a arguments) (string, error) {
	switch {
	case a.Task == "":
		return "", missing("task_name")
	case a.Rate == nil:
		return "", missing("rate_limit")
	}
	var text string
	if json.Unmarshal(a.Rate, &text) != nil {
		text = string(a.Rate)
	}
	rate, err := topology.ParseRate(cmp.Or(text, "0"))
	if err != nil {
		return "", err
	}
	done := "new rate limit set successfully"
	if rate.Count == 0 {
		done = "rate limit disabled successfully"
	}
	return done, s.worker.SetRateLimit(a.Task, rate)
}

func (s *Server) timeLimit(_ context.Context, a arguments) (string, error) {
	switch {
	case a.Task == "":
		return "", missing("task_name")
	case min(a.Hard, a.Soft) < 0 || max(a.Hard, a.Soft) > maxTimeLimit.Seconds():
		return "", errors.New("a time limit is from 0 seconds to 100 years")
	}
	earlier := min(cmp.Or(a.Hard, a.Soft), cmp.Or(a.Soft, a.Hard))
	return "time limits set successfully", s.worker.SetTimeLimit(a.Task, time.Duration(earlier*float64(time.Second)))
}

func (s *Server) autoscale(_ context.Context, a arguments) (string, error) {
	switch {
	case a.Min == nil && a.Max == nil:
		return "", missing("max")
	case a.Min != nil && *a.Min < 0:
		return "", errors.New("min must not be negative")
	}
	return s.resize(a.Queue, "autoscale now", func(r Range) Range {
		if a.Max != nil {
			r.Min, r.Max = min(r.Min, *a.Max), *a.Max
		}
		if a.Min != nil {
			r.Min = max(*a.Min, 1) // Celery's 0 saves a process, and an idle goroutine costs nothing
		}
		return r
	})
}

// shift moves both ends of the range, so that it also works under autoscaling.
func (s *Server) shift(a arguments, sign int, done string) (string, error) {
	n := 1
	if a.N != nil {
		n = *a.N
	}
	if n < 1 || n > maxConcurrency {
		return "", fmt.Errorf("n must be from 1 to %d", maxConcurrency)
	}
	return s.resize(a.Queue, done+":", func(r Range) Range {
		return Range{Min: max(r.Min+sign*n, 1), Max: r.Max + sign*n}
	})
}

// resize changes one queue, or else all of them. It changes none if a new range is impossible.
func (s *Server) resize(only, done string, change func(Range) Range) (string, error) {
	pools := s.worker.Pools()
	queues := slices.Sorted(maps.Keys(pools))
	switch _, consumed := pools[only]; {
	case consumed:
		queues = []string{only}
	case only != "":
		return "", fmt.Errorf("queue %q is not being consumed", only)
	case len(queues) == 0:
		return "", errors.New("no queue is being consumed")
	}
	ranges := make([]Range, len(queues))
	for i, queue := range queues {
		pool := pools[queue]
		r := change(pool.Range)
		switch {
		case r.Max < 1:
			return "", fmt.Errorf("queue %q would be left with no concurrency; use cancel_consumer to stop it", queue)
		case r.Max > maxConcurrency:
			return "", fmt.Errorf("queue %q: concurrency is at most %d", queue, maxConcurrency)
		case pool.FixedPrefetch && r.Max > max(pool.Max, pool.Prefetch):
			return "", fmt.Errorf("queue %q has a fixed prefetch of %d, so no more tasks than that can run; change the topology", queue, pool.Prefetch)
		case r.Min > r.Max:
			return "", fmt.Errorf("queue %q: min %d is above max %d", queue, r.Min, r.Max)
		}
		ranges[i] = r
	}
	outcomes := make([]string, len(queues))
	for i, r := range ranges {
		if err := s.worker.SetConcurrency(queues[i], r.Min, r.Max); err != nil {
			return "", err
		}
		outcomes[i] = fmt.Sprintf("max=%d min=%d on %s", r.Max, r.Min, queues[i])
	}
	return done + " " + strings.Join(outcomes, ", "), nil
}

func (s *Server) revoke(ctx context.Context, a arguments) (string, error) {
	if len(a.TaskIDs) == 0 || slices.Contains(a.TaskIDs, "") {
		return "", missing("task_id")
	}
	done := fmt.Sprintf("%d tasks flagged as revoked", len(a.TaskIDs))
	if len(a.TaskIDs) == 1 {
		done = "task " + a.TaskIDs[0] + " flagged as revoked"
	}
	return done, s.worker.Revoke(ctx, a.TaskIDs, a.Terminate)
}

func (s *Server) setEvents(on bool, state string) string {
	if s.worker.SetEvents(on) {
		return "task events " + state
	}
	return "task events already " + state
}
