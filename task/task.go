// Package task is a task queue that speaks Celery's protocol, so Go and Python
// can call each other's tasks.
//
//	var SendCode = task.Define[SMS, Receipt]("sms.send_code")
//
//	SendCode.Handle(worker, func(ctx context.Context, in SMS) (Receipt, error) { … })
//
//	res, err := SendCode.Delay(ctx, client, SMS{Mobile: mobile, Code: code})
//	receipt, err := res.Get(ctx)
//
// Routes, retries and delays come from the topology, by way of the publisher
// and consumer packages. Delivery is at least once, so a handler must be able
// to see a task twice.
//
// A call becomes a signature (options.go, workflow.go), which the Client sends
// (dispatch.go). A Worker admits and runs the task (execute.go), then stores
// its result and sends what follows (conclude.go), and only then acks.
package task

import (
	"context"
	"errors"
	"fmt"

	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task/protocol"
)

// Definition is a task's name, types and settings. It is immutable, and is
// usually a package variable that callers and workers share.
type Definition[In, Out any] struct {
	name     string
	settings Settings
	defaults []Option
	err      error // of a setting
}

// Define describes a task. In is a struct with a field for each argument, or
// the type of the only argument: protocol.Bind has the rules. Use struct{} for
// no arguments or no result. An Option among the settings is the default for
// every call.
//
// A mistake in the settings is reported when the task is sent or its worker is run.
func Define[In, Out any](name string, settings ...Setting) *Definition[In, Out] {
	d := &Definition[In, Out]{name: name, settings: Settings{MaxRetries: -1}}
	for _, setting := range settings {
		if option, ok := setting.(Option); ok {
			d.defaults = append(d.defaults, option)
		}
		d.err = errors.Join(d.err, setting.apply(&d.settings))
	}
	if d.err != nil {
		d.err = fmt.Errorf("task %q: %w", name, d.err)
	}
	return d
}

// Name returns the task's name.
func (d *Definition[In, Out]) Name() string { return d.name }

// Settings returns how workers run the task.
func (d *Definition[In, Out]) Settings() Settings { return d.settings }

// Handle makes the worker run this task. Call it before Run.
//
// An error or a panic retries the task by its queue's retry, and in the end
// parks it. See also Permanent, RetryAfter and Snooze. ctx ends at the time
// limit, when the task is terminated, or when a shutdown runs out of time.
func (d *Definition[In, Out]) Handle(w *Worker, handler func(ctx context.Context, in In) (Out, error)) {
	err := d.err
	if handler == nil {
		err = fmt.Errorf("task %q: the handler is nil", d.name)
	}
	w.register(d.name, d.settings, err, func(ctx context.Context, args protocol.Arguments) (protocol.Value, error) {
		return Invoke(ctx, handler, args)
	})
}

// Invoke calls a handler as a worker does: it decodes the arguments and encodes
// the result. A failure of either is Permanent.
func Invoke[In, Out any](ctx context.Context, handler func(context.Context, In) (Out, error), args protocol.Arguments) (protocol.Value, error) {
	in, err := protocol.Bind[In](args)
	if err != nil {
		return nil, Permanent(err)
	}
	out, err := handler(ctx, in)
	if err != nil {
		return nil, err
	}
	if _, none := any(out).(struct{}); none {
		return protocol.Value("null"), nil
	}
	value, err := protocol.Marshal(out)
	if err != nil {
		return nil, Permanent(fmt.Errorf("cannot encode the result: %w", err))
	}
	return value, nil
}

// Delay sends the task, and returns once the broker has confirmed it. Its
// errors are those of publisher.Publisher.Publish.
func (d *Definition[In, Out]) Delay(ctx context.Context, c *Client, in In, opts ...Option) (*Result[Out], error) {
	return Start[Out](ctx, c, d.With(in, opts...))
}

// DelayAsync hands the task over, and blocks only while the publisher's window
// is full. The task has not been sent until Wait says so.
func (d *Definition[In, Out]) DelayAsync(ctx context.Context, c *Client, in In, opts ...Option) (*Pending[Out], error) {
	step := d.With(in, opts...)
	res, messages, err := prepare[Out](ctx, c, &step)
	if err != nil {
		return nil, err
	}
	sent, err := c.publisher.PublishAsync(ctx, messages[0].Message)
	if err != nil {
		return nil, err
	}
	c.announce(messages[0])
	return &Pending[Out]{result: res, sent: sent}, nil
}

// DelayBatch sends the task once for each input, pipelined, and waits for the
// broker. Each succeeds or fails by itself: after a *publisher.BatchError, the
// results of those that failed are nil.
func (d *Definition[In, Out]) DelayBatch(ctx context.Context, c *Client, inputs []In, opts ...Option) ([]*Result[Out], error) {
	results := make([]*Result[Out], len(inputs))
	batch := make([]outgoing, 0, len(inputs))
	for i, in := range inputs {
		step := d.With(in, opts...)
		if step.signature.Options.TaskID != "" && len(inputs) > 1 {
			return nil, errors.New("the tasks of a batch cannot share an ID")
		}
		res, messages, err := prepare[Out](ctx, c, &step)
		if err != nil {
			return nil, fmt.Errorf("input %d, so nothing was sent: %w", i, err)
		}
		results[i], batch = res, append(batch, messages...)
	}
	err := c.publishBatch(ctx, batch)
	if failed, ok := errors.AsType[*publisher.BatchError](err); ok {
		for i, err := range failed.Errors {
			if err != nil {
				results[i] = nil
			}
		}
	}
	return results, err
}

// Result returns the result of a task that was sent earlier, by any process.
// It needs Redis.
func (d *Definition[In, Out]) Result(c *Client, id string) *Result[Out] {
	res := &Result[Out]{ID: id, client: c, ends: []string{id}}
	if c.store == nil {
		res.err = fmt.Errorf("%w: finding one by its id needs a Redis URL in Config.Results", ErrNoResult)
	}
	return res
}

// Pending is a task from DelayAsync whose confirmation is on its way.
type Pending[Out any] struct {
	result *Result[Out]
	sent   *publisher.Pending
}

// ID returns the task's id.
func (p *Pending[Out]) ID() string { return p.result.ID }

// Wait returns what Delay would have. If ctx ends first, the task stays on its
// way and Wait can be called again.
func (p *Pending[Out]) Wait(ctx context.Context) (*Result[Out], error) {
	if err := p.sent.Wait(ctx); err != nil {
		return nil, err
	}
	return p.result, nil
}
