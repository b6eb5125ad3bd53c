package monitor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/monitor/history"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/topology"
)

const (
	workersPerPage = 50
	// replyWait is how long a worker that is asked by name has to answer. One that
	// is online has orderWait for an order: a person who is told of no reply repeats
	// the order, and the worker then carries it out twice.
	replyWait, orderWait = 3 * time.Second, 20 * time.Second
	// shownRunning is how many of a worker's running tasks are listed.
	shownRunning = 50
)

type workersView struct {
	Workers []history.Worker `json:"workers"`
	pager
	Search string `json:"-"`
}

func (m *Monitor) workersView(r *request) (*workersView, error) {
	page, err := r.pager(workersPerPage)
	v := &workersView{pager: page, Search: r.text("q"), Workers: []history.Worker{}}
	for _, w := range m.history.Workers(time.Now()) {
		if containsFold(w.Name, v.Search) && v.take() {
			v.Workers = append(v.Workers, w)
		}
	}
	return v, err
}

// A workerView is what was heard of a worker, and what it says when asked now.
type workerView struct {
	history.Worker
	Stats      *control.WorkerStats `json:"stats"`
	Queues     []control.Queue      `json:"queues"`
	Running    []control.Request    `json:"running"`
	Registered []string             `json:"registered"`
	// Problem says why it did not answer.
	Problem string `json:"problem,omitempty"`
}

func (m *Monitor) worker(name string) (_ history.Worker, heard bool) {
	for _, w := range m.history.Workers(time.Now()) {
		if w.Name == name {
			return w, true
		}
	}
	return history.Worker{}, false
}

func (m *Monitor) workerView(r *request) (*workerView, error) {
	name := r.query.Get("name")
	w, heard := m.worker(name)
	if !heard {
		return nil, failure(http.StatusNotFound, "no worker named %q has been heard in the last hour", name)
	}
	v := &workerView{Worker: w}
	if v.Presence != history.Online {
		return v, nil
	}
	var errs [4]error
	var asking sync.WaitGroup
	asking.Go(func() { v.Stats, errs[0] = ask[*control.WorkerStats](r.Context(), m.control, name, control.Stats()) })
	asking.Go(func() { v.Queues, errs[1] = ask[[]control.Queue](r.Context(), m.control, name, control.ActiveQueues()) })
	asking.Go(func() { v.Running, errs[2] = ask[[]control.Request](r.Context(), m.control, name, control.Active()) })
	asking.Go(func() { v.Registered, errs[3] = ask[[]string](r.Context(), m.control, name, control.Registered()) })
	asking.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		v.Problem = err.Error()
	}
	slices.SortFunc(v.Running, func(a, b control.Request) int { return cmp.Compare(a.Started, b.Started) })
	v.Running = v.Running[:min(len(v.Running), shownRunning)]
	return v, nil
}

// TaskNames is Registered without the settings that follow a name.
func (v *workerView) TaskNames() []string {
	names := make([]string, len(v.Registered))
	for i, entry := range v.Registered {
		names[i], _, _ = strings.Cut(entry, " [")
	}
	return names
}

func ask[T any](ctx context.Context, client *control.Client, worker string, question control.Command) (answer T, err error) {
	replies, err := client.Call(ctx, question, control.Target{Workers: []string{worker}, Wait: replyWait})
	if err == nil && len(replies) > 0 {
		err = replies[0].Decode(&answer)
	}
	return answer, err
}

func software(w history.Worker) string {
	names := map[string]string{"amqproute": "Go, amqproute", "py-celery": "Python, Celery"}
	return strings.TrimSpace(cmp.Or(names[w.Software], w.Software) + " " + w.Version)
}

func presenceTone(p history.Presence) string {
	return map[history.Presence]string{history.Online: "good", history.Lost: "bad"}[p]
}

// An order is a command for one worker, or for all.
type order struct {
	Command string `json:"command"`
	Worker  string `json:"worker"`
	All     bool   `json:"all"`

	ID    string `json:"id"`
	Task  string `json:"task"`
	Queue string `json:"queue"`
	Rate  string `json:"rate"`
	N     int    `json:"n"`
	Min   int    `json:"min"`
	Max   int    `json:"max"`
}

// command returns what to send, or says what the order lacks.
func (o order) command() (control.Command, error) {
	_, badRate := topology.ParseRate(o.Rate)
	pool := func(c control.Command) control.Command {
		if o.Queue != "" {
			return c.ForQueue(o.Queue)
		}
		return c
	}
	choices := map[string]struct {
		command control.Command
		valid   bool
		needs   string
	}{
		"add_consumer":    {control.AddConsumer(o.Queue), o.Queue != "", "a queue"},
		"cancel_consumer": {control.CancelConsumer(o.Queue), o.Queue != "", "a queue"},
		"pool_grow":       {pool(control.PoolGrow(o.N)), o.N > 0, "an n of 1 or more"},
		"pool_shrink":     {pool(control.PoolShrink(o.N)), o.N > 0, "an n of 1 or more"},
		"autoscale":       {pool(control.Autoscale(o.Min, o.Max)), o.Min >= 0 && o.Max >= max(o.Min, 1), "a min, and a max that is no lower and at least 1"},
		"rate_limit":      {control.RateLimit(o.Task, o.Rate), o.Task != "" && (o.Rate == "0" || badRate == nil), "a task, and a rate such as 10/m, or 0 for none"},
		"revoke":          {control.Revoke(o.ID), o.ID != "", "an id"},
		"terminate":       {control.Terminate(o.ID), o.ID != "", "an id"},
		"enable_events":   {command: control.EnableEvents(), valid: true},
		"disable_events":  {command: control.DisableEvents(), valid: true},
		"ping":            {command: control.Ping(), valid: true},
		"shutdown":        {command: control.Shutdown(), valid: true},
	}
	switch choice, known := choices[o.Command]; {
	case !known:
		return choice.command, mistake("command takes one of %s", strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	case o.All == (o.Worker != ""):
		return choice.command, mistake(`give either "worker" or "all": true`)
	case !choice.valid:
		return choice.command, mistake("%s needs %s", o.Command, choice.needs)
	default:
		return choice.command, nil
	}
}

type orderOutcome struct {
	// Replies has each worker's word, by its name.
	Replies map[string]string `json:"replies"`
	Message string            `json:"message"`
}

func (m *Monitor) give(r *request, o order) (orderOutcome, error) {
	outcome := orderOutcome{Replies: map[string]string{}}
	command, err := o.command()
	if err != nil {
		return outcome, err
	}
	var to control.Target
	if !o.All {
		to = control.Target{Workers: []string{o.Worker}, Wait: replyWait}
		if w, _ := m.worker(o.Worker); w.Presence == history.Online {
			to.Wait = orderWait
		}
	}
	if o.Command == "shutdown" { // to which Python workers do not reply
		outcome.Message = "Asked " + cmp.Or(o.Worker, "every worker") + " to finish its tasks and stop."
		return outcome, orderFailure(m.control.Send(r.Context(), command, to))
	}
	replies, err := m.control.Call(r.Context(), command, to)
	if err != nil {
		return outcome, orderFailure(err)
	}
	var refusals []error
	for _, reply := range replies {
		outcome.Replies[reply.Worker], refusals = reply.OK(), append(refusals, reply.Err())
		outcome.Message = reply.Worker + ": " + reply.OK()
	}
	if refusal := errors.Join(refusals...); refusal != nil {
		return outcome, failure(http.StatusConflict, "%v", refusal)
	} else if len(replies) > 1 {
		outcome.Message = plural(len(replies), "worker") + " carried it out."
	}
	return outcome, nil
}

func orderFailure(err error) error {
	switch {
	case errors.Is(err, control.ErrNoWorkers):
		return failure(http.StatusNotFound, "%v", err)
	case errors.Is(err, control.ErrNoReply):
		return failure(http.StatusGatewayTimeout, "%v; a busy worker may still carry it out", err)
	}
	return err
}

// greet asks each worker that appears to send task events. It asks until the
// worker answers, since one can be heard before it listens, and then no more, so
// that a person can turn them off again. It returns when ctx ends.
func (m *Monitor) greet(ctx context.Context) {
	const trying = 2 * time.Minute // a worker may have no remote control at all
	deadlines := map[string]time.Time{}
	for broker.Sleep(ctx, 250*time.Millisecond) {
		for _, name := range m.history.Arrivals() {
			deadlines[name] = time.Now().Add(trying)
		}
		maps.DeleteFunc(deadlines, func(_ string, deadline time.Time) bool { return time.Now().After(deadline) })
		if len(deadlines) == 0 {
			continue
		}
		replies, err := m.control.Call(ctx, control.EnableEvents(), control.Target{Workers: slices.Collect(maps.Keys(deadlines))})
		for _, reply := range replies {
			delete(deadlines, reply.Worker)
		}
		if err != nil {
			m.log.Debug("not every worker has turned on task events", "error", err)
			broker.Sleep(ctx, time.Second)
		}
	}
}
