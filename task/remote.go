package task

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/printable"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/internal/tether"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

const (
	// joinPatience is how long the first task waits for the worker's other connections.
	joinPatience = 5 * time.Second
	// cancelPatience is how long cancel_consumer waits for running tasks before it answers.
	cancelPatience = 250 * time.Millisecond
	// maxShown is how many characters of a task's arguments a reply carries.
	maxShown = 1024
)

// prepareFleet makes what runs beside the consumer, without connecting.
func (w *Worker) prepareFleet() (err error) {
	config := &w.config.Config
	if w.telemetry, err = newTelemetry(config, w.config.Node, w.load); err != nil {
		return err
	}
	w.observers = append(w.observers, w.telemetry.observe)
	if w.casualties, err = tether.New("the watch on dead letters", broker.Options(config.link("dead letters"))); err != nil {
		return err
	}
	if !w.config.NoRemoteControl {
		w.control, err = control.NewServer(config.link("control"), w.config.Node, remote{w})
	}
	return err
}

// joinFleet starts heartbeats, remote control and the watch on dead letters. They
// last until leave is called, so a worker can be told to terminate a task while it
// stops. It waits for the last two, so that a worker that takes tasks misses nothing.
func (w *Worker) joinFleet(ctx context.Context) (leave func()) {
	loops := []func(context.Context){w.telemetry.sender.Run, func(ctx context.Context) { w.casualties.Hold(ctx, w.watchCasualties) }}
	awaited := []<-chan struct{}{w.casualties.Started()}
	if w.control != nil {
		loops, awaited = append(loops, w.control.Run), append(awaited, w.control.Started())
	}
	leave = background(ctx, loops...)
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	for _, started := range awaited {
		select {
		case <-started:
		case <-ctx.Done():
		}
	}
	return leave
}

func (w *Worker) load() (active int, processed int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.tasks {
		processed += e.started.Load()
	}
	return len(w.active), processed
}

// remote is the worker as its control server sees it.
type remote struct{ *Worker }

func (r remote) Totals() map[string]int64 {
	totals := map[string]int64{}
	for _, t := range r.Worker.Registered() {
		if t.Total > 0 {
			totals[t.Name] = t.Total
		}
	}
	return totals
}

func (r remote) Registered() (names []string) {
	for _, t := range r.Worker.Registered() {
		names = append(names, t.Name)
	}
	return names
}

func (r remote) Active() (requests []control.Request) {
	for _, info := range r.Worker.Active() {
		request := controlRequest(info.Request, info.Exchange, info.RoutingKey, info.Redelivered)
		request.Started = float64(info.Started.UnixMicro()) / 1e6
		requests = append(requests, request)
	}
	return requests
}

func (r remote) Reserved() (requests []control.Request) {
	for _, m := range r.consumer.Waiting() {
		m.Body = []byte("[[],{},{}]") // it comes without one, and the headers say all that is shown
		if request, _ := decode(m); request.ID != "" {
			requests = append(requests, controlRequest(request, m.Exchange, m.RoutingKey, m.Redelivered))
		}
	}
	return requests
}

func controlRequest(r *protocol.Request, exchange, key string, redelivered bool) control.Request {
	quote := func(text string) json.RawMessage {
		quoted, _ := json.Marshal(printable.Cut(text, maxShown)) // a string always encodes
		return quoted
	}
	args, kwargs := shownArguments(r)
	return control.Request{
		ID: r.ID, Name: r.Task, Args: quote(args), Kwargs: quote(kwargs),
		Delivery: control.Delivery{Exchange: exchange, RoutingKey: key, Priority: r.Priority, Redelivered: redelivered},
	}
}

func (r remote) Queues() (queues []control.Queue) {
	topo := r.Topology()
	for _, stats := range r.consumer.Stats() {
		q, ok := topo.Queue(stats.Queue)
		if !ok {
			continue
		}
		// A queue with no binding is reached as Celery reaches one: by its name.
		entry := control.Queue{
			Name: q.Name, Durable: q.Durable, AutoDelete: q.AutoDelete, Arguments: q.Arguments,
			Exchange: control.Exchange{Type: "direct", Durable: true}, RoutingKey: q.Name,
		}
		if len(q.Bindings) > 0 {
			entry.Exchange.Name, entry.RoutingKey = q.Bindings[0].Exchange, q.Bindings[0].Key
			if x, ok := topo.Exchange(entry.Exchange.Name); ok {
				entry.Exchange.Type, entry.Exchange.Durable = string(x.Type), x.Durable
			}
		}
		queues = append(queues, entry)
	}
	return queues
}

func (r remote) Pools() map[string]control.QueuePool {
	pools := map[string]control.QueuePool{}
	for _, q := range r.consumer.Stats() {
		pools[q.Queue] = control.QueuePool{
			Range:    control.Range{Min: q.Bounds.Min, Max: q.Bounds.Max, Current: q.Concurrency},
			Prefetch: q.Prefetch, FixedPrefetch: q.FixedPrefetch, Running: q.Running, Waiting: q.Waiting, Held: q.Held,
		}
	}
	return pools
}

// Settings uses Celery's names where it has them. It gives no URL, since one may hold a password.
func (r remote) Settings() map[string]string {
	backend := r.config.Results
	if backend != ResultsByReply && backend != ResultsDisabled {
		backend = "redis"
	}
	settings := map[string]string{
		"result_backend":               backend,
		"result_expires":               topology.FormatDuration(r.config.ResultExpiry),
		"task_acks_late":               "true",
		"task_track_started":           strconv.FormatBool(r.config.TrackStarted),
		"worker_send_task_events":      strconv.FormatBool(r.telemetry.on.Load()),
		"worker_soft_shutdown_timeout": topology.FormatDuration(r.config.ShutdownTimeout),
	}
	for _, t := range r.Worker.Registered() {
		if t.RateLimit.Count > 0 {
			settings["rate_limit of "+t.Name] = t.RateLimit.String()
		}
		if t.TimeLimit > 0 {
			settings["time_limit of "+t.Name] = topology.FormatDuration(t.TimeLimit)
		}
	}
	return settings
}

func (r remote) AddConsumer(ctx context.Context, queue string) error { return r.Subscribe(ctx, queue) }

func (r remote) CancelConsumer(ctx context.Context, queue string) error {
	ctx, cancel := context.WithTimeout(ctx, cancelPatience)
	defer cancel()
	if err := r.Unsubscribe(ctx, queue); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil // its running tasks finish later
}

func (r remote) SetEvents(on bool) (changed bool) { return r.telemetry.on.Swap(on) != on }

func (r remote) Heartbeat() { r.telemetry.sender.Heartbeat() }
