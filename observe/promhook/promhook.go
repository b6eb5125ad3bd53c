// Package promhook turns what publishers and consumers do into Prometheus metrics.
//
//	metrics := promhook.New()
//	prometheus.MustRegister(metrics)
//	publisher.Config{Hooks: []publisher.Hook{metrics.Publishing}}
//	consumer.Config{Hooks: []consumer.Hook{metrics.Handled}}
//
// No label holds a routing key or a task name, of which there may be any number.
package promhook

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

var (
	// From half a millisecond to about nine minutes.
	buckets = prometheus.ExponentialBuckets(0.0005, 4, 11)

	up          = prometheus.NewDesc("amqproute_consumer_up", "1 while every watched consumer is healthy.", nil, nil)
	concurrency = queueGauge("concurrency", "Handlers allowed at once.")
	prefetch    = queueGauge("prefetch", "Unacked messages allowed at once.")
	running     = queueGauge("running", "Handlers at work.")
	waiting     = queueGauge("waiting", "Messages fetched and not yet started.")
	held        = queueGauge("held", "Messages that wait in the consumer for their next attempt.")

	results = []struct {
		err   error
		label string
	}{
		{publisher.ErrNoRoute, "no_route"}, {publisher.ErrUnroutable, "unroutable"}, {publisher.ErrRejected, "rejected"},
		{publisher.ErrTooLarge, "too_large"}, {publisher.ErrInvalid, "invalid"}, {publisher.ErrUnknown, "unknown"},
	}
)

func queueGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("amqproute_consumer_"+name, help, []string{"queue"}, nil)
}

// Source is what Watch reads: a consumer, or a task worker.
type Source interface {
	Health() error
	Stats() []consumer.QueueStats
}

// Metrics is a prometheus.Collector. One serves any number of publishers and consumers.
type Metrics struct {
	published *prometheus.CounterVec
	confirm   prometheus.Histogram
	handled   *prometheus.CounterVec
	duration  *prometheus.HistogramVec

	mu      sync.Mutex
	sources []Source
}

// New returns metrics that are not registered yet.
func New() *Metrics {
	return &Metrics{
		published: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "amqproute_published_total", Help: "Publishes, by result.",
		}, []string{"result"}),
		confirm: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "amqproute_publish_seconds", Help: "Time from a publish to its confirm.", Buckets: buckets,
		}),
		handled: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "amqproute_handled_total", Help: "Attempts, by queue and by what followed.",
		}, []string{"queue", "action"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "amqproute_handler_seconds", Help: "Time that handlers ran.", Buckets: buckets,
		}, []string{"queue"}),
	}
}

// Publishing is a publisher.Hook.
func (m *Metrics) Publishing(context.Context, *publisher.Message) func(error) {
	began := time.Now()
	return func(err error) {
		if err == nil {
			m.confirm.Observe(time.Since(began).Seconds())
		}
		m.published.WithLabelValues(result(err)).Inc()
	}
}

func result(err error) string {
	if err == nil {
		return "confirmed"
	}
	for _, r := range results {
		if errors.Is(err, r.err) {
			return r.label
		}
	}
	return "not_sent"
}

// Handled is a consumer.Hook.
func (m *Metrics) Handled(_ context.Context, message *consumer.Message, o consumer.Outcome) {
	m.handled.WithLabelValues(message.Queue, string(o.Action)).Inc()
	if o.Duration > 0 {
		m.duration.WithLabelValues(message.Queue).Observe(o.Duration.Seconds())
	}
}

// Watch adds gauges for a consumer's health and load, read at each scrape.
// The figures of consumers that share a queue are added up.
func (m *Metrics) Watch(source Source) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sources = append(m.sources, source)
}

func (m *Metrics) collectors() []prometheus.Collector {
	return []prometheus.Collector{m.published, m.confirm, m.handled, m.duration}
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, c := range m.collectors() {
		c.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{up, concurrency, prefetch, running, waiting, held} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	for _, c := range m.collectors() {
		c.Collect(out)
	}
	m.mu.Lock()
	sources := slices.Clone(m.sources)
	m.mu.Unlock()
	if len(sources) == 0 {
		return
	}
	type series struct {
		desc  *prometheus.Desc
		queue string
	}
	healthy, sums := 1.0, map[series]int{}
	for _, source := range sources {
		if source.Health() != nil {
			healthy = 0
		}
		for _, s := range source.Stats() {
			for desc, n := range map[*prometheus.Desc]int{
				concurrency: s.Concurrency, prefetch: s.Prefetch, running: s.Running, waiting: s.Waiting, held: s.Held,
			} {
				sums[series{desc, s.Queue}] += n
			}
		}
	}
	out <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, healthy)
	for s, n := range sums {
		out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(n), s.queue)
	}
}
