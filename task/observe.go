package task

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
)

// Stage is a point in the life of a task.
type Stage string

// The stages. Their values are the names of Celery's events.
const (
	Sent      Stage = "task-sent"
	Received  Stage = "task-received"
	Started   Stage = "task-started"
	Succeeded Stage = "task-succeeded"
	Retried   Stage = "task-retried"
	Failed    Stage = "task-failed"
	Revoked   Stage = "task-revoked"
)

// Event says that a task has reached a stage. A task is Received on each
// delivery, also one after which it goes back to wait.
type Event struct {
	Stage Stage
	// Request is shared: do not change it.
	Request *protocol.Request
	// Queue is where the task was received. For Sent, it is set only if the call named one.
	Queue string
	// Result and Runtime are set for Succeeded.
	Result  protocol.Value
	Runtime time.Duration
	// Err is set for Retried, Failed and Revoked. The message of the last is
	// "revoked", "terminated" or "expired".
	Err *Exception
}

// Observer sees events on the goroutine that causes them. It must not block.
// A panic in it is logged, and affects neither the task nor the other observers.
type Observer func(Event)

type observers []Observer

// guarded returns a copy of the list in which each observer recovers from its panics.
func guarded(list []Observer, log *slog.Logger) []Observer {
	safe := make([]Observer, len(list))
	for i, observe := range list {
		safe[i] = func(e Event) {
			defer func() {
				if value := recover(); value != nil {
					log.Error("recovered from a panic in an observer", "stage", e.Stage, "panic", value, "stack", string(debug.Stack()))
				}
			}()
			observe(e)
		}
	}
	return safe
}

func (list observers) notify(e Event) {
	for _, observe := range list {
		observe(e)
	}
}

// Info describes the attempt that a handler is running. It is shared: do not change it.
type Info struct {
	*protocol.Request
	// Queue, Exchange and RoutingKey are the same on every attempt.
	Queue, Exchange, RoutingKey string
	// Attempt counts from 1. If it equals MaxAttempts, an error is final.
	Attempt, MaxAttempts int
	// Redelivered is set if a handler may already have seen this attempt.
	Redelivered bool
	Started     time.Time
}

type infoKey struct{}

// Current returns the attempt that a handler's context belongs to, or nil for any other context.
func Current(ctx context.Context) *Info {
	info, _ := ctx.Value(infoKey{}).(*Info)
	return info
}

// NewContext returns a context for which Current returns info. Tasks that are
// sent with it become children of that task.
func NewContext(ctx context.Context, info *Info) context.Context {
	return context.WithValue(ctx, infoKey{}, info)
}
