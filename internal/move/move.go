// Package move takes messages out of a queue without ever losing one: a
// message is acked only after the broker has confirmed its copy, and whatever
// is not moved goes back in its old order.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
)

const (
	firstRound = 16
	maxRound   = 2000 // a quorum queue gives one consumer no more
	roundBytes = 16 << 20
	idleCheck  = 100 * time.Millisecond
	stallAfter = 10 * time.Second
)

// ErrStalled means that the queue holds messages but delivers none, as when
// another consumer is its single active one.
var ErrStalled = errors.New("the queue holds messages but delivers none")

// Step is what to do with one message. The zero value keeps it in the queue.
type Step struct {
	To      *outbox.Envelope // publish this, made with wire.Copy, and then remove the message
	Discard bool             // remove the message
	Last    bool             // visit no more messages after this one
}

// Job is one pass over the messages that are ready in a queue when it starts.
type Job struct {
	Queue    string
	Limit    int                       // visit no more than this many; 0 is no limit
	Visit    func(*amqp.Delivery) Step // called in queue order, from one goroutine
	Progress func(Counts)              // optional
}

// Counts say how far a job has come. Moved and Discarded count acked messages.
type Counts struct{ Total, Visited, Moved, Discarded int }

// Drain runs the job on a channel of its own. box may be nil if nothing is
// published. If ctx ends, Drain drops conn; what was not acked stays queued.
func Drain(ctx context.Context, conn *broker.Conn, box *outbox.Box, job Job) (Counts, error) {
	defer conn.AbortOn(ctx)()
	channel, err := conn.Channel()
	if err != nil {
		return Counts{}, errors.Join(ctx.Err(), err)
	}
	defer func() { _ = channel.Close() }()
	p := &pass{Job: job, conn: conn, channel: channel, box: box}
	if err = errors.Join(p.run(ctx), p.finish(ctx)); ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return p.counts, fmt.Errorf("queue %q: %w", job.Queue, err)
	}
	return p.counts, nil
}

// pass reads in rounds, each with a consumer of its own. So memory stays
// bounded however many messages are kept unacked, and none is fetched in vain.
type pass struct {
	Job
	conn    *broker.Conn
	channel *amqp.Channel
	box     *outbox.Box

	counts   Counts
	rounds   int
	largest  int
	stopped  bool
	removals []removal // in delivery order
	kept     []uint64
}

type removal struct {
	tag  uint64
	copy *outbox.Pending // nil for a discarded message
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.counts.Total, err = p.ready(); err != nil {
		return err
	}
	if p.Limit > 0 {
		p.counts.Total = min(p.counts.Total, p.Limit)
	}
	for size := firstRound; !p.stopped && p.counts.Visited < p.counts.Total; {
		earlier := len(p.removals)
		if err := p.round(ctx, min(size, p.counts.Total-p.counts.Visited)); err != nil {
			return err
		}
		// This round's copies are confirmed while the next round is read.
		if err := p.remove(ctx, earlier); err != nil {
			return err
		}
		size = min(8*size, maxRound, max(roundBytes/(p.largest+1), 1))
	}
	return nil
}

func (p *pass) ready() (int, error) {
	queue, err := p.channel.QueueDeclarePassive(p.Queue, false, false, false, false, nil)
	return queue.Messages, err
}

func (p *pass) round(ctx context.Context, size int) error {
	if err := p.channel.Qos(size, 0, false); err != nil {
		return err
	}
	p.rounds++
	tag := "amqproute-move-" + strconv.Itoa(p.rounds)
	deliveries, err := p.channel.Consume(p.Queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	dry, err := p.receive(ctx, deliveries, size)
	if err != nil {
		return err
	}
	if err := p.channel.Cancel(tag, false); err != nil {
		return err
	}
	for d := range deliveries {
		dry = false
		if err := p.visit(ctx, &d); err != nil {
			return err
		}
	}
	p.stopped = p.stopped || dry
	return nil
}

// receive visits size messages, or reports that the queue ran dry first.
func (p *pass) receive(ctx context.Context, deliveries <-chan amqp.Delivery, size int) (dry bool, err error) {
	idle := time.NewTicker(idleCheck)
	defer idle.Stop()
	for got, quiet, empty := 0, time.Duration(0), 0; got < size; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return false, errors.Join(errors.New("the broker stopped delivering"), p.conn.Err())
			}
			got, quiet, empty = got+1, 0, 0
			if err := p.visit(ctx, &d); err != nil {
				return false, err
			}
		case <-idle.C:
			if quiet += idleCheck; quiet == idleCheck {
				continue
			}
			ready, err := p.ready()
			if ready == 0 {
				empty++ // the last ones may be on their way to us, so look again
			}
			if err != nil || empty == 3 {
				return true, err
			}
			if quiet > stallAfter {
				return false, ErrStalled
			}
		}
	}
	return false, nil
}

func (p *pass) visit(ctx context.Context, d *amqp.Delivery) error {
	var step Step
	if !p.stopped {
		step = p.Visit(d)
		p.counts.Visited++
		p.largest = max(p.largest, len(d.Body))
		p.stopped = step.Last
	}
	switch {
	case step.To != nil:
		pending, err := p.box.Send(ctx, *step.To)
		if err != nil {
			p.kept = append(p.kept, d.DeliveryTag)
			return err
		}
		p.removals = append(p.removals, removal{d.DeliveryTag, pending})
	case step.Discard:
		p.removals = append(p.removals, removal{tag: d.DeliveryTag})
	default:
		p.kept = append(p.kept, d.DeliveryTag)
	}
	return nil
}

// remove acks the first n removals, each once its copy is confirmed, and keeps
// those whose copy failed.
func (p *pass) remove(ctx context.Context, n int) (failure error) {
	var tags []uint64
	var moved int
	for _, r := range p.removals[:n] {
		if r.copy != nil {
			if err := r.copy.Finish(ctx); err != nil {
				failure = cmp.Or(failure, err)
				p.kept = append(p.kept, r.tag)
				continue
			}
			moved++
		}
		tags = append(tags, r.tag)
	}
	p.removals = p.removals[n:]
	if err := p.ack(tags); err != nil {
		return err
	}
	p.counts.Moved += moved
	p.counts.Discarded += len(tags) - moved
	if p.Progress != nil {
		p.Progress(p.counts)
	}
	return failure
}

func (p *pass) ack(tags []uint64) error {
	if len(tags) > 0 && len(p.kept) == 0 {
		return p.channel.Ack(tags[len(tags)-1], true)
	}
	return p.each(tags, func(tag uint64) error { return p.channel.Ack(tag, false) })
}

func (p *pass) each(tags []uint64, answer func(tag uint64) error) (err error) {
	for chunk := range slices.Chunk(tags, maxRound) {
		p.conn.Batch(func() {
			for _, tag := range chunk {
				err = cmp.Or(err, answer(tag))
			}
		})
	}
	return err
}

// finish settles what is outstanding and returns the kept messages one by
// one, oldest first: a closing channel would return them consumer by consumer,
// in any order. It then waits until the queue shows them, for the next pass.
func (p *pass) finish(ctx context.Context) error {
	if p.channel.IsClosed() {
		return nil
	}
	failure := p.remove(ctx, len(p.removals))
	if len(p.kept) == 0 {
		return failure
	}
	before, err := p.ready()
	if err != nil {
		return errors.Join(failure, err)
	}
	slices.Sort(p.kept)
	if err := p.each(p.kept, func(tag uint64) error { return p.channel.Nack(tag, false, true) }); err != nil {
		return errors.Join(failure, err)
	}
	for last, grew := before, time.Now(); time.Since(grew) < time.Second; {
		now, err := p.ready()
		if err != nil || now >= before+len(p.kept) || !broker.Sleep(ctx, 5*time.Millisecond) {
			break
		}
		if now > last {
			last, grew = now, time.Now()
		}
	}
	return failure
}
