package monitor

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/amqproute/amqproute/internal/monitor/history"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("amqproute_"+name, help, labels, nil)
}

var (
	brokerUp       = describe("broker_up", "1 while the broker's counts can be read.")
	eventsUp       = describe("events_up", "1 while task events are being received.")
	driftChanges   = describe("drift_changes", "Objects in which the broker differs from the file.")
	queueMessages  = describe("queue_messages", "Messages of a queue, by state.", "queue", "state")
	queueConsumers = describe("queue_consumers", "Consumers of a queue.", "queue")
	queueCondition = describe("queue_condition", "1 while a queue is missing, dead, unattended, growing or drifted.", "queue", "condition")
	eventsTotal    = describe("events_total", "Events received.")
	tasksTotal     = describe("tasks_total", "Runs of tasks, by how they ended.", "task", "outcome")
	taskRuntime    = describe("task_runtime_seconds", "Run time of tasks that succeeded.", "task")
	workerOnline   = describe("worker_online", "1 while a worker is heard.", "worker")
	workerActive   = describe("worker_active_tasks", "Tasks that a worker is running.", "worker")
)

func (m *Monitor) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector reports what the monitor already holds, and asks the broker nothing.
type collector struct{ *Monitor }

// Describe names nothing, since which series exist depends on the broker.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect leaves out the queues while the broker is down: their figures would be old.
func (c collector) Collect(out chan<- prometheus.Metric) {
	send := func(metric prometheus.Metric, err error) {
		if err == nil { // a name that is not UTF-8 cannot be a label
			out <- metric
		}
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		send(prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...))
	}
	counter := func(desc *prometheus.Desc, value int64, labels ...string) {
		send(prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
	}
	r, now := c.poller.latest.Load(), time.Now()
	up := r.trouble() == nil
	gauge(brokerUp, one(up))
	gauge(eventsUp, one(c.events.Health() == nil))
	if up {
		if c.file.topology() != nil && r.shapeProblem == nil {
			gauge(driftChanges, len(r.drift))
		}
		for _, q := range r.queues {
			q.collect(gauge)
		}
	}
	summary := c.history.Summary(now)
	counter(eventsTotal, summary.Events)
	for _, k := range summary.Kinds {
		for outcome, n := range map[string]int{"succeeded": k.Succeeded, "failed": k.Failed, "retried": k.Retried} {
			counter(tasksTotal, int64(n), k.Name, outcome)
		}
		buckets := map[float64]uint64{}
		for i, bound := range history.Bounds {
			buckets[bound] = k.Buckets[i]
		}
		send(prometheus.NewConstHistogram(taskRuntime, uint64(k.Succeeded), float64(k.Busy), buckets, k.Name))
	}
	for _, w := range c.history.Workers(now) {
		gauge(workerOnline, one(w.Presence == history.Online), w.Name)
		gauge(workerActive, w.Active, w.Name)
	}
}

// collect reports a queue. A figure that the broker does not give has no series.
func (q *queue) collect(gauge func(desc *prometheus.Desc, value int, labels ...string)) {
	for _, state := range []reconcile.Figure{reconcile.FigureReady, reconcile.FigureUnacked, reconcile.FigureRetrying, reconcile.FigureDead} {
		if n := q.Count(state); n != nil {
			gauge(queueMessages, *n, q.Name, string(state))
		}
	}
	if n := q.ConsumerCount; n != nil {
		gauge(queueConsumers, *n, q.Name)
	}
	for _, c := range conditions {
		if !q.cannotTell(c) {
			gauge(queueCondition, one(slices.Contains(q.Conditions, c)), q.Name, string(c))
		}
	}
}

func one(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
