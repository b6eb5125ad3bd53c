package task

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/amqproute/amqproute/task/protocol"
)

// Step is a call or a workflow that is yet to be sent. It is immutable, and can
// be started many times. A mistake in building it is reported by Start.
type Step struct {
	signature protocol.Signature
	err       error
}

// With is a call with all its arguments. It ignores the result of the step before.
func (d *Definition[In, Out]) With(in In, opts ...Option) Step {
	args, err := protocol.NewArguments(in)
	s := d.step(args, err, opts)
	s.signature.Immutable = true
	return s
}

// Piped is a call whose argument is the result of the step before. After a
// group that is the list of results, and in OnFailure the id of the failed task.
func (d *Definition[In, Out]) Piped(opts ...Option) Step {
	return d.step(protocol.Arguments{}, nil, opts)
}

// PipedWith is a call whose first field is the result of the step before. The other fields come from in.
func (d *Definition[In, Out]) PipedWith(in In, opts ...Option) Step {
	args, err := protocol.PartialArguments(in)
	return d.step(args, err, opts)
}

func (d *Definition[In, Out]) step(args protocol.Arguments, err error, opts []Option) Step {
	s := Step{signature: protocol.Signature{Task: d.name, Args: args.Args, Kwargs: args.Kwargs}, err: d.err}
	for _, list := range [...][]Option{d.defaults, opts} {
		for _, opt := range list {
			err = errors.Join(err, opt(&s.signature.Options))
		}
	}
	s.signature.Options.Lang = protocol.LangGo
	if err != nil && s.err == nil {
		s.err = fmt.Errorf("task %q: %w", d.name, err)
	}
	return s
}

// Chain runs steps one after another. If one fails, the rest fail with its error and do not run.
func Chain(steps ...Step) Step {
	s := combine(protocol.Chain, steps)
	if s.signature.Steps = flatten(s.signature.Steps); len(steps) == 0 {
		s.err = errEmptyChain
	}
	return s
}

// Group runs steps side by side. Its result is the list of theirs, in which a
// group within the group, or at the end of a member, adds its members one by one.
func Group(members ...Step) Step {
	s := combine(protocol.Group, members)
	s.signature.Steps = unroll(s.signature.Steps, false)
	return s
}

// Chord runs body with the list of the members' results, once all have
// finished. If one failed, body fails with ErrChord instead. It needs Redis,
// as does any group that a step follows.
func Chord(members []Step, body Step) Step { return Chain(Group(members...), body) }

func combine(kind protocol.Kind, steps []Step) Step {
	s := Step{signature: protocol.Signature{Kind: kind, Options: protocol.Options{Lang: protocol.LangGo}}}
	for _, step := range steps {
		s.signature.Steps, s.err = append(s.signature.Steps, step.signature), errors.Join(s.err, step.err)
	}
	return s
}

// OnSuccess adds a step that is sent with the result: after a chain's last
// step, or after each member of a group. Nobody waits for it.
func (s Step) OnSuccess(next Step) Step {
	link(&s.signature, protocol.Signatures{next.signature})
	s.err = errors.Join(s.err, next.err)
	return s
}

// OnFailure adds a step that is sent with the id of a task that has failed for good.
func (s Step) OnFailure(next Step) Step {
	if next.signature.Kind == protocol.Chain {
		next = Group(next) // a Celery worker would call a bare chain as a function, and fail
	}
	linkError(&s.signature, protocol.Signatures{next.signature})
	s.err = errors.Join(s.err, next.err)
	return s
}

// Start sends a workflow, and returns once the broker has confirmed its first
// tasks. Out is the result type of the last step, or a slice of it for a group.
func Start[Out any](ctx context.Context, c *Client, s Step) (*Result[Out], error) {
	res, messages, err := prepare[Out](ctx, c, &s)
	if err == nil {
		err = c.publish(ctx, messages)
	}
	if err != nil {
		return nil, err
	}
	return res, nil
}

// prepare gives a step its ids, and returns its result and its first messages.
func prepare[Out any](ctx context.Context, c *Client, step *Step) (*Result[Out], []outgoing, error) {
	if step.err != nil {
		return nil, nil, step.err
	}
	s := &step.signature
	if err := c.freeze(ctx, s); err != nil {
		return nil, nil, err
	}
	var parent *protocol.Request
	if info := Current(ctx); info != nil {
		parent = info.Request
	}
	messages, err := c.messages(ctx, parent, *s)
	if err != nil {
		return nil, nil, err
	}
	last := end(s)
	res := &Result[Out]{ID: last.Options.TaskID, client: c, list: last.Kind == protocol.Group, earlier: earlier(nil, s)}
	leaves := ends(nil, s)
	for _, leaf := range leaves {
		if res.ends = append(res.ends, leaf.Options.TaskID); ignored(&leaf.Options) {
			res.err = errIgnored
		}
	}
	switch {
	case res.err != nil:
	case c.replies == nil:
		res.err = errDisabled
	case c.store == nil:
		res.mailbox = c.replies.expect(slices.Concat(res.ends, res.earlier))
	}
	if res.err == nil {
		res.wanted = wantedOf(leaves)
	}
	return res, messages, nil
}

var (
	errIgnored    = fmt.Errorf("%w: the task was sent with IgnoreResult", ErrNoResult)
	errDisabled   = fmt.Errorf("%w: Config.Results is %q", ErrNoResult, ResultsDisabled)
	errWithheld   = fmt.Errorf("%w: the task has ended, but its worker has results disabled or ignores those of this task", ErrNoResult)
	errEmptyChain = errors.New("a chain needs at least one step")
	errChordRedis = errors.New("a chord, or a group that a step follows, needs a Redis URL in Config.Results")
)

func ignored(o *protocol.Options) bool { return o.IgnoreResult != nil && *o.IgnoreResult }

// freeze gives every task an id and a place to reply to. It copies what it changes below s.
func (c *Client) freeze(ctx context.Context, s *protocol.Signature) error {
	if s.Options.TaskID == "" && s.Kind != protocol.Chain {
		s.Options.TaskID = uuid.NewString()
	}
	if s.Kind == "" && c.replies != nil && !ignored(&s.Options) {
		s.Options.ReplyTo = c.replies.queue
		return c.replies.ensure(ctx)
	}
	s.Steps = slices.Clone(s.Steps)
	for i := range s.Steps {
		if err := c.freeze(ctx, &s.Steps[i]); err != nil {
			return err
		}
	}
	if s.Kind != protocol.Chord {
		return nil
	}
	if c.store == nil {
		return errChordRedis
	}
	s.Body = new(*s.Body)
	return c.freeze(ctx, s.Body)
}

// earlier appends the ids of the steps that lead up to the ends. A caller
// watches them too, because a Python worker does not pass a failure on through
// a group or a chord.
func earlier(ids []string, s *protocol.Signature) []string {
	if s.Kind == protocol.Chord {
		return earlier(ids, s.Body)
	}
	for i := range s.Steps {
		if ids = earlier(ids, &s.Steps[i]); s.Kind == protocol.Chain && i < len(s.Steps)-1 {
			for _, leaf := range ends(nil, &s.Steps[i]) {
				ids = append(ids, leaf.Options.TaskID)
			}
		}
	}
	return ids
}
