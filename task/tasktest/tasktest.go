// Package tasktest runs a task's handler in a unit test, with no broker.
//
// The arguments and the result go through the wire format, so a type that
// would not survive the trip fails here too.
package tasktest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
)

// Outcome is what a worker would make of one attempt.
type Outcome[Out any] struct {
	// Action is Acked, Retried, Snoozed or Parked.
	Action consumer.Action
	// Result is what a caller would get. It is set if the action is Acked.
	Result Out
	// Err is the handler's error.
	Err error
	// Delay is the wait that the handler asked for, or 0 for the queue's own.
	Delay time.Duration
}

// Option changes the attempt that the handler sees.
type Option func(*task.Info)

// Attempt makes the run the n-th of at most limit. The default is the first,
// of as many as the task's MaxRetries allows, or else of two.
func Attempt(n, limit int) Option {
	return func(info *task.Info) { info.Attempt, info.MaxAttempts, info.Retries = n, limit, n-1 }
}

// ID sets the task's id, which by default is "test".
func ID(id string) Option { return func(info *task.Info) { info.ID = id } }

// Run makes one attempt, under the task's time limit. A panic is not recovered.
func Run[In, Out any](ctx context.Context, d *task.Definition[In, Out], handler func(context.Context, In) (Out, error), in In, opts ...Option) Outcome[Out] {
	args, err := protocol.NewArguments(in)
	if err != nil {
		return Outcome[Out]{Action: consumer.Parked, Err: err}
	}
	return run(ctx, d, handler, args, opts)
}

// RunJSON is Run with arguments as Python or `amqproute call` sends them: a
// JSON list and a JSON object, either of which can be empty.
func RunJSON[In, Out any](ctx context.Context, d *task.Definition[In, Out], handler func(context.Context, In) (Out, error), args, kwargs string, opts ...Option) Outcome[Out] {
	r, err := protocol.Decode(protocol.Message{
		Headers: map[string]any{"task": d.Name(), "id": "test"}, ContentType: protocol.ContentType,
		Body: fmt.Appendf(nil, "[%s, %s, null]", cmp.Or(args, "[]"), cmp.Or(kwargs, "{}")),
	})
	if err != nil {
		return Outcome[Out]{Action: consumer.Parked, Err: err}
	}
	return run(ctx, d, handler, r.Arguments, opts)
}

func run[In, Out any](ctx context.Context, d *task.Definition[In, Out], handler func(context.Context, In) (Out, error), args protocol.Arguments, opts []Option) Outcome[Out] {
	info := &task.Info{Request: &protocol.Request{Task: d.Name(), ID: "test", Arguments: args}, Attempt: 1, MaxAttempts: 2, Started: time.Now()}
	settings := d.Settings()
	if settings.MaxRetries >= 0 {
		info.MaxAttempts = settings.MaxRetries + 1
	}
	for _, opt := range opts {
		opt(info)
	}
	if settings.TimeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, settings.TimeLimit)
		defer cancel()
	}
	var out Out
	value, err := task.Invoke(task.NewContext(ctx, info), handler, args)
	if err == nil {
		if err = protocol.Unmarshal(value, &out); err != nil {
			err = task.Permanent(fmt.Errorf("a caller could not read the result: %w", err))
		}
	}
	o := consumer.Decide(&consumer.Message{Attempt: info.Attempt, MaxAttempts: info.MaxAttempts}, err)
	return Outcome[Out]{Action: o.Action, Result: out, Err: err, Delay: o.Delay}
}
