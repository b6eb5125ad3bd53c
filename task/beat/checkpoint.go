package beat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

const (
	checkpointVersion = 1
	// readPatience outlasts the heartbeats of a reader that died with the checkpoint in hand.
	readPatience = time.Minute
)

// checkpoint says how far each schedule has fired: a stored format.
type checkpoint struct {
	Version  int             `json:"version"`
	Sequence int64           `json:"sequence"` // the highest is the current one
	Marks    map[string]mark `json:"schedules"`
}

type mark struct {
	When    string    `json:"when"`    // Entry.When, so that a new timing starts afresh
	Through time.Time `json:"through"` // nothing up to this time is owed
	// Paused holds a pause through a takeover during which Redis is down.
	Paused bool `json:"paused,omitempty"`
}

// ledger is the quorum queue that holds the checkpoint. Only the leader writes,
// on the connection that holds the lock, so a deposed one cannot.
type ledger struct {
	conn  *broker.Conn
	queue string
	log   *slog.Logger

	channel *amqp.Channel
}

func openLedger(conn *broker.Conn, name string, log *slog.Logger) (*ledger, error) {
	l := &ledger{conn: conn, queue: "amqproute." + name + ".checkpoint", log: log}
	if err := l.declare(); err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", l.queue, err)
	}
	return l, nil
}

func (l *ledger) declare() (err error) {
	if l.channel, err = l.conn.Channel(); err != nil {
		return err
	}
	arguments := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)}
	if _, err := l.channel.QueueDeclare(l.queue, true, false, false, false, arguments); err != nil {
		return err
	}
	inlet := topology.Inlet(l.queue)
	if err := l.channel.ExchangeDeclare(inlet, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	if err := l.channel.QueueBind(l.queue, "", inlet, false, nil); err != nil {
		return err
	}
	return l.channel.Confirm(false)
}

// inspect also proves that the connection, and so the lock, is still alive.
func (l *ledger) inspect() (amqp.Queue, error) {
	return l.channel.QueueDeclarePassive(l.queue, true, false, false, false, nil)
}

// read returns the current checkpoint, or a zero one, and leaves it in the queue.
func (l *ledger) read(ctx context.Context) (checkpoint, error) {
	for start := time.Now(); time.Since(start) < readPatience; {
		// While another reader is attached, an empty queue proves nothing.
		state, err := l.inspect()
		if err != nil {
			return checkpoint{}, err
		}
		if state.Consumers == 0 {
			bodies, err := l.peek(state.Messages)
			if err != nil {
				return checkpoint{}, err
			}
			if len(bodies) == state.Messages {
				return l.newest(bodies)
			}
		}
		if !broker.Sleep(ctx, 50*time.Millisecond) {
			return checkpoint{}, ctx.Err()
		}
	}
	return checkpoint{}, fmt.Errorf("something else is consuming queue %q: stop it", l.queue)
}

// peek returns fewer than n bodies if another reader got in between.
func (l *ledger) peek(n int) (bodies [][]byte, err error) {
	channel, err := l.conn.Channel()
	if err != nil {
		return nil, err
	}
	defer func() { _ = channel.Close() }()
	deliveries, err := channel.Consume(l.queue, "", false, false, false, false, nil)
	for err == nil && len(bodies) < n {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return bodies, nil
			}
			bodies = append(bodies, d.Body)
		case <-time.After(2 * time.Second):
			return bodies, nil
		}
	}
	return bodies, err
}

func (l *ledger) newest(bodies [][]byte) (newest checkpoint, err error) {
	for _, body := range bodies {
		var c checkpoint
		switch err := decodeVersioned(body, checkpointVersion, &c); {
		case errors.Is(err, errNewer):
			return checkpoint{}, fmt.Errorf("the checkpoint in queue %q %w", l.queue, err)
		case err != nil:
			l.log.Warn("ignoring a message that is not a checkpoint", "queue", l.queue, "error", err)
		case c.Sequence >= newest.Sequence:
			newest = c
		}
	}
	return newest, nil
}

// write stores c, and only then removes the older ones. A length limit would do
// that too, but a policy can turn it into one that refuses the new message.
func (l *ledger) write(ctx context.Context, c checkpoint) error {
	c.Version = checkpointVersion
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	id := strconv.FormatInt(c.Sequence, 10)
	confirm, err := l.channel.PublishWithDeferredConfirm(topology.Inlet(l.queue), "", false, false,
		amqp.Publishing{MessageId: id, ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body})
	if err != nil {
		return err
	}
	if stored, err := confirm.WaitContext(ctx); err != nil {
		return err
	} else if !stored {
		return fmt.Errorf("queue %q did not take the checkpoint", l.queue)
	}
	return l.trim(id)
}

func (l *ledger) trim(keep string) error {
	state, err := l.inspect()
	for ready := state.Messages; err == nil && ready > 1; ready-- {
		d, ok, getErr := l.channel.Get(l.queue, false)
		switch {
		case !ok:
			return getErr
		case d.MessageId == keep: // a reader has shuffled them: leave the rest to the next write
			return d.Nack(false, true)
		}
		err = d.Ack(false)
	}
	return err
}
