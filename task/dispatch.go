package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task/protocol"
)

// outgoing is a task that is ready to be published.
type outgoing struct {
	publisher.Message
	request *protocol.Request
}

// messages returns the first tasks of the signatures, and starts their chords.
// parent is the task that sends them, or nil.
func (c *Client) messages(ctx context.Context, parent *protocol.Request, signatures ...protocol.Signature) ([]outgoing, error) {
	var all []outgoing
	for i := range signatures {
		s := &signatures[i]
		if !isWorkflow(s) {
			m, err := message(s, parent)
			if err != nil {
				return nil, fmt.Errorf("task %.80q: %w", s.Task, err)
			}
			all = append(all, m)
			continue
		}
		parts, err := c.open(ctx, s)
		if err != nil {
			return nil, err
		}
		more, err := c.messages(ctx, parent, parts...)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

// open returns the parts that a workflow starts with.
func (c *Client) open(ctx context.Context, s *protocol.Signature) ([]protocol.Signature, error) {
	e, err := expand(*s)
	switch {
	case err != nil || e.body == nil:
		return e.parts, err
	case e.layout.Size() == 0:
		empty, err := e.layout.Fill(nil)
		return append(e.parts, e.body.Prepend([]protocol.Value{empty})), err
	case c.store == nil:
		return nil, errChordRedis
	case e.needsLayout:
		if err := c.store.SaveLayout(ctx, e.layout, c.longestWait()); err != nil {
			return nil, err
		}
	}
	return e.parts, c.store.StartChord(ctx, e.layout.ID, e.layout.Size(), c.longestWait())
}

func message(s *protocol.Signature, parent *protocol.Request) (outgoing, error) {
	now := time.Now()
	r, err := s.Request(now)
	if err != nil {
		return outgoing{}, err
	}
	if r.ID == "" {
		r.ID = uuid.NewString()
	}
	if r.RootID = r.ID; parent != nil {
		r.RootID, r.ParentID = cmp.Or(parent.RootID, parent.ID), parent.ID
	}
	encoded, err := r.Encode()
	if err != nil {
		return outgoing{}, err
	}
	// The expiry stays in its header. Were the broker to act on it, the caller would get no result.
	m := publisher.Message{
		Task: r.Task, Queue: s.Options.Queue, Key: s.Options.RoutingKey, ID: r.ID,
		Headers: encoded.Headers, Body: encoded.Body, ContentType: encoded.ContentType,
		ReplyTo: encoded.ReplyTo, Priority: encoded.Priority,
	}
	if m.Queue == "" || s.Options.Exchange != "" && m.Key != "" { // in Celery a whole address outranks a queue
		m.Queue, m.Exchange = "", s.Options.Exchange
	}
	if r.ETA.After(now) {
		m.Delay = r.ETA.Sub(now)
	}
	return outgoing{m, r}, nil
}

// publish returns once the broker has confirmed all the tasks.
func (c *Client) publish(ctx context.Context, tasks []outgoing) error {
	if len(tasks) != 1 {
		return c.publishBatch(ctx, tasks)
	}
	err := c.publisher.Publish(ctx, tasks[0].Message)
	if err == nil {
		c.announce(tasks[0])
	}
	return err
}

// publishBatch fails with a *publisher.BatchError.
func (c *Client) publishBatch(ctx context.Context, tasks []outgoing) error {
	batch := make([]publisher.Message, len(tasks))
	for i := range tasks {
		batch[i] = tasks[i].Message
	}
	err := c.publisher.PublishBatch(ctx, batch)
	failed, _ := errors.AsType[*publisher.BatchError](err)
	for i := range tasks {
		if failed == nil || failed.Errors[i] == nil {
			c.announce(tasks[i])
		}
	}
	return err
}

func (c *Client) announce(t outgoing) {
	c.observers.notify(Event{Stage: Sent, Request: t.request, Queue: t.Queue})
}
