package consumer

import (
	"cmp"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// reply is what the broker is told about a delivery.
type reply uint8

const (
	ack     reply = iota
	requeue       // it goes back to the queue
	reject        // the queue dead-letters it, or drops it if it has nowhere to
)

// acks knows which of a channel's deliveries are unanswered, and answers the
// finished ones in as few frames as is safe. One goroutine owns it.
type acks struct {
	conn    *broker.Conn
	channel *amqp.Channel
	open    map[uint64]*delivery
	last    uint64 // the highest tag received
	floor   uint64 // every tag up to this one is answered

	deferring bool        // requeued deliveries stay open
	deferred  []*delivery // those
	answers   int         // frames sent
	answered  time.Time   // when the last one was
}

// add records a delivery. Tags come in order. If the library has dropped some,
// as it does after a cancel, they go back at once: a multiple ack would
// otherwise take them along unhandled.
func (a *acks) add(d *delivery) {
	for a.last++; a.last < d.DeliveryTag; a.last++ {
		_ = a.channel.Nack(a.last, false, true)
	}
	a.open[d.DeliveryTag] = d
}

func (a *acks) defers(d *delivery) bool { return a.deferring && d.reply == requeue }

// answer sends one ack for the finished run at the front, and one each for
// those behind an unfinished delivery, which therefore holds up nothing.
// Nacks go first, oldest first.
// Errors show as the channel closing.
func (a *acks) answer(finished []*delivery) {
	if len(finished) == 0 {
		return
	}
	var nacked []*delivery
	for _, d := range finished {
		if a.defers(d) {
			a.deferred = append(a.deferred, d)
			continue
		}
		delete(a.open, d.DeliveryTag)
		if d.reply != ack {
			nacked = append(nacked, d)
		}
	}
	slices.SortFunc(nacked, func(x, y *delivery) int { return cmp.Compare(x.DeliveryTag, y.DeliveryTag) })
	for a.floor < a.last && a.open[a.floor+1] == nil {
		a.floor++
	}
	a.answers, a.answered = a.answers+len(nacked)+1, time.Now()
	a.conn.Batch(func() {
		for _, d := range nacked {
			_ = a.channel.Nack(d.DeliveryTag, false, d.reply == requeue)
		}
		var run uint64
		for _, d := range finished {
			switch {
			case d.reply != ack:
			case d.DeliveryTag <= a.floor:
				run = max(run, d.DeliveryTag)
			default:
				a.answers++
				_ = a.channel.Ack(d.DeliveryTag, false)
			}
		}
		if run > 0 {
			_ = a.channel.Ack(run, true)
		}
	})
}
