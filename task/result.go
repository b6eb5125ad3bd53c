package task

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/amqproute/amqproute/task/protocol"
)

// Result is the future outcome of a task or workflow. It is safe for concurrent use.
type Result[Out any] struct {
	// ID is that of the task, of a workflow's last task, or of the group that it ends with.
	ID string

	client  *Client
	ends    []string // the tasks whose results make the value
	list    bool     // the value is the list of those
	earlier []string // steps whose failure means that the ends never run
	mailbox *mailbox // nil with Redis
	wanted  []wanted // the ends, if this client sent them
	err     error    // why there is no result
}

// Get waits for the outcome, through retries and outages, until ctx ends. A
// task's failure is an *Exception. A group gives the list of its members'
// results, or the first failure.
// Workers that give no result, or keep it out of the client's reach, lead to ErrNoResult.
func (r *Result[Out]) Get(ctx context.Context) (out Out, err error) {
	if r.err != nil {
		return out, r.err
	}
	values := make(map[string]protocol.Value, len(r.ends))
	for _, id := range r.ends {
		values[id] = nil
	}
	var failure error
	if missing := len(values); missing > 0 {
		err = r.watch(ctx, func(s protocol.Status) bool {
			if value, wanted := values[s.ID]; wanted && value == nil && s.State == protocol.Success {
				values[s.ID] = s.Result
				missing--
			} else if wanted && value == nil && s.State == protocol.Ignored {
				failure = errWithheld
			} else if s.State.Done() {
				failure = s.Err()
			}
			return missing == 0 || failure != nil
		})
	}
	switch {
	case err != nil:
		return out, fmt.Errorf("waiting for task %s: %w", r.ID, err)
	case failure != nil:
		return out, failure
	}
	return r.decode(values)
}

func (r *Result[Out]) watch(ctx context.Context, see func(protocol.Status) bool) (err error) {
	if len(r.wanted) > 0 {
		var inquiry sync.WaitGroup
		var hopeless error
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		inquiry.Go(func() { hopeless = r.inquire(ctx); stop() })
		defer func() {
			stop()
			if inquiry.Wait(); err != nil {
				err = cmp.Or(hopeless, err)
			}
		}()
	}
	if r.mailbox != nil {
		return r.mailbox.watch(ctx, see)
	}
	return r.client.store.Watch(ctx, slices.Concat(r.ends, r.earlier), see)
}

func (r *Result[Out]) decode(values map[string]protocol.Value) (out Out, err error) {
	if _, none := any(out).(struct{}); none {
		return out, nil
	}
	value := values[r.ID]
	if r.list {
		all := make([]protocol.Value, len(r.ends))
		for i, id := range r.ends {
			all[i] = values[id]
		}
		value, err = json.Marshal(all)
	}
	if err == nil {
		err = protocol.Unmarshal(value, &out)
	}
	if err != nil {
		return out, fmt.Errorf("task %s succeeded, but its result %s does not fit: %w", r.ID, protocol.Display(value), err)
	}
	return out, nil
}

// State returns how far the task has come, without waiting. Once it is Done,
// Get returns at once. A group is as far as its slowest member, unless one has failed.
func (r *Result[Out]) State(ctx context.Context) (protocol.State, error) {
	states, err := r.states(ctx)
	if err != nil {
		return "", err
	}
	for _, id := range slices.Concat(r.ends, r.earlier) {
		if s := states[id]; s.Done() && s != protocol.Success {
			return s, nil
		}
	}
	for _, id := range r.ends {
		switch s := states[id]; {
		case s == protocol.Success:
		case s == protocol.Ignored:
			return "", errWithheld
		case r.mailbox != nil && r.mailbox.tenure.Err() != nil:
			return "", context.Cause(r.mailbox.tenure)
		default:
			return cmp.Or(s, protocol.Pending), nil
		}
	}
	return protocol.Success, nil
}

func (r *Result[Out]) states(ctx context.Context) (_ map[string]protocol.State, err error) {
	var all []protocol.Status
	switch {
	case r.err != nil:
		err = r.err
	case r.mailbox != nil:
		all, _ = r.mailbox.read()
	default:
		all, err = r.client.store.GetAll(ctx, slices.Concat(r.ends, r.earlier))
	}
	states := make(map[string]protocol.State, len(all))
	for _, s := range all {
		if states[s.ID] != protocol.Success {
			states[s.ID] = s.State
		}
	}
	return states, err
}
