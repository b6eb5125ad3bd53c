package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/amqproute/amqproute/topology"
)

// Health is nil while every queue is being consumed and failed messages can be
// published. Otherwise it says what is wrong. It does not block.
func (c *Consumer) Health() error {
	lanes, e := c.running()
	if e == nil {
		return errNotRunning
	}
	problems := []error{e.box.Health()}
	for _, l := range lanes {
		problems = append(problems, l.health())
	}
	return errors.Join(problems...)
}

// QueueStats is a snapshot of one queue in this consumer.
type QueueStats struct {
	Queue         string
	Concurrency   int                  // handlers allowed at the moment
	Bounds        topology.Concurrency // the range that Concurrency moves in
	Prefetch      int
	FixedPrefetch bool // the prefetch does not follow the concurrency, and so caps it
	Running       int  // handlers at work, and results that they have deferred
	Waiting       int  // messages fetched and not yet started
	Held          int  // messages that wait here for their next attempt
}

// Stats describes the queues being consumed, by name. It is empty outside Run.
func (c *Consumer) Stats() []QueueStats {
	lanes, e := c.running()
	if e == nil {
		return nil
	}
	stats := make([]QueueStats, len(lanes))
	for i, l := range lanes {
		load, p := l.pool.load(), l.plan.Load()
		stats[i] = QueueStats{
			Queue: l.name, Concurrency: load.limit, Bounds: p.concurrency,
			Prefetch: int(l.prefetch.Load()), FixedPrefetch: p.prefetch > 0 || !p.resizable(),
			Running: load.running + load.owed, Waiting: load.waiting, Held: load.held,
		}
	}
	return stats
}

// Waiting returns copies, without their bodies, of the messages that have been
// fetched and that no handler has started on. It is empty outside Run.
func (c *Consumer) Waiting() []*Message {
	lanes, e := c.running()
	if e == nil {
		return nil
	}
	var messages []*Message
	for _, l := range lanes {
		for _, d := range l.pool.untouched() {
			d.Body = nil
			l.open(d)
			messages = append(messages, newMessage(d))
		}
	}
	return messages
}

// Subscribe adds a queue while Run is under way, and returns once it is being
// consumed. After an error the queue is not consumed.
func (c *Consumer) Subscribe(ctx context.Context, queue string, handler Handler, opts ...Option) error {
	c.mu.Lock()
	var l *lane
	err := errNotRunning
	if c.engine != nil {
		l, err = c.add(queue, handler, opts)
	}
	c.mu.Unlock()
	if err != nil {
		return err
	}
	if err = l.ready(ctx); err != nil {
		_ = c.Unsubscribe(ctx, queue)
	}
	return err
}

// Unsubscribe stops consuming a queue while Run is under way. It hands back
// the messages that no handler has started on, and waits for the handlers
// until ctx ends. They are not interrupted: those still running finish later.
func (c *Consumer) Unsubscribe(ctx context.Context, queue string) error {
	c.mu.Lock()
	l, e := c.lanes[queue], c.engine
	if e != nil {
		delete(c.lanes, queue)
	}
	c.mu.Unlock()
	switch {
	case e == nil:
		return errNotRunning
	case l == nil:
		return fmt.Errorf("queue %q is not being consumed", queue)
	}
	l.stop()
	select {
	case <-l.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// SetConcurrency changes how many handlers a queue runs at once. With least
// below most, the number follows the backlog. Running handlers always finish.
func (c *Consumer) SetConcurrency(queue string, least, most int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lanes[queue]
	if l == nil {
		return fmt.Errorf("queue %q is not being consumed", queue)
	}
	if most < 1 {
		return fmt.Errorf("queue %q: concurrency must be at least 1", queue)
	}
	o := l.options
	o.concurrency = topology.Concurrency{Min: least, Max: most}
	p, err := newPlan(c.topology, queue, o)
	if err != nil {
		return err
	}
	l.options = o
	c.adopt(l, p)
	return nil
}

// SetTopology switches to another topology, which must already be applied to
// the broker. Handlers keep running and no message is lost. If it lacks a
// queue that is being consumed, or names another vhost, the old one stays.
func (c *Consumer) SetTopology(topo *topology.Topology) error {
	if topo == nil {
		return errors.New("the topology is nil")
	}
	if err := c.intake.CheckVHost(topo.VHost); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	plans := make(map[*lane]*plan, len(c.lanes))
	for _, l := range c.sorted() {
		p, err := newPlan(topo, l.name, l.options)
		if err != nil {
			return err
		}
		plans[l] = p
	}
	c.topology = topo
	for l, p := range plans {
		c.adopt(l, p)
	}
	return nil
}

// adopt is called with mu held.
func (c *Consumer) adopt(l *lane, p *plan) {
	l.plan.Store(p)
	if c.engine != nil {
		l.pool.bound(p.concurrency)
	}
}
