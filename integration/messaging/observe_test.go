package messaging_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/observe/otelhook"
	"github.com/amqproute/amqproute/observe/promhook"
	"github.com/amqproute/amqproute/publisher"
)

func TestATraceSurvivesADelayAndRetries(t *testing.T) {
	t.Parallel()
	s := stage(t, workFile("retry: {max_retries: 2, delay: 10ms}")+"delayed_delivery: {max: 1s}")
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	tracing := otelhook.New(otelhook.Config{Provider: provider})
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")

	c := s.consumer(consumer.Config{})
	c.Use(tracing.Middleware)
	c.Handle("work", func(ctx context.Context, m *consumer.Message) error {
		equal(t, "the handler's trace", trace.SpanContextFromContext(ctx).TraceID(), request.SpanContext().TraceID())
		switch m.Attempt {
		case 1:
			return errBoom
		case 2:
			panic("oh no")
		}
		return nil
	})
	s.run(c)
	headers := map[string]any{"tenant": "acme"}
	pub := s.publisher(publisher.Config{Hooks: []publisher.Hook{tracing.Publishing}})
	must(t, pub.Publish(ctx, publisher.Message{Task: "job", Headers: headers, Delay: time.Millisecond}))
	equal(t, "the caller's headers", len(headers), 1)

	s.until("four spans have ended", func() bool { return len(spans.Ended()) == 4 })
	var attempts []string
	send := spans.Started()[1]
	for _, span := range spans.Ended() {
		if span.SpanKind() == trace.SpanKindConsumer {
			equal(t, "parent", span.Parent().SpanID(), send.SpanContext().SpanID())
			attempts = append(attempts, span.Name()+": "+span.Status().Description)
		}
	}
	equal(t, "attempts", fmt.Sprintf("%s %q", send.Name(), attempts), `send job ["process work: boom" "process work: panic" "process work: "]`)
}

func TestPrometheusMetrics(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [10ms]}, prefetch: 7")
	metrics := promhook.New()
	c := s.consumer(consumer.Config{Hooks: []consumer.Hook{metrics.Handled}})
	metrics.Watch(c)
	c.Handle("work", failing)
	s.run(c)
	pub := s.publisher(publisher.Config{Hooks: []publisher.Hook{metrics.Publishing}})
	_ = pub.PublishBatch(t.Context(), []publisher.Message{{Task: "job"}, {Exchange: "nowhere"}})
	s.awaitReady("work.dead", 1)

	must(t, testutil.CollectAndCompare(metrics, strings.NewReader(`
# HELP amqproute_consumer_prefetch Unacked messages allowed at once.
# TYPE amqproute_consumer_prefetch gauge
amqproute_consumer_prefetch{queue="work"} 7
# HELP amqproute_consumer_up 1 while every watched consumer is healthy.
# TYPE amqproute_consumer_up gauge
amqproute_consumer_up 1
# HELP amqproute_handled_total Attempts, by queue and by what followed.
# TYPE amqproute_handled_total counter
amqproute_handled_total{action="parked",queue="work"} 1
amqproute_handled_total{action="retried",queue="work"} 1
# HELP amqproute_published_total Publishes, by result.
# TYPE amqproute_published_total counter
amqproute_published_total{result="confirmed"} 1
amqproute_published_total{result="unroutable"} 1
`), "amqproute_consumer_prefetch", "amqproute_consumer_up", "amqproute_handled_total", "amqproute_published_total"))
}
