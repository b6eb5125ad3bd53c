package beat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/topology"
)

// deliveryPatience is how long a message that the queue has counted may take to arrive.
const deliveryPatience = 2 * time.Second

// errBusy means that another scheduler has the checkpoint in hand.
var errBusy = errors.New("the checkpoint is in use")

// ledger is the quorum queue that holds the checkpoint. Whoever is its only
// consumer and has all its messages unacked may replace them, so changes come
// one at a time. A scheduler that dies halfway leaves the old checkpoint, or both.
type ledger struct {
	conn  *broker.Conn
	queue string
	log   *slog.Logger
}

func openLedger(conn *broker.Conn, name string, log *slog.Logger) (*ledger, error) {
	l := &ledger{conn: conn, queue: "amqproute." + name + ".checkpoint", log: log}
	if err := l.declare(); err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", l.queue, err)
	}
	return l, nil
}

func (l *ledger) declare() error {
	channel, err := l.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	arguments := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)}
	if _, err := channel.QueueDeclare(l.queue, true, false, false, false, arguments); err != nil {
		return err
	}
	inlet := topology.Inlet(l.queue)
	if err := channel.ExchangeDeclare(inlet, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	return channel.QueueBind(l.queue, "", inlet, false, nil)
}

// update lets edit change the current checkpoint, and stores it again. With
// errBusy, edit was not called.
func (l *ledger) update(ctx context.Context, edit func(*checkpoint) error) error {
	channel, err := l.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }() // which hands back what is not acked
	held, err := l.take(ctx, channel)
	if err != nil {
		return err
	}
	c, err := l.newest(held)
	if err == nil {
		err = edit(c)
	}
	if err != nil {
		return err
	}
	// Also if nothing has changed: each reading would count against a delivery limit that a policy sets.
	c.Sequence++
	if err := l.write(ctx, channel, c); err != nil {
		return err
	}
	return held[len(held)-1].Ack(true)
}

// take returns all the queue's messages, of which there is at least one.
func (l *ledger) take(ctx context.Context, channel *amqp.Channel) (held []amqp.Delivery, err error) {
	before, err := move.Inspect(channel, l.queue)
	switch {
	case err != nil:
		return nil, err
	case before.Consumers > 0:
		return nil, errBusy
	case before.Messages == 0:
		// An empty checkpoint loses to any other, and gives the next try a message to wait for.
		if err := l.write(ctx, channel, &checkpoint{}); err != nil {
			return nil, err
		}
		return nil, errBusy
	}
	deliveries, err := channel.Consume(l.queue, "", false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	if now, err := move.Inspect(channel, l.queue); err != nil {
		return nil, err
	} else if now.Consumers != 1 {
		return nil, errBusy
	}
	for {
		patience := deliveryPatience
		if len(held) >= before.Messages {
			patience = time.Millisecond // for any that came since the count
		}
		select {
		case d, ok := <-deliveries:
			if !ok {
				return nil, amqp.ErrClosed
			}
			held = append(held, d)
		case <-time.After(patience):
			if len(held) < before.Messages {
				return nil, errBusy
			}
			return held, nil
		}
	}
}

func (l *ledger) newest(held []amqp.Delivery) (*checkpoint, error) {
	newest := &checkpoint{Posts: map[string][]*post{}}
	for i := range held {
		switch c, err := decodeCheckpoint(held[i].Body); {
		case errors.Is(err, errNewer):
			return nil, fmt.Errorf("the checkpoint in queue %q %w", l.queue, err)
		case err != nil:
			l.log.Warn("ignoring a message that is not a checkpoint", "queue", l.queue, "error", err)
		case c.Sequence >= newest.Sequence:
			newest = c
		}
	}
	return newest, nil
}

func (l *ledger) write(ctx context.Context, channel *amqp.Channel, c *checkpoint) error {
	body, err := c.encode()
	if err == nil {
		err = channel.Confirm(false)
	}
	if err != nil {
		return err
	}
	confirm, err := channel.PublishWithDeferredConfirm(topology.Inlet(l.queue), "", false, false,
		amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body})
	if err != nil {
		return err
	}
	if stored, err := confirm.WaitContext(ctx); err != nil {
		return err
	} else if !stored {
		return fmt.Errorf("queue %q did not take the checkpoint", l.queue)
	}
	return nil
}
