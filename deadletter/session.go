package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const deadSuffix = ".dead"

// A session has one dead queue to itself until its connection closes. Two
// readers at once would each see a part of the queue, and shuffle it.
type session struct {
	conn     *broker.Conn
	queue    string // whose dead queue it is
	progress func(done, total int)

	oversized oversized
}

func (c *Client) open(ctx context.Context, name string) (*session, error) {
	conn, err := c.dialer.Dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, progress: c.progress}
	if s.queue, err = s.resolve(ctx, name, c.topology); err == nil {
		err = lock.Wait(ctx, conn, s.dead(), func() {
			c.dialer.Logger().Warn("waiting for another reader of the dead queue", "queue", s.dead())
		})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) dead() string { return s.queue + deadSuffix }

// resolve finds the queue that a name stands for. A dead queue counts as ours
// only if it has an inlet: anyone else's may have a delivery limit, at which
// being listed would drop its messages.
//
// From RabbitMQ 4.2.6 on, a user with no permission on the inlet may not ask
// whether it exists. The topology, which may be nil, is believed then.
func (s *session) resolve(ctx context.Context, name string, topo *topology.Topology) (string, error) {
	var refusal error
	for _, queue := range []string{name, strings.TrimSuffix(name, deadSuffix)} {
		inlet := topology.Inlet(queue + deadSuffix)
		if len(inlet) > wire.MaxName {
			continue
		}
		err := s.ask(ctx, func(channel *amqp.Channel) error {
			return channel.ExchangeDeclarePassive(inlet, amqp.ExchangeFanout, true, false, false, false, nil)
		})
		switch {
		case broker.HasCode(err, amqp.NotFound):
		case !broker.HasCode(err, amqp.AccessRefused):
			return queue, err
		case generates(topo, queue+deadSuffix):
			return queue, nil
		default:
			refusal = fmt.Errorf("cannot tell whether %q is a dead queue: give the topology file, or read permission on %q: %w", queue+deadSuffix, inlet, err)
		}
	}
	if refusal != nil {
		return "", refusal
	}
	return "", fmt.Errorf("%w for %q in vhost %q: check the name, that the queue has dead_letter: auto or retries, and that the topology is applied; "+
		"if it has a dead-letter exchange of its own or from a policy, `amqproute status` names the queues behind that, which `amqproute consume` reads",
		ErrNoDeadQueue, name, s.conn.Endpoint.VHost)
}

// generates reports whether the topology has that dead queue.
func generates(topo *topology.Topology, dead string) bool {
	return topo != nil && slices.ContainsFunc(topo.Objects().Queues, func(q topology.QueueObject) bool {
		return q.Name == dead && q.Role == topology.RoleDead
	})
}

func (s *session) depth(ctx context.Context) (n int, err error) {
	err = s.ask(ctx, func(channel *amqp.Channel) error {
		queue, err := move.Inspect(channel, s.dead())
		n = queue.Messages
		return err
	})
	return n, err
}

// ask uses a channel of its own, since a refusal closes it.
func (s *session) ask(ctx context.Context, question func(*amqp.Channel) error) error {
	defer s.conn.AbortOn(ctx)()
	channel, err := s.conn.Channel()
	if err == nil {
		defer func() { _ = channel.Close() }()
		err = question(channel)
	}
	return cmp.Or(ctx.Err(), err)
}

// drain takes the given step for each selected message, and keeps the rest.
func (s *session) drain(ctx context.Context, box *outbox.Box, filter Filter, step func(*amqp.Delivery) move.Step) (move.Counts, error) {
	if box != nil {
		step = s.skipOversized(box.FrameLimit(), step)
	}
	job := move.Job{Queue: s.dead(), Limit: filter.Limit, Visit: step}
	if filter.Limit < 0 {
		return move.Counts{}, fmt.Errorf("the limit is %d, and must not be negative", filter.Limit)
	}
	if filter.Ref != "" {
		filter.Limit = 1
	}
	if selects := filter.selector(); selects != nil {
		taken := 0
		job.Limit = 0
		job.Visit = func(d *amqp.Delivery) move.Step {
			if !selects(newMessage(d, s.queue)) {
				return move.Step{}
			}
			next := step(d)
			if next.Uncounted {
				return next
			}
			taken++
			next.Last = next.Last || taken == filter.Limit
			return next
		}
	}
	if s.progress != nil {
		job.Progress = func(counts move.Counts) { s.progress(counts.Visited, counts.Total) }
	}
	return move.Drain(ctx, s.conn, box, job)
}
