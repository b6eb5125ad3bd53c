package outbox

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

const (
	// answerLife is how long the broker's answer about an onward way is trusted.
	answerLife = time.Second
	// maxChecked is how many messages' onward ways are checked together.
	maxChecked = 512
)

// Onward is the way that a message takes after it has waited in the broker. The
// broker's confirm says nothing of that way, so the writer checks it first.
type Onward struct {
	// Exchange, unless it is empty, must exist and take the message's key from this user.
	Exchange string
	// Queue must exist. If it does not, Reroute addresses the message anew, or fails it.
	Queue   string
	Reroute func(*Envelope) error
}

// address is an exchange with a routing key.
type address struct{ exchange, key string }

// onwardChecks holds the broker's recent answers, and the channel on which it is
// asked. The channel is in a transaction that is never committed: a publish there
// meets the same checks as any other, and stores nothing.
type onwardChecks struct {
	conn    *broker.Conn
	channel *amqp.Channel
	closing chan *amqp.Error

	since    time.Time
	refusals map[address]error // nil for an address that passed
	exists   map[string]bool
}

// checkOnward checks the onward ways of the first messages of the backlog, and
// settles those that fail. It reports whether the link is alive.
func (w *writer) checkOnward(l *link) bool {
	c := &w.onward
	if c.conn != l.conn {
		*c = onwardChecks{conn: l.conn}
	}
	if time.Since(c.since) > answerLife {
		c.since, c.refusals, c.exists = time.Now(), map[address]error{}, map[string]bool{}
	}
	first := w.backlog[:min(len(w.backlog), maxChecked)]
	var unknown []address
	for _, p := range first {
		if onward := p.envelope.Onward; onward != nil && onward.Exchange != "" {
			a := address{onward.Exchange, p.envelope.Key}
			if _, known := c.refusals[a]; !known {
				c.refusals[a], unknown = nil, append(unknown, a)
			}
		}
	}
	c.tryAll(unknown)
	for i, p := range first {
		if p.envelope.Onward == nil {
			continue
		}
		err := c.check(p)
		if l.conn.IsClosed() { // the answers mean nothing, and the message is checked again
			break
		}
		if p.envelope.Onward = nil; err != nil {
			p.settle(err)
			first[i] = nil
		}
	}
	if slices.Contains(first, nil) {
		w.backlog = slices.DeleteFunc(w.backlog, func(p *Pending) bool { return p == nil })
	}
	return !l.conn.IsClosed()
}

// tryAll records the refusal of each address. One round trip is enough if there is none.
func (c *onwardChecks) tryAll(addresses []address) {
	if len(addresses) == 0 {
		return
	}
	switch err := c.try(addresses); {
	case err == nil:
	case len(addresses) == 1:
		c.refusals[addresses[0]] = err
	default:
		c.tryAll(addresses[:len(addresses)/2])
		c.tryAll(addresses[len(addresses)/2:])
	}
}

func (c *onwardChecks) try(addresses []address) error {
	if err := c.open(); err != nil {
		return err
	}
	// That plugin's exchange keeps what it routes, even in a transaction.
	trial := amqp.Publishing{Headers: amqp.Table{"x-recent-history-no-store": true}}
	c.conn.Batch(func() {
		for _, a := range addresses {
			_ = c.channel.Publish(a.exchange, a.key, false, false, trial) // the rollback reports a failure
		}
	})
	if err := c.channel.TxRollback(); err != nil {
		if c.channel.IsClosed() {
			if reason := <-c.closing; reason != nil {
				return reason
			}
		}
		return err
	}
	return nil
}

// open replaces the channel if a refusal has closed it.
func (c *onwardChecks) open() error {
	if c.channel != nil && !c.channel.IsClosed() {
		return nil
	}
	channel, err := c.conn.Channel()
	if err != nil {
		return err
	}
	c.channel, c.closing = channel, channel.NotifyClose(make(chan *amqp.Error, 1))
	return channel.Tx()
}

func (c *onwardChecks) check(p *Pending) error {
	e := &p.envelope
	if err := c.refusals[address{e.Onward.Exchange, e.Key}]; err != nil {
		return refusal(describe(e.Onward.Exchange, e.Key), brokerError(err))
	}
	exists, known := c.exists[e.Onward.Queue]
	if !known {
		if err := c.open(); err != nil {
			return fmt.Errorf("%w (%s): %w", ErrRejected, p.destination(), err)
		}
		// Some releases of the broker answer only users who may configure the queue.
		_, err := c.channel.QueueDeclarePassive(e.Onward.Queue, true, false, false, false, nil)
		exists = !broker.HasCode(err, amqp.NotFound)
		c.exists[e.Onward.Queue] = exists
	}
	if exists || c.conn.IsClosed() {
		return nil
	}
	err := e.Onward.Reroute(e)
	if err == nil {
		p.frame, err = wire.Measure(e.Exchange, e.Key, &e.Publishing)
	}
	return err
}

// brokerError gives any failure of a trial the form of a refusal that closed only the channel.
func brokerError(err error) *amqp.Error {
	reason := &amqp.Error{Reason: err.Error(), Recover: true}
	if refused, ok := errors.AsType[*amqp.Error](err); ok {
		reason.Code, reason.Reason = refused.Code, refused.Reason
	}
	return reason
}
