package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
	"github.com/amqproute/amqproute/topology/graph"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const (
	// readTimeout bounds one reading.
	readTimeout = 45 * time.Second
	// patience is how late a reading may be before the figures count as stale.
	patience = 10 * time.Second
	// After a reading the poller rests at least restFactor times as long as it
	// took, which keeps a large vhost from loading its broker.
	restFactor = 4
	// The broker's objects change rarely, and are read at one reading in shapeEvery.
	shapeEvery = 5
)

// A model is the topology that is shown: the file's, or without one the broker's own.
type model struct {
	topo   *topology.Topology // nil until the broker has been read, if there is no file
	graph  *graph.Graph
	owners map[string]string // the queue of the file that each generated queue serves
}

func newModel(topo *topology.Topology) *model {
	if topo == nil {
		return &model{graph: &graph.Graph{}}
	}
	m := &model{topo: topo, graph: graph.New(topo, graph.Options{}), owners: map[string]string{}}
	for _, q := range topo.Objects().Queues {
		if q.Owner != "" {
			m.owners[q.Name] = q.Owner
		}
	}
	return m
}

// queueOf names the queue of the file that a change concerns, if any.
func (m *model) queueOf(c reconcile.Change) string {
	if c.Kind != reconcile.Queue && (c.Binding == nil || c.Binding.ToExchange) {
		return ""
	} else if owner, ok := m.owners[c.Name]; ok {
		return owner
	}
	return c.Name
}

func (m *model) isStream(name string) bool {
	if m.topo == nil {
		return false
	}
	q, ok := m.topo.Queue(name)
	return ok && q.Type == topology.Stream
}

// A reading is all that is known of the broker at one time. It never changes
// once it is published. One that failed keeps the figures of the one before.
type reading struct {
	// at is when the figures were read, and zero if they never were.
	at time.Time
	// due is when the next reading should have come.
	due     time.Time
	problem error

	queues []*queue
	byName map[string]*queue
	total  *queue

	model *model
	drift []reconcile.Change
	// hazards describes policies that would drop messages from the file's queues.
	hazards []string
	// shapeProblem says why model and drift could not be brought up to date.
	shapeProblem error
}

// A poller reads the broker for all viewers, so their number adds no load.
type poller struct {
	watch    *reconcile.Watch
	file     *file
	interval time.Duration
	log      *slog.Logger

	latest atomic.Pointer[reading]
	// asked carries requests for a reading now. Each is closed when that is done.
	asked chan chan struct{}
}

func newPoller(watch *reconcile.Watch, file *file, interval time.Duration, log *slog.Logger) *poller {
	p := &poller{watch: watch, file: file, interval: interval, log: log, asked: make(chan chan struct{})}
	p.latest.Store(&reading{total: &queue{}, model: newModel(file.topology()), due: time.Now().Add(patience)})
	return p
}

func (p *poller) run(ctx context.Context) {
	done := make(chan struct{})
	for n := 0; ; n++ {
		before, began := p.latest.Load(), time.Now()
		next := p.read(ctx, before, n%shapeEvery == 0 || before.problem != nil)
		if ctx.Err() != nil {
			return
		}
		took, rest := time.Since(began), p.interval
		if next.problem == nil {
			rest = max(rest, restFactor*took)
		}
		next.due = time.Now().Add(rest + took + patience)
		p.latest.Store(next)
		close(done)
		if next.problem != nil && before.problem == nil {
			p.log.Warn("cannot read the broker", "error", next.problem)
		} else if next.problem == nil && before.problem != nil {
			p.log.Info("reading the broker again")
		}
		select {
		case <-ctx.Done():
			return
		case done = <-p.asked:
		case <-time.After(rest):
			done = make(chan struct{})
		}
	}
}

// refresh has the broker read now, and waits a little for that.
func (p *poller) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	done := make(chan struct{})
	select {
	case p.asked <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (p *poller) read(ctx context.Context, before *reading, withShape bool) *reading {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no answer in %s", readTimeout))
	defer cancel()
	next, topo := *before, p.file.topology()
	statuses, err := p.watch.Status(ctx, topo)
	if next.problem = err; err != nil {
		return &next
	}
	now := time.Now()
	afterGap := !before.at.IsZero() && (before.problem != nil || now.After(before.due))
	traffic, _ := p.watch.Traffic(ctx) // without it the rates show as unknown
	if topo != nil && topo != before.model.topo {
		next.model, withShape = newModel(topo), true
	}
	if withShape || reshaped(before, statuses) {
		next.shapeProblem = p.readShape(ctx, topo, &next)
	}
	differs := map[string]bool{}
	for _, change := range next.drift {
		differs[next.model.queueOf(change)] = true
	}

	next.at, next.total = now, &queue{}
	next.queues, next.byName = make([]*queue, len(statuses)), make(map[string]*queue, len(statuses))
	for i, status := range statuses {
		q := newQueue(status)
		if t, ok := traffic[q.Name]; ok || len(traffic) > 0 && !q.Missing { // an idle queue has no statistics
			q.Traffic = &t
		}
		var earlier []sample
		if old := before.byName[q.Name]; old != nil {
			earlier = old.Samples
		}
		q.record(earlier, now, afterGap)
		q.judge(next.model.isStream(q.Name), differs[q.Name])
		next.queues[i], next.byName[q.Name] = q, q
		next.total.add(q, next.model.isStream(q.Name))
	}
	next.total.Dead = reconcile.TotalDead(statuses)
	next.total.record(before.total.Samples, now, afterGap)
	return &next
}

// reshaped reports whether a queue has come or gone.
func reshaped(before *reading, statuses []reconcile.QueueStatus) bool {
	for _, status := range statuses {
		if old := before.byName[status.Name]; old == nil || old.Missing != status.Missing {
			return true
		}
	}
	return len(statuses) != len(before.queues)
}

// readShape compares the broker with the file, or without one takes the broker for the model.
func (p *poller) readShape(ctx context.Context, topo *topology.Topology, into *reading) error {
	live, err := p.watch.Read(ctx)
	if err != nil {
		return err
	}
	if topo != nil {
		plan := reconcile.Diff(topo, live)
		into.drift, into.hazards = plan.Changes, plan.Hazards
		return nil
	}
	exported, err := export.YAML(export.Source{Live: live})
	if err == nil {
		into.model = newModel(exported.Topology)
	}
	return err
}
