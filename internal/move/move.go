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
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
)

const (
	firstRound = 16
	maxRound   = 2000 // a quorum queue gives one consumer no more
	cycleRound = 256
	roundBytes = 16 << 20
	idleCheck  = 100 * time.Millisecond
	stallAfter = 10 * time.Second
	abortAfter = 2 * time.Second
)

// ErrStalled means that the queue holds messages but delivers none, as when
// another consumer is its single active one.
var ErrStalled = errors.New("the queue holds messages but delivers none")

// Step is what to do with one message. The zero value keeps it in the queue.
type Step struct {
	To        *outbox.Envelope // publish this, made with wire.Copy, and then remove the message
	Discard   bool             // remove the message
	Uncounted bool             // the message does not count towards the job's Limit
	Last      bool             // visit no more messages after this one
}

// Job is one pass over the messages that are ready in a queue when it starts.
type Job struct {
	Queue    string
	Limit    int                       // visit no more than this many; 0 is no limit
	Visit    func(*amqp.Delivery) Step // called in queue order, from one goroutine
	Progress func(Counts)              // optional
	// Unordered gives up the order of the messages that are kept, which spares
	// fetching those behind them, and a long wait if another pass takes them.
	Unordered bool
	// Commit, if set, runs after the last visit. If it succeeds, the messages
	// that Visit kept are removed after all.
	Commit func() error
}

// Counts say how far a job has come. Moved and Discarded count acked messages.
type Counts struct{ Total, Visited, Moved, Discarded int }

// Drain runs the job on a channel of its own. box may be nil if nothing is
// published. If ctx ends, Drain visits no more and puts back what it holds; if
// the broker does not answer then, it drops conn, which returns them too.
func Drain(ctx context.Context, conn *broker.Conn, box *outbox.Box, job Job) (Counts, error) {
	p := &pass{Job: job, conn: conn, box: box, patience: stallAfter}
	defer p.abortIfStuck(ctx)()
	var err error
	if p.channel, err = conn.Channel(); err != nil {
		return Counts{}, errors.Join(ctx.Err(), err)
	}
	defer func() { _ = p.channel.Close() }()
	if err := p.run(ctx); err != nil {
		p.fail(err)
	}
	if !p.channel.IsClosed() {
		p.remove(ctx, len(p.removals))
		p.commit(ctx)
		if err := p.putBack(); err != nil {
			p.fail(err)
		}
	}
	if p.failure != nil {
		return p.counts, fmt.Errorf("queue %q: %w", job.Queue, cmp.Or(ctx.Err(), p.failure))
	}
	return p.counts, nil
}

// Return gives deliveries back to a quorum queue so that it keeps its order.
// They must be all that is unanswered on the channel, and the queue must have
// no consumer left.
func Return(ctx context.Context, channel *amqp.Channel, queue string, deliveries []*amqp.Delivery) error {
	state, err := Inspect(channel, queue)
	if err != nil {
		return err
	}
	p := &pass{Job: Job{Queue: queue}, channel: channel, stopped: true, patience: abortAfter, borrowed: true}
	slices.SortFunc(deliveries, func(a, b *amqp.Delivery) int { return cmp.Compare(a.DeliveryTag, b.DeliveryTag) })
	for i, d := range deliveries {
		if i == 0 || d.ConsumerTag != deliveries[i-1].ConsumerTag {
			p.rounds++
		}
		p.visit(ctx, d)
	}
	p.returned = true // the cancel may have sent back some that were on their way
	if err := p.cycle(ctx, state.Messages+len(deliveries)); err != nil {
		return err
	}
	return p.putBack()
}

// pass reads in rounds, each with a consumer of its own. So memory stays
// bounded however many messages are kept unacked, and none is fetched in vain.
type pass struct {
	Job
	conn    *broker.Conn
	channel *amqp.Channel
	box     *outbox.Box

	patience time.Duration // for returned messages to show in the queue
	counts   Counts
	depth    int // of the queue at the start
	rounds   int
	largest  int
	stopped  bool // visit no more
	dry      bool // the queue has no more
	shared   bool // the queue has other consumers
	received int
	lastTag  uint64
	borrowed bool // the channel has had deliveries before the pass, which acks none
	returned bool // the latest delivery had been delivered before
	activity atomic.Int64
	failure  error
	removals []removal // in delivery order
	kept     []held
}

// held is a delivery that awaits its answer.
type held struct {
	tag   uint64
	round int
}

type removal struct {
	held
	copy *outbox.Pending // nil for a discarded message
}

// abortIfStuck drops the connection once ctx has ended and the pass stands still.
func (p *pass) abortIfStuck(ctx context.Context) (stop func()) {
	over, end := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-ctx.Done():
		case <-over.Done():
		}
		for seen := p.activity.Load(); broker.Sleep(over, abortAfter); seen = p.activity.Load() {
			if p.activity.Load() == seen {
				p.conn.Abort()
				return
			}
		}
	})
	return func() { end(); watcher.Wait() }
}

func (p *pass) run(ctx context.Context) error {
	queue, err := Inspect(p.channel, p.Queue)
	if err != nil {
		return err
	}
	p.depth = queue.Messages
	p.counts.Total, p.shared = p.depth, queue.Consumers > 0
	if p.Limit > 0 {
		p.counts.Total = min(p.depth, p.Limit)
	}
	for size := firstRound; !p.stopped && !p.dry && p.received < p.counts.Total; size *= 8 {
		size = p.bounded(size)
		earlier := len(p.removals)
		if err := p.round(ctx, min(size, p.counts.Total-p.received)); err != nil {
			return err
		}
		// This round's copies are confirmed while the next round is read.
		p.remove(ctx, earlier)
	}
	p.stopped = true
	p.remove(ctx, len(p.removals))
	return p.cycle(ctx, p.depth)
}

// cycle fetches and keeps the messages that were returned before, up to a total
// of depth. A quorum queue puts a returned message behind those, and ahead of
// those never delivered. So the order survives only if they go round too.
func (p *pass) cycle(ctx context.Context, depth int) error {
	for size := 1; len(p.kept) > 0 && !p.Unordered && p.returned && !p.dry && p.received < depth; size = min(8*size, cycleRound) {
		if err := p.round(ctx, min(p.bounded(size), depth-p.received)); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) bounded(size int) int {
	return min(size, maxRound, max(roundBytes/(p.largest+1), 1))
}

// fail stops the visits, unless the failure is one message's own. The first
// failure is the job's.
func (p *pass) fail(err error) {
	p.failure, p.stopped = cmp.Or(p.failure, err), p.stopped || !errors.Is(err, wire.ErrTooLarge)
}

func (p *pass) ready() (int, error) {
	queue, err := Inspect(p.channel, p.Queue)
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
		p.arrive(ctx, &d)
	}
	p.dry = dry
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
				return false, errors.New("the broker stopped delivering: the queue or the connection is gone")
			}
			got, quiet, empty = got+1, 0, 0
			p.arrive(ctx, &d)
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

// arrive takes a delivery from the channel, on which tags come in
// order. The client library drops those that arrive after a cancel. They go back
// at once, or a multiple ack would take them along without a copy.
func (p *pass) arrive(ctx context.Context, d *amqp.Delivery) {
	for p.lastTag++; !p.borrowed && p.lastTag < d.DeliveryTag; p.lastTag++ {
		_ = p.channel.Nack(p.lastTag, false, true) // a failure shows as the channel closing
	}
	p.visit(ctx, d)
}

func (p *pass) visit(ctx context.Context, d *amqp.Delivery) {
	p.activity.Add(1)
	p.received++
	p.returned = d.Redelivered
	p.largest = max(p.largest, len(d.Body))
	if !p.stopped && ctx.Err() != nil {
		p.fail(ctx.Err())
	}
	var step Step
	if !p.stopped {
		wire.Restore(d)
		step = p.Visit(d)
		p.counts.Visited++
		if step.Uncounted {
			p.counts.Total = min(p.counts.Total+1, p.depth)
		}
		p.stopped = step.Last
	}
	switch h := (held{d.DeliveryTag, p.rounds}); {
	case step.To != nil:
		pending, err := p.box.Send(ctx, *step.To)
		if err != nil {
			p.kept = append(p.kept, h)
			p.fail(err)
			return
		}
		p.removals = append(p.removals, removal{h, pending})
	case step.Discard:
		p.removals = append(p.removals, removal{held: h})
	default:
		p.kept = append(p.kept, h)
	}
}
