// Package tap shows a program what reaches dead queues, without touching what waits there.
package tap

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const (
	// MaxNotices and maxNoticeBytes bound the queue of notices. Beyond them it drops
	// its oldest, unless a policy replaces that overflow: see relay.go.
	MaxNotices     = 100_000
	maxNoticeBytes = 256 << 20
	// unusedFor is how long it outlives its last reader.
	unusedFor = 7 * 24 * time.Hour

	renewAfter   = time.Minute
	renewMissing = 5 * time.Second
)

// A Tap has the broker copy what reaches a dead queue into a queue of notices.
//
// Binding that queue to the dead queue's inlet would do, but for one thing: if
// the dead queue were deleted, parking would seem to succeed and the message
// would be lost. So the copies pass an auto-delete exchange whose only binding
// leads to the dead queue and matches nothing. They leave by its alternate
// exchange, and the broker deletes it together with the dead queue. RabbitMQ 4.3.0
// to 4.3.5 may leave the inlet's binding to it behind, which leads to no queue.
//
// Use a Tap from one goroutine.
type Tap struct {
	conn *broker.Conn
	name string // of the queue of notices, and of the exchange that takes the copies

	channel       *amqp.Channel
	dead, missing []string
	renewAt       time.Time
}

// New returns the tap with this name. All who use the name share its notices.
func New(conn *broker.Conn, name string) *Tap {
	return &Tap{conn: conn, name: shorten(name)}
}

// shorten keeps the start of a name that is too long, which permissions go by.
func shorten(name string) string {
	if len(name) <= wire.MaxName {
		return name
	}
	return fmt.Sprintf("%s.%x", strings.ToValidUTF8(name[:100], ""), sha256.Sum256([]byte(name)))
}

// Queue returns the name of the queue of notices.
func (t *Tap) Queue() string { return t.name }

// Renew taps the dead queues, and returns those that do not exist. Call it
// often: it asks the broker only if they are others or some time has passed.
func (t *Tap) Renew(dead ...string) (missing []string, err error) {
	if slices.Equal(dead, t.dead) && time.Now().Before(t.renewAt) {
		return t.missing, nil
	}
	if err := t.declareQueues(); err != nil {
		return nil, err
	}
	for _, name := range dead {
		if err := t.attach(name); broker.HasCode(err, amqp.NotFound) {
			missing = append(missing, name)
		} else if err != nil {
			return nil, err
		}
	}
	t.dead, t.missing, t.renewAt = dead, missing, time.Now().Add(renewAfter)
	if missing != nil {
		t.renewAt = time.Now().Add(renewMissing)
	}
	return missing, t.reopen()
}

// reopen replaces the channel if a refusal has closed it.
func (t *Tap) reopen() (err error) {
	if t.channel == nil || t.channel.IsClosed() {
		t.channel, err = t.conn.Channel()
	}
	return err
}

// declareQueues builds the way from the tap's exchange to its notices, from the far end.
func (t *Tap) declareQueues() error {
	if err := t.declareQueue(t.name, t.relay(), amqp.Table{
		"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32), "x-expires": unusedFor.Milliseconds(),
		"x-max-length": int64(MaxNotices), "x-max-length-bytes": int64(maxNoticeBytes), "x-overflow": "drop-head",
	}); err != nil {
		return err
	}
	if err := t.declareQueue(t.relay(), t.name, t.relayArguments()); err != nil {
		return err
	}
	// A tap from a release without the relay has this binding.
	return t.channel.QueueUnbind(t.name, "", t.name, nil)
}

// declareQueue declares a queue behind a fanout that is deleted with it.
func (t *Tap) declareQueue(name, fanout string, arguments amqp.Table) error {
	if err := t.reopen(); err != nil {
		return err
	}
	_, absent := t.channel.QueueDeclarePassive(name, true, false, false, false, nil)
	if err := t.reopen(); err != nil {
		return err
	}
	queue, err := t.channel.QueueDeclare(name, true, false, false, false, arguments)
	if err == nil && queue.Messages+queue.Consumers == 0 {
		err = t.postponeExpiry(name)
	}
	if err != nil {
		return err
	}
	// A kill of the broker would leave a new queue confirming nothing, and so hold up the parking.
	if absent != nil {
		if err := move.FlushIndex(t.channel, shorten(t.name+".flush."+rand.Text())); err != nil {
			return err
		}
	}
	if err := t.channel.ExchangeDeclare(fanout, amqp.ExchangeFanout, true, true, false, false, nil); err != nil {
		return err
	}
	return t.channel.QueueBind(name, "", fanout, false, nil)
}

// postponeExpiry counts as a use of an empty quorum queue, which declaring it again does not.
func (t *Tap) postponeExpiry(queue string) error {
	notice, caught, err := t.channel.Get(queue, false)
	if caught {
		return notice.Nack(false, true)
	}
	return err
}

func (t *Tap) attach(dead string) error {
	if err := t.reopen(); err != nil {
		return err
	}
	branch, inlet := shorten(t.name+"."+dead), topology.Inlet(dead)
	// The tap must never be the inlet's only way out, as it would be in the middle of an apply.
	if err := t.channel.QueueBind(dead, "", inlet, false, nil); err != nil {
		return err
	}
	if err := t.channel.ExchangeDeclare(branch, amqp.ExchangeHeaders, true, true, false, false, amqp.Table{"alternate-exchange": t.name}); err != nil {
		return err
	}
	if err := t.channel.QueueBind(dead, "", branch, false, amqp.Table{"x-match": "any"}); err != nil { // any of no headers
		return err
	}
	return t.channel.ExchangeBind(branch, "", inlet, false, nil)
}

// Consume subscribes to the notices, for as long as the connection lasts. Call
// Renew first. It uses a channel of its own, since brokers limit the consumers on one.
func (t *Tap) Consume(prefetch int) (<-chan amqp.Delivery, error) {
	channel, err := t.conn.Channel()
	if err != nil {
		return nil, err
	}
	if err := channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return channel.Consume(t.name, "", false, false, false, false, nil)
}

// Waiting counts the notices. Call Renew first.
func (t *Tap) Waiting() (int, error) {
	queue, err := t.channel.QueueDeclarePassive(t.name, true, false, false, false, nil)
	return queue.Messages, err
}
