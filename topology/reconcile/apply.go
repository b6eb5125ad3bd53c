package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
)

var (
	// ErrRefused means that Apply changed nothing, because it could not have
	// finished, or not safely. The error's text says why.
	ErrRefused = errors.New("nothing was changed")
	// ErrMismatch means that the broker, read back, does not match the topology.
	ErrMismatch = errors.New("the broker does not match the topology after the changes")
)

// maxListed is how many objects one error names.
const maxListed = 20

// ApplyOptions adjust one run. The zero value only adds, and deletes nothing.
type ApplyOptions struct {
	// Progress, if set, is called after each change, from several goroutines at once.
	Progress func(Change)
}

// Apply makes the broker match the topology, and returns the changes it made.
// It succeeds only if it then reads a matching vhost back. After a failure it
// is safe to run again.
func (r *Reconciler) Apply(ctx context.Context, opts ApplyOptions) (*Plan, error) {
	plan, err := r.Plan(ctx)
	if err != nil || !plan.Drifted() {
		return plan, err
	}
	if err := obstacles(plan); err != nil {
		return nil, err
	}
	if plan.Changes[0].Kind == VHost {
		if err := r.api.CreateVHost(ctx, r.vhost, r.dialer.Endpoints()[0].User); err != nil {
			return nil, fmt.Errorf("create vhost %q, which needs the administrator tag: %w", r.vhost, err)
		}
	}
	conn, err := r.dialer.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := r.create(ctx, conn, plan.Changes, opts.Progress); err != nil {
		return nil, err
	}
	live, err := r.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the broker back: %w", err)
	}
	if left := Diff(r.topo, live); left.Drifted() {
		return nil, fmt.Errorf("%w; still to do:%s", ErrMismatch, list(left.Changes))
	}
	return plan, nil
}

// obstacles says why a plan cannot be carried out, if it cannot.
func obstacles(plan *Plan) error {
	var reasons []string
	for _, c := range plan.Changes {
		switch c.Action {
		case Missing:
			reasons = append(reasons, c.Object()+" is external and does not exist: have its owner declare it first")
		case Migrate:
			reasons = append(reasons, c.String()+": the broker cannot change that in place")
		}
	}
	if reasons == nil {
		return nil
	}
	return fmt.Errorf("%w:%s", ErrRefused, list(reasons))
}

// list puts each item on an indented line of its own.
func list[T string | Change](items []T) string {
	var b strings.Builder
	for _, item := range items[:min(len(items), maxListed)] {
		fmt.Fprintf(&b, "\n  %s", item)
	}
	if len(items) > maxListed {
		fmt.Fprintf(&b, "\n  and %d more", len(items)-maxListed)
	}
	return b.String()
}

// stages order the work so that no message reaches a queue before the queue's
// policy and its way to the dead queue are there.
var stages = []func(Change) bool{
	func(c Change) bool { return c.Kind == Policy },
	func(c Change) bool { return c.Kind == Exchange || c.Kind == Queue },
	func(c Change) bool { return c.Kind == Binding && c.Generated },
	func(c Change) bool { return c.Kind == Binding && !c.Generated },
}

// create declares the changes' objects, each stage concurrently.
func (r *Reconciler) create(ctx context.Context, conn *broker.Conn, changes []Change, progress func(Change)) error {
	for _, inStage := range stages {
		err := each(ctx, conn, filter(changes, inStage), func(ch *channel, c Change) error {
			if err := r.declare(ctx, ch, c); err != nil {
				return fmt.Errorf("%s %s: %w", c.Action, c.Object(), err)
			}
			if progress != nil {
				progress(c)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reconciler) declare(ctx context.Context, ch *channel, c Change) error {
	switch c.Kind {
	case Exchange:
		return ch.declareExchange(c.exchange)
	case Queue:
		return ch.declareQueue(c.queue)
	case Binding:
		return ch.bind(c.binding)
	}
	p := c.policy
	return r.api.PutPolicy(ctx, r.vhost, management.Policy{
		Name: p.Name, Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: p.Definition,
	})
}

// filter returns a new slice of the items that keep accepts.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
