package reconcile

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// maxChannels is how many calls are in flight at once. The broker serves each
// channel in turn, and writes concurrent declarations to disk together. Beyond
// this many, opening the channels costs more than it gains.
const maxChannels = 96

// channel makes calls on an AMQP channel, from one goroutine at a time. A
// refusal closes an AMQP channel, so the next call opens another.
type channel struct {
	conn *broker.Conn
	open *amqp.Channel
}

func (c *channel) call(do func(*amqp.Channel) error) (err error) {
	if c.open == nil || c.open.IsClosed() {
		if c.open, err = c.conn.Channel(); err != nil {
			return err
		}
	}
	return do(c.open)
}

func (c *channel) close() {
	if c.open != nil {
		_ = c.open.Close()
	}
}

// each calls do for every item, on several channels at once, and stops at the
// first error. If ctx ends it drops conn.
func each[T any](ctx context.Context, conn *broker.Conn, items []T, do func(*channel, T) error) error {
	defer conn.AbortOn(ctx)()
	var next atomic.Int64
	group, running := errgroup.WithContext(ctx)
	for range min(len(items), maxChannels, max(int(conn.Config.ChannelMax)/2, 1)) {
		group.Go(func() error {
			ch := &channel{conn: conn}
			defer ch.close()
			for i := next.Add(1) - 1; i < int64(len(items)) && running.Err() == nil; i = next.Add(1) - 1 {
				if err := do(ch, items[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// send makes a call that carries an argument table.
func (c *channel) send(arguments map[string]any, do func(*amqp.Channel, amqp.Table) error) error {
	table, err := wire.Table(arguments)
	if err != nil {
		return err
	}
	return c.call(func(ch *amqp.Channel) error { return do(ch, table) })
}

func (c *channel) declareExchange(e *topology.ExchangeObject) error {
	return c.send(e.Arguments, func(ch *amqp.Channel, arguments amqp.Table) error {
		return ch.ExchangeDeclare(e.Name, string(e.Type), e.Durable, e.AutoDelete, e.Internal, false, arguments)
	})
}

func (c *channel) declareQueue(q *topology.QueueObject) error {
	return c.send(q.Arguments, func(ch *amqp.Channel, arguments amqp.Table) error {
		_, err := ch.QueueDeclare(q.Name, q.Durable, q.AutoDelete, false, false, arguments)
		return err
	})
}

func (c *channel) bind(b *topology.BindingObject) error {
	return c.send(b.Arguments, func(ch *amqp.Channel, arguments amqp.Table) error {
		if b.ToExchange {
			return ch.ExchangeBind(b.Destination, b.Key, b.Source, false, arguments)
		}
		return ch.QueueBind(b.Destination, b.Key, b.Source, false, arguments)
	})
}

func (c *channel) deleteExchange(name string) error {
	return c.call(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) })
}

// deleteQueue deletes a queue that the caller has found empty. A classic queue
// checks again for ready messages. A quorum queue cannot: asking it to would
// close the connection.
func (c *channel) deleteQueue(q *topology.QueueObject) error {
	return c.call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.Name, false, q.Type == topology.Classic, false)
		return err
	})
}

// tryQueue declares a queue anew, whatever a killed run left of it, and deletes it.
func (c *channel) tryQueue(q *topology.QueueObject) error {
	if err := c.deleteQueue(q); err != nil {
		return err
	}
	if err := c.declareQueue(q); err != nil {
		return err
	}
	return c.deleteQueue(q)
}

// tryExchange is tryQueue for an exchange.
func (c *channel) tryExchange(e *topology.ExchangeObject) error {
	if err := c.deleteExchange(e.Name); err != nil {
		return err
	}
	if err := c.declareExchange(e); err != nil {
		return err
	}
	return c.deleteExchange(e.Name)
}

// inspect returns a queue's ready messages and consumers as of now.
func (c *channel) inspect(name string) (queue amqp.Queue, err error) {
	err = c.call(func(ch *amqp.Channel) error {
		queue, err = move.Inspect(ch, name)
		return err
	})
	return queue, err
}

// declaredOtherwise reports whether the broker refused a declaration because the
// object exists with other settings. Its limits have the same reply code.
func declaredOtherwise(err error) bool {
	return broker.HasCode(err, amqp.PreconditionFailed) && strings.Contains(err.Error(), "inequivalent arg")
}

// refused reports whether the broker turned one call down and left the connection open.
func refused(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Server && refusal.Recover
}
