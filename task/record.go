package task

import (
	"context"
	"errors"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// noteTimeout bounds the storing of a state that is not final.
const noteTimeout = 5 * time.Second

func status(r *protocol.Request, state protocol.State, value protocol.Value) *protocol.Status {
	s := &protocol.Status{State: state, Result: value, ID: r.ID, ParentID: r.ParentID, GroupID: r.GroupID}
	if state.Done() {
		s.Finished = time.Now()
	}
	return s
}

func failure(r *protocol.Request, state protocol.State, e *Exception) *protocol.Status {
	s := status(r, state, e.Value())
	s.Traceback = e.Traceback
	return s
}

// record stores or sends a final state, and waits out an outage.
func (w *Worker) record(ctx context.Context, r *protocol.Request, s *protocol.Status) error {
	switch {
	case w.wanted(r):
		return insist(ctx, func() error {
			return w.persist(ctx, func() error { return w.deliver(ctx, r, s) })
		})
	case awaited(r):
		// The task has no result to lose, so a refusal is no reason to hold or park it.
		err := w.reply(ctx, r, status(r, protocol.Ignored, protocol.Value("null")))
		if err == nil || ctx.Err() != nil {
			return err
		}
		w.warnUntold.Do(func() { w.log.Warn("cannot tell a caller that its task gives no result", "task", r.Task, "error", err) })
	}
	return nil
}

// note is record for a state that is not final, and so not worth holding a task up for.
func (w *Worker) note(ctx context.Context, r *protocol.Request, s *protocol.Status) {
	if !w.wanted(r) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, noteTimeout)
	defer cancel()
	if err := w.deliver(ctx, r, s); err != nil {
		w.log.Warn("cannot record a task's state", "task", r.Task, "id", r.ID, "state", s.State, "error", err)
	}
}

// awaited reports whether a Go client waits for the task.
func awaited(r *protocol.Request) bool {
	return r.ID != "" && strings.HasPrefix(r.ReplyTo, replyPrefix)
}

func (w *Worker) wanted(r *protocol.Request) bool {
	switch {
	case r.ID == "" || w.config.Results == ResultsDisabled:
		return false
	case r.IgnoreResult != nil:
		return !*r.IgnoreResult
	}
	e := w.tasks[r.Task]
	return e == nil || !e.settings.Load().IgnoreResult
}

func (w *Worker) deliver(ctx context.Context, r *protocol.Request, s *protocol.Status) error {
	if store := w.client.store; store != nil {
		// Celery names a reply queue whether or not it has one.
		listening := awaited(r) && !strings.HasPrefix(r.ReplyTo, sparePrefix)
		if err := store.Set(ctx, s); err != nil || !listening {
			return err
		}
	}
	return w.reply(ctx, r, s)
}

func (w *Worker) reply(ctx context.Context, r *protocol.Request, s *protocol.Status) error {
	if r.ReplyTo == "" {
		return nil
	}
	body, err := s.Encode()
	if err != nil {
		return err
	}
	err = w.replies.Publish(ctx, outbox.Envelope{Key: r.ReplyTo, Publishing: amqp.Publishing{
		Body: body, ContentType: protocol.ContentType, ContentEncoding: "utf-8", CorrelationId: r.ID, DeliveryMode: amqp.Persistent,
	}})
	if errors.Is(err, outbox.ErrUnroutable) { // the caller is gone
		return nil
	}
	return err
}

// persist repeats f while Redis is unavailable. The task stays unacked meanwhile.
func (w *Worker) persist(ctx context.Context, f func() error) error {
	var backoff broker.Backoff
	for waited := false; ; waited = true {
		err := f()
		if !errors.Is(err, result.ErrUnavailable) {
			if waited && ctx.Err() == nil && w.stalled.Swap(nil) != nil {
				w.log.Info("Redis is back")
			}
			return err
		}
		if w.stalled.Swap(new(err)) == nil {
			w.log.Error("tasks wait for Redis", "error", err)
		}
		if !backoff.Wait(ctx) {
			return err
		}
	}
}
