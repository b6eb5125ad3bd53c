package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/task/protocol"
)

// unknownHeader counts the deliveries to workers that lacked the task. They are not attempts.
const unknownHeader = "unregistered_deliveries"

func decode(m *consumer.Message) (*protocol.Request, error) {
	return protocol.Decode(protocol.Message{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType, ReplyTo: m.ReplyTo, Priority: m.Priority})
}

// handle is the consumer's handler on every queue. The consumer carries out
// its result, and calls noteRetry or beforePark on the way.
func (w *Worker) handle(ctx context.Context, m *consumer.Message) error {
	r, err := decode(m)
	if err != nil {
		return Permanent(err)
	}
	w.observers.notify(Event{Stage: Received, Request: r, Queue: m.Queue})
	// The queue's timeout is for the task, not for waiting on Redis or the broker.
	lasting, timeout, release := w.outlast(ctx)
	defer release()

	e, err := w.admit(lasting, m, r)
	if err == nil {
		var began time.Time
		var value protocol.Value
		if value, began, err = w.run(lasting, m, r, e, timeout); err == nil {
			return w.conclude(lasting, m, r, value, time.Since(began))
		}
	}
	if reason, ok := err.(revocation); ok { //nolint:errorlint // a handler's own error never counts as one
		return settled(lasting, w.fail(lasting, m.Queue, r, protocol.Revoked, reason.Exception))
	}
	return err
}

// revocation is the outcome of a task that is dropped on request.
type revocation struct{ *Exception }

// outlast returns ctx without its deadline, and the time that was left, or 0 if there is no deadline.
func (w *Worker) outlast(ctx context.Context) (_ context.Context, left time.Duration, release func()) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return ctx, 0, func() {}
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopParent := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	stopHalt := context.AfterFunc(w.halted, cancel) // for when the deadline came first
	return lasting, max(time.Until(deadline), 1), func() { stopParent(); stopHalt(); cancel() }
}

// admit returns the task's entry if it is to run now, and otherwise what to do with the message.
func (w *Worker) admit(ctx context.Context, m *consumer.Message, r *protocol.Request) (*entry, error) {
	revoked := w.revoked.has(r.ID)
	if store := w.client.store; store != nil && !revoked {
		if err := w.persist(ctx, func() (err error) {
			revoked, err = store.Revoked(ctx, r.ID)
			return err
		}); err != nil {
			return nil, consumer.Requeue
		}
	}
	e := w.tasks[r.Task]
	switch {
	case revoked:
		return nil, revocation{errRevoked}
	case !r.Expires.IsZero() && time.Now().After(r.Expires):
		return nil, Permanent(consumer.ErrExpired)
	case !r.ETA.IsZero() && time.Now().Before(r.ETA):
		return nil, w.postpone(time.Until(r.ETA))
	case e == nil:
		return nil, w.unknown(m, r)
	}
	wait, err := w.throttle(ctx, r.Task, e, e.settings.Load().RateLimit)
	switch {
	case err != nil:
		return nil, consumer.Requeue
	case wait > 0:
		return nil, w.postpone(wait)
	}
	return e, nil
}

func (w *Worker) postpone(d time.Duration) error {
	if w.client.longestWait() == 0 {
		w.warnHeld.Do(func() {
			w.log.Warn("a task with an ETA or over its rate limit waits in this worker: add `delayed_delivery` to the topology to have it wait in the broker")
		})
	}
	return Snooze(d)
}

// unknown puts a task back for a while, since a worker that knows it may be on its way.
func (w *Worker) unknown(m *consumer.Message, r *protocol.Request) error {
	seen, _ := wire.Int(m.Headers[unknownHeader])
	if seen < 0 || seen >= int64(w.config.UnknownRetries) {
		m.SetHeader(unknownHeader, nil) // a replay starts afresh
		return Permanent(fmt.Errorf("no worker on queue %q has a handler for the task: %w", m.Queue, raise(ErrNotRegistered, r.Task)))
	}
	wait := min(time.Second<<min(seen, 6), time.Minute)
	w.log.Warn("no handler for a task; putting it back", "task", r.Task, "id", r.ID, "queue", m.Queue, "for", wait)
	m.SetHeader(unknownHeader, seen+1)
	return Snooze(wait)
}

// run makes one attempt. timeout is the queue's, or 0.
func (w *Worker) run(ctx context.Context, m *consumer.Message, r *protocol.Request, e *entry, timeout time.Duration) (protocol.Value, time.Time, error) {
	settings := e.settings.Load()
	if settings.MaxRetries >= 0 {
		m.MaxAttempts = settings.MaxRetries + 1
	}
	if w.config.TrackStarted {
		worker, _ := protocol.Marshal(map[string]any{"pid": os.Getpid(), "hostname": w.config.Node})
		w.note(ctx, r, status(r, protocol.Started, worker))
	}
	info := &Info{
		Request: r, Queue: m.Queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey,
		Attempt: m.Attempt, MaxAttempts: m.MaxAttempts, Redelivered: m.Redelivered, Started: time.Now(),
	}
	ctx, cancel := context.WithCancelCause(NewContext(ctx, info))
	defer cancel(nil)
	defer w.track(info, cancel)()
	if w.revoked.has(r.ID) { // since admit, when Revoke could not yet find it running
		return nil, info.Started, revocation{errRevoked}
	}
	for _, limit := range [...]time.Duration{timeout, cmp.Or(r.TimeLimit, settings.TimeLimit)} {
		if limit > 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, limit)
			defer stop()
		}
	}
	e.started.Add(1)
	w.observers.notify(Event{Stage: Started, Request: r, Queue: m.Queue})

	value, err := e.run(ctx, r.Arguments)
	switch cause := context.Cause(ctx); {
	case err == nil:
	case errors.Is(cause, errTerminated):
		err = revocation{errTerminated}
	case w.halted.Err() != nil:
		err = consumer.Requeue
	case errors.Is(cause, context.DeadlineExceeded):
		deadline, _ := ctx.Deadline()
		limit := deadline.Sub(info.Started).Round(time.Millisecond)
		err = fmt.Errorf("%w: %w", raise(ErrTimeLimit, "the task ran for more than "+limit.String()), err)
	}
	return value, info.Started, err
}

// track lists a task as active until the returned function is called.
func (w *Worker) track(info *Info, cancel context.CancelCauseFunc) func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active[info] = cancel
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.active, info)
	}
}

// noteRetry is the consumer's hook. It records that an attempt failed and another follows.
func (w *Worker) noteRetry(ctx context.Context, m *consumer.Message, o consumer.Outcome) {
	if o.Action != consumer.Retried {
		return
	}
	r, _ := decode(m)
	m.SetHeader(protocol.RetriesHeader, r.Retries+1)
	e := exception(o.Err)
	w.note(ctx, r, failure(r, protocol.Retry, e))
	w.observers.notify(Event{Stage: Retried, Request: r, Queue: m.Queue, Err: e})
}

// beforePark gives a task its final state, also one that never reached its handler.
func (w *Worker) beforePark(ctx context.Context, m *consumer.Message, o consumer.Outcome) error {
	r, _ := decode(m)
	return w.bury(ctx, m.Queue, r, o.Reason, o.Err)
}

// bury concludes a task that is parked for the given reason. It fails only if ctx ends.
func (w *Worker) bury(ctx context.Context, queue string, r *protocol.Request, reason string, cause error) error {
	state, e := protocol.Failure, exception(cause)
	switch reason {
	case wire.ReasonExpired:
		state, e = protocol.Revoked, errExpired
	case wire.ReasonCrashed:
		e = raise(ErrWorkerLost, e.Message)
	}
	if r.ID != "" {
		if err := w.fail(ctx, queue, r, state, e); ctx.Err() != nil {
			return err
		} else if err != nil {
			w.log.Error("cannot tell all that follows a task of its failure", "task", r.Task, "id", r.ID, "error", err)
		}
	}
	if w.config.OnFailure != nil {
		defer func() {
			if value := recover(); value != nil { // or the task would never be parked
				w.log.Error("OnFailure panicked", "task", r.Task, "id", r.ID, "panic", value)
			}
		}()
		w.config.OnFailure(ctx, r, cause)
	}
	return nil
}
