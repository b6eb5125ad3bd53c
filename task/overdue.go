package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/protocol"
)

// No attempt starts after a task's expiry, but one may still be running. So a
// caller gives up on an overdue task only on evidence: every consumer of its
// queue has answered, and no worker is running it.

const firstInquiry, lastInquiry = time.Second, 30 * time.Second

// deadline is the expiry of a task that a Result waits for.
type deadline struct {
	id     string
	at     time.Time
	queues []string // that it was sent to
}

// deadlines returns those of the sent tasks whose ids are among ends. A step
// that others follow may have run without a word, so its silence proves nothing.
func (c *Client) deadlines(sent []outgoing, ends []string) (all []deadline) {
	var awaited map[string]bool
	for i := range sent {
		if sent[i].request.Expires.IsZero() {
			continue
		}
		if awaited == nil {
			awaited = make(map[string]bool, len(ends))
			for _, id := range ends {
				awaited[id] = true
			}
		}
		if awaited[sent[i].ID] {
			all = append(all, c.deadlineOf(&sent[i]))
			for _, queue := range all[len(all)-1].queues {
				c.expiringOn.LoadOrStore(queue, nil)
			}
		}
	}
	return all
}

func (c *Client) deadlineOf(t *outgoing) deadline {
	d := deadline{id: t.ID, at: t.request.Expires, queues: []string{t.Queue}}
	if t.Queue != "" {
		return d
	}
	topo := c.topology.Load()
	exchange, key := t.Exchange, t.Key
	if exchange == "" {
		exchange, key, _ = topo.Router().Resolve(t.Task)
	} else if key == "" {
		key = t.Task
	}
	d.queues = topo.Router().AppendQueues(nil, exchange, key, t.Headers)
	if fit := taskQueues(topo, d.queues); len(fit) > 0 {
		d.queues = fit
	}
	return d
}

// awaitOverdue returns the failure of a task that has expired unseen, or nil when ctx ends.
func (r *Result[Out]) awaitOverdue(ctx context.Context) error {
	last := slices.MaxFunc(r.deadlines, func(a, b deadline) int { return a.at.Compare(b.at) })
	if !broker.Sleep(ctx, time.Until(last.at)) {
		return nil
	}
	// It takes two inquiries, since the outcome of a task that has just finished is still on its way.
	suspect := ""
	for pause := firstInquiry; ; pause = min(2*pause, lastInquiry) {
		since := time.Now()
		if !broker.Sleep(ctx, pause) {
			return nil
		}
		d := r.missing(ctx, since.Add(pause/2))
		if d.id != "" && d.id == suspect {
			return fmt.Errorf("%w at %s, and no worker has task %s or has reported on it", errExpired, protocol.FormatTime(d.at), d.id)
		}
		if suspect = d.id; suspect != "" {
			pause = firstInquiry
		}
	}
}

// missing returns a task that has no outcome and is in no worker's hands, or the zero deadline.
func (r *Result[Out]) missing(ctx context.Context, since time.Time) deadline {
	census := r.client.census(ctx, since)
	states, err := r.states(ctx)
	for _, d := range r.deadlines {
		if err == nil && !states[d.id].Done() && census.lacks(d) {
			return d
		}
	}
	return deadline{}
}

// census is what the workers were doing at one time. It never changes.
type census struct {
	began   time.Time
	running map[string]bool // by task id
	covered map[string]bool // the queues whose consumers have all answered
}

func (c *census) lacks(d deadline) bool {
	return len(d.queues) > 0 && !c.running[d.id] && !slices.ContainsFunc(d.queues, func(queue string) bool { return !c.covered[queue] })
}

// census returns one that began after since. All who wait share it. If it
// cannot be taken, it covers no queue.
func (c *Client) census(ctx context.Context, since time.Time) *census {
	var latest *census
	select {
	case latest = <-c.lastCensus:
	case <-ctx.Done():
		return &census{}
	}
	defer func() { c.lastCensus <- latest }()
	if latest.began.After(since) {
		return latest
	}
	fresh := &census{began: time.Now(), running: map[string]bool{}, covered: map[string]bool{}}
	if heard, err := c.askWorkers(ctx, fresh.running); err == nil {
		c.countConsumers(ctx, heard, fresh.covered)
	}
	if ctx.Err() == nil {
		latest = fresh
	}
	return fresh
}

// askWorkers notes the running tasks, and returns how many of the workers that told consume each queue.
func (c *Client) askWorkers(ctx context.Context, running map[string]bool) (heard map[string]int, err error) {
	replies, err := c.control.Call(ctx, control.Active(), control.Target{})
	if errors.Is(err, control.ErrNoWorkers) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var told control.Target
	for _, reply := range replies {
		var active []control.Request
		if err := reply.Decode(&active); err != nil {
			return nil, err
		}
		told.Workers = append(told.Workers, reply.Worker)
		for _, request := range active {
			running[request.ID] = true
		}
	}
	replies, err = c.control.Call(ctx, control.ActiveQueues(), told)
	heard = map[string]int{}
	for _, reply := range replies {
		var queues []control.Queue
		err = errors.Join(err, reply.Decode(&queues))
		for _, q := range queues {
			heard[q.Name]++
		}
	}
	return heard, err
}

// countConsumers notes which of the queues that took an expiring task have no more consumers than were heard.
func (c *Client) countConsumers(ctx context.Context, heard map[string]int, covered map[string]bool) {
	for name := range c.expiringOn.Range {
		queue, _ := name.(string)
		_ = c.replies.onChannel(ctx, false, func(channel *amqp.Channel) error {
			state, err := move.Inspect(channel, queue)
			covered[queue] = err == nil && state.Consumers <= heard[queue]
			return err
		})
	}
}
