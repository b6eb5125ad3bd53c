package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task/protocol"
)

// Everything here happens before the ack, and can be repeated after a crash.

const (
	// patience is how long a follow-up task or a reply waits for a queue that is full or unavailable.
	patience = time.Minute
	// Up to maxOverlapping results, each of up to maxOverlappingSize bytes, are on their way while other tasks run.
	maxOverlapping, maxOverlappingSize = 256, 64 << 10
)

// settled turns the error of a task's conclusion into a result for the consumer.
func settled(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return consumer.Requeue
	}
	return Permanent(err)
}

// conclude is succeed, but lets the next task start while this one's result is on
// its way. One that others follow keeps its place, so that those are sent in order.
func (w *Worker) conclude(ctx context.Context, m *consumer.Message, r *protocol.Request, value protocol.Value, runtime time.Duration) error {
	last := len(r.Callbacks)+len(r.Chain) == 0 && r.Chord == nil
	if !last || !w.wanted(r) && !awaited(r) || len(value) > maxOverlappingSize || !w.overlapping.TryAcquire(1) {
		return w.succeed(ctx, m.Queue, r, value, runtime)
	}
	done := m.Defer()
	go func() {
		defer w.overlapping.Release(1)
		done(w.succeed(w.halted, m.Queue, r, value, runtime))
	}()
	return nil
}

// succeed stores a task's result and sends what follows it.
func (w *Worker) succeed(ctx context.Context, queue string, r *protocol.Request, value protocol.Value, runtime time.Duration) error {
	s := status(r, protocol.Success, value)
	if err := w.record(ctx, r, s); err != nil {
		return settled(ctx, fmt.Errorf("the task ran, but its result cannot be kept: %w", err))
	}
	following := r.Callbacks
	if len(r.Chain) > 0 {
		following = append(following[:len(following):len(following)], next(r.Chain))
	}
	err := w.send(ctx, r, following, value)
	if err == nil {
		err = w.join(ctx, r, s)
	}
	if err != nil {
		return settled(ctx, fmt.Errorf("the task ran, but what follows it cannot be sent: %w", err))
	}
	w.observers.notify(Event{Stage: Succeeded, Request: r, Queue: queue, Result: value, Runtime: runtime})
	return nil
}

// fail gives a task and all that depends on it a final state, and sends its error links.
func (w *Worker) fail(ctx context.Context, queue string, r *protocol.Request, state protocol.State, e *Exception) error {
	err := w.giveUp(ctx, r, setback{state: state, cause: e})
	stage := Revoked
	if state == protocol.Failure {
		stage, err = Failed, errors.Join(err, w.alert(ctx, r, r.Errbacks, r.ID))
	}
	if ctx.Err() == nil {
		w.observers.notify(Event{Stage: stage, Request: r, Queue: queue, Err: e})
	}
	return err
}

func (w *Worker) alert(ctx context.Context, parent *protocol.Request, errbacks protocol.Signatures, failed string) error {
	id, err := protocol.Marshal(failed)
	if err != nil {
		return err
	}
	return w.send(ctx, parent, unroll(errbacks, false), id) // Celery sends them as one group
}

// send publishes steps with a value in front of their arguments, and waits for the broker.
func (w *Worker) send(ctx context.Context, parent *protocol.Request, steps protocol.Signatures, value protocol.Value) error {
	if len(steps) == 0 {
		return nil
	}
	fed := make([]protocol.Signature, len(steps))
	for i := range steps {
		fed[i] = steps[i].Prepend([]protocol.Value{value})
	}
	var tasks []outgoing
	if err := w.persist(ctx, func() (err error) {
		tasks, err = w.client.messages(ctx, parent, fed...)
		return err
	}); err != nil {
		return err
	}
	return insist(ctx, func() error {
		err := w.client.publishBatch(ctx, tasks)
		if failed, ok := errors.AsType[*publisher.BatchError](err); ok {
			var left []outgoing
			for i, t := range tasks {
				if failed.Errors[i] != nil {
					left = append(left, t)
				}
			}
			tasks = left
		}
		return err
	})
}

// insist repeats publish while the broker rejects it, until patience runs out.
func insist(ctx context.Context, publish func() error) error {
	var backoff broker.Backoff
	for began := time.Now(); ; {
		if err := publish(); !errors.Is(err, publisher.ErrRejected) || time.Since(began) > patience || !backoff.Wait(ctx) {
			return err
		}
	}
}
