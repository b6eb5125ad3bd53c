package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/amqproute/amqproute/topology"
)

const (
	// maxConcurrency is the most messages that AMQP lets a consumer hold.
	maxConcurrency = 65535
	// maxTimeLimit is the longest limit that counts as one.
	maxTimeLimit = 100 * 365 * 24 * time.Hour
)

// changes are the commands that change something. Each returns what it did, in Celery's words where Celery has them.
var changes = map[string]func(*Server, context.Context, fields) (string, error){
	"add_consumer":    (*Server).addConsumer,
	"cancel_consumer": (*Server).cancelConsumer,
	"rate_limit":      (*Server).rateLimit,
	"time_limit":      (*Server).timeLimit,
	"autoscale":       (*Server).autoscale,
	"pool_grow": func(s *Server, _ context.Context, a fields) (string, error) {
		return s.shift(a, +1, "pool will grow")
	},
	"pool_shrink": func(s *Server, _ context.Context, a fields) (string, error) {
		return s.shift(a, -1, "pool will shrink")
	},
	"revoke": func(s *Server, ctx context.Context, a fields) (string, error) {
		return s.revoke(ctx, a, a.truth("terminate"))
	},
	"terminate": func(s *Server, ctx context.Context, a fields) (string, error) {
		return s.revoke(ctx, a, true)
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
func sure(change func(*Server) string) func(*Server, context.Context, fields) (string, error) {
	return func(s *Server, _ context.Context, _ fields) (string, error) { return change(s), nil }
}

func (s *Server) addConsumer(ctx context.Context, a fields) (string, error) {
	queue, err := a.required("queue")
	if err != nil {
		return "", err
	}
	if _, ok := s.worker.Pools()[queue]; ok {
		return "already consuming from " + queue, nil
	}
	return "add consumer " + queue, s.worker.AddConsumer(ctx, queue)
}

func (s *Server) cancelConsumer(ctx context.Context, a fields) (string, error) {
	queue, err := a.required("queue")
	if err != nil {
		return "", err
	}
	if _, ok := s.worker.Pools()[queue]; !ok {
		return "not consuming from " + queue, nil
	}
	return "no longer consuming from " + queue, s.worker.CancelConsumer(ctx, queue)
}

func (s *Server) rateLimit(_ context.Context, a fields) (string, error) {
	task, taskErr := a.required("task_name")
	rate, rateErr := readRate(a)
	if err := cmp.Or(taskErr, rateErr); err != nil {
		return "", err
	}
	done := "new rate limit set successfully"
	if rate.Count == 0 {
		done = "rate limit disabled successfully"
	}
	return done, s.worker.SetRateLimit(task, rate)
}

// readRate takes a number for each second, or a text such as 10/m. A false or an infinite rate is no limit.
func readRate(a fields) (topology.Rate, error) {
	const name = "rate_limit"
	if a[name] == nil {
		return topology.Rate{}, missing(name)
	}
	span := ""
	count, err := a.number(name)
	if text, textErr := a.text(name); textErr == nil {
		var number string
		number, span, _ = strings.Cut(cmp.Or(text, "0"), "/")
		count, err = parseFloat(number)
	}
	if math.IsInf(count, 1) {
		count = 0
	}
	rate, rateErr := topology.ParseRate(strconv.FormatFloat(count, 'f', -1, 64) + "/" + cmp.Or(span, "s"))
	if err != nil || rateErr != nil {
		return rate, a.wrong(name, "a rate such as 10/s, 100/m or 3/10s")
	}
	return rate, nil
}

func (s *Server) timeLimit(_ context.Context, a fields) (string, error) {
	task, err := a.required("task_name")
	if err != nil {
		return "", err
	}
	var earlier time.Duration
	for _, name := range []string{"hard", "soft"} {
		seconds, err := a.number(name)
		switch {
		case !a.truth(name) || seconds > maxTimeLimit.Seconds():
			continue
		case err != nil || seconds < 0:
			return "", a.wrong(name, "a number of seconds from 0 up")
		}
		if limit := time.Duration(math.Ceil(seconds * float64(time.Second))); limit > 0 {
			earlier = min(cmp.Or(earlier, limit), limit)
		}
	}
	return "time limits set successfully", s.worker.SetTimeLimit(task, earlier)
}

// autoscale moves an end that is not given only as far as the other end pushes it.
func (s *Server) autoscale(_ context.Context, a fields) (string, error) {
	least, minErr := a.count("min", 0)
	most, maxErr := a.count("max", 0)
	if err := cmp.Or(minErr, maxErr); err != nil {
		return "", err
	}
	return s.resize(a, "autoscale now", func(r Range) Range {
		if a.given("max") {
			r.Min, r.Max = min(r.Min, most), most
		}
		if a.given("min") {
			r.Min = max(least, 1) // Celery's 0 saves a process, and an idle goroutine costs nothing
		}
		if !a.given("max") {
			r.Max = max(r.Max, r.Min)
		}
		return r
	})
}

// shift moves both ends of the range, so that it also works under autoscaling.
func (s *Server) shift(a fields, sign int, done string) (string, error) {
	n, err := a.count("n", 1)
	if err != nil {
		return "", err
	}
	return s.resize(a, done+":", func(r Range) Range {
		return Range{Min: max(r.Min+sign*n, 1), Max: r.Max + sign*n}
	})
}

// resize changes one queue, or else all of them. It changes none if a new range is impossible.
func (s *Server) resize(a fields, done string, change func(Range) Range) (string, error) {
	only, err := a.text("queue")
	if err != nil {
		return "", err
	}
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

func (s *Server) revoke(ctx context.Context, a fields, terminate bool) (string, error) {
	ids, err := a.texts("task_id")
	switch {
	case a["task_id"] == nil:
		return "", missing("task_id")
	case err != nil:
		return "", err
	}
	done := fmt.Sprintf("%d tasks flagged as revoked", len(ids))
	if len(ids) == 1 {
		done = "task " + ids[0] + " flagged as revoked"
	}
	return done, s.worker.Revoke(ctx, ids, terminate)
}

func (s *Server) setEvents(on bool, state string) string {
	if s.worker.SetEvents(on) {
		return "task events " + state
	}
	return "task events already " + state
}
