// Package otelhook traces messages with OpenTelemetry. The trace context
// travels in the message's headers, so every attempt, also after a delay or a
// replay from the dead queue, is a span of the trace that published it.
//
//	tracing := otelhook.New(otelhook.Config{})
//	publisher.Config{Hooks: []publisher.Hook{tracing.Publishing}}
//	c.Use(tracing.Middleware)
package otelhook

import (
	"cmp"
	"context"
	"maps"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

// Config configures Tracing. The zero value works.
type Config struct {
	// Provider is by default the global one.
	Provider trace.TracerProvider
	// Propagator is by default W3C trace context.
	Propagator propagation.TextMapPropagator
}

// Tracing makes the spans. It is safe for concurrent use.
type Tracing struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// New returns the hook and the middleware.
func New(config Config) *Tracing {
	if config.Provider == nil {
		config.Provider = otel.GetTracerProvider()
	}
	if config.Propagator == nil {
		config.Propagator = propagation.TraceContext{}
	}
	return &Tracing{config.Provider.Tracer("github.com/amqproute/amqproute"), config.Propagator}
}

var system = attribute.String("messaging.system", "rabbitmq")

// Publishing is a publisher.Hook. Its span ends at the confirm.
func (t *Tracing) Publishing(ctx context.Context, m *publisher.Message) func(error) {
	destination := cmp.Or(m.Exchange, m.Queue, m.Task)
	ctx, span := t.tracer.Start(ctx, "send "+destination, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
		system,
		attribute.String("messaging.operation.type", "send"),
		attribute.String("messaging.destination.name", destination),
		attribute.Int("messaging.message.body.size", len(m.Body)),
	))
	carrier := propagation.MapCarrier{}
	t.propagator.Inject(ctx, carrier)
	headers := make(map[string]any, len(m.Headers)+len(carrier))
	maps.Copy(headers, m.Headers)
	for name, value := range carrier {
		headers[name] = value
	}
	m.Headers = headers
	return func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}

// Middleware is a consumer.Middleware that makes a span of each attempt.
func (t *Tracing) Middleware(next consumer.Handler) consumer.Handler {
	return func(ctx context.Context, m *consumer.Message) error {
		carrier := propagation.MapCarrier{}
		for name, value := range m.Headers {
			if text, ok := value.(string); ok {
				carrier[name] = text
			}
		}
		ctx, span := t.tracer.Start(t.propagator.Extract(ctx, carrier), "process "+m.Queue, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			system,
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", m.Queue),
			attribute.String("messaging.rabbitmq.destination.routing_key", m.RoutingKey),
			attribute.String("messaging.message.id", m.ID),
			attribute.Int("amqproute.attempt", m.Attempt),
		))
		returned := false
		defer func() {
			if !returned {
				span.SetStatus(codes.Error, "panic")
			}
			span.End()
		}()
		err := next(ctx, m)
		returned = true
		action := consumer.Decide(m, err).Action
		span.SetAttributes(attribute.String("amqproute.action", string(action)))
		if action == consumer.Retried || action == consumer.Parked {
			span.SetStatus(codes.Error, err.Error())
		}
		return err
	}
}
