package task

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/tap"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/task/internal/tether"
	"github.com/amqproute/amqproute/task/protocol"
)

// A task that the broker itself dead-letters meets no handler, and its caller
// would wait for ever. So the workers of a queue share a tap on its dead queue,
// and give a final state to each such task that the tap shows them.

const (
	tapPrefix   = "amqproute.tasks."
	tapPrefetch = 16
)

var errTapCancelled = errors.New("the broker cancelled the subscription to a dead queue's copies")

// watchCasualties keeps a tap on each queue that the worker has consumed since the session began.
func (w *Worker) watchCasualties(ctx context.Context, s *tether.Session) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	taps := map[string]*tap.Tap{}
	for first := true; ; first = false {
		for _, queue := range w.queuesSoFar() {
			dead, ok := w.deadQueue(queue)
			if !ok {
				continue
			}
			t, known := taps[queue]
			if !known {
				t = tap.New(s.Conn, tapPrefix+queue)
			}
			if _, err := t.Renew(dead); err != nil {
				return err
			} else if known {
				continue
			}
			notices, err := t.Consume(tapPrefetch)
			if err != nil {
				return err
			}
			taps[queue] = t
			readers.Go(func() {
				err := tether.Drain(ctx, notices, func(d *amqp.Delivery) error {
					t.Unwrap(d)
					return w.buryCasualty(ctx, queue, d, s.Conn.Config.FrameSize)
				})
				stop(errors.Join(errTapCancelled, err))
			})
		}
		if first {
			s.Up()
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *Worker) queuesSoFar() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.queues)
}

func (w *Worker) deadQueue(queue string) (string, bool) {
	q, ok := w.Topology().Queue(queue)
	if !ok {
		return "", false
	}
	return q.DeadQueue()
}

// buryCasualty passes over what a worker has parked, since that has its state already.
func (w *Worker) buryCasualty(ctx context.Context, queue string, d *amqp.Delivery, frameSize int) error {
	for from := range wire.Deaths(d) {
		if from != queue {
			continue
		}
		r, _ := protocol.Decode(protocol.Message{Headers: d.Headers, Body: d.Body, ContentType: d.ContentType, ReplyTo: d.ReplyTo, Priority: d.Priority})
		history := wire.Inspect(d, queue)
		cause := errors.New(history.Error)
		switch history.Reason {
		case wire.ReasonExpired:
			cause = consumer.ErrExpired
		case "delivery_limit":
			history.Reason = wire.ReasonCrashed
		case "rejected":
			if wire.NearlyFills(d, frameSize) { // a worker's way to park what it cannot copy
				return nil
			}
		}
		return w.bury(ctx, queue, r, history.Reason, cause)
	}
	return nil
}
