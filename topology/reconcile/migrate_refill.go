package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
)

// half returns the part of a queue that the backlog may take, so that publishers
// and retries find room in the rest.
func (l limits) half() limits {
	half := func(limit int64) int64 {
		if limit == math.MaxInt64 {
			return limit
		}
		return limit - limit/2
	}
	return limits{half(l.messages), half(l.bytes)}
}

// refill moves the holding queue's messages to the queue, as fast as that has
// room for them, and returns once the holding queue is proved empty.
func (m *migration) refill(ctx context.Context, wayBack string, room limits) error {
	unbound := time.Now()
	lastProgress, step := unbound, StepReturning
	for {
		moved, err := m.giveBack(wayBack, room, time.Since(lastProgress), step)
		if err != nil && !errors.Is(err, outbox.ErrRejected) {
			return err
		}
		if moved > 0 {
			lastProgress, step = time.Now(), ""
			continue
		}
		m.passTurn()
		if time.Since(unbound) > countLag {
			held, err := m.held(ctx, m.holding.Name)
			if err != nil || held == 0 {
				return err
			}
			if time.Since(lastProgress) > m.opts.DrainTimeout+countLag {
				// The lagging count has those twice that a pass had taken, and has since put back.
				waiting, _ := m.ch.inspect(m.holding.Name)
				return fmt.Errorf("it has had no room for the last %d messages for %s: start its consumers, or raise its limit",
					cmp.Or(waiting.Messages, held), m.opts.DrainTimeout)
			}
		}
		if !broker.Sleep(ctx, pollInterval/5) {
			return ctx.Err()
		}
	}
}

// resubscribeTime is how long the consumers that a migration cancelled are given to come back.
const resubscribeTime = 8 * time.Second

// fillLevel is how full the backlog may make the queue, when none of it could be
// moved for the stalled time. That is half, unless waiting will not bring room:
// nothing consumes the queue, or its consumers gain no ground and the rest fits.
func (m *migration) fillLevel(room limits, queue amqp.Queue, waiting int, stalled time.Duration) limits {
	fits := int64(queue.Messages+waiting) <= room.messages
	if queue.Consumers == 0 && stalled > resubscribeTime || fits && stalled > max(m.opts.DrainTimeout, resubscribeTime) {
		return room
	}
	return room.half()
}

// giveBack moves no more than fits, since a full queue may drop its oldest.
func (m *migration) giveBack(wayBack string, room limits, stalled time.Duration, step Step) (int, error) {
	waiting, err := m.ch.inspect(m.holding.Name)
	if err != nil || waiting.Messages == 0 {
		return 0, cmp.Or(err, context.Cause(m.moving))
	}
	queue, err := m.ch.inspect(m.name)
	ready, level := int64(queue.Messages), m.fillLevel(room, queue, waiting.Messages, stalled)
	if err != nil || ready >= level.messages {
		return 0, cmp.Or(err, context.Cause(m.moving))
	}
	before := m.returned
	return m.drain(move.Job{
		Queue: m.holding.Name, Limit: int(min(level.messages-ready, int64(waiting.Messages))),
		Visit: func(d *amqp.Delivery) move.Step {
			// The broker has no current count of bytes, so take each message that
			// this run did not put there to be as large as the largest seen.
			size := int64(len(d.Body))
			largest := max(m.largest, size)
			used := min(ready*largest, before.bytes+max(ready-before.messages, 0)*largest) + m.returned.bytes - before.bytes
			// An empty queue takes a message of more than half its size, which would otherwise never go.
			if used+size > room.bytes || used > 0 && used+size > level.bytes {
				return move.Step{Last: true}
			}
			return move.Step{To: m.fromHolding(wayBack, d)}
		},
	}, step)
}
