package consumer

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

const (
	// ackDelay is how long a finished delivery may wait for others to share its ack.
	ackDelay = 2 * time.Millisecond
	// maxBatch is the most that share one. The broker refills in steps of that size.
	maxBatch = 100
	// largeBody goes to the pool at once, where it counts towards a flood.
	largeBody = 64 << 10
)

var errCancelled = errors.New("the broker cancelled the subscription: the queue was deleted or, " +
	"from RabbitMQ 4.3 on, a message stayed unacked for longer than the consumer timeout")

// delivery is a message in this process. One goroutine has it at a time.
type delivery struct {
	amqp.Delivery
	session *session // the only place where it can be acked
	arrived time.Time
	offset  int64
	reply   reply

	// Set when a worker first takes it.
	touched   bool
	plan      *plan
	history   wire.History
	due       time.Time    // no handler runs before this
	expires   time.Time    // nor after this
	parking   *Outcome     // set while parking it is what remains to be done
	announced bool         // BeforePark has succeeded for that
	evicted   bool         // it is to wait elsewhere, since too many are held
	setback   int          // times that publishing its copy has failed
	sum       *fingerprint // once it has been taken

	overrun atomic.Pointer[overrun] // set during an attempt; the session may exchange it
}

// session is one channel. Its goroutine is behind every call on that channel,
// so calls never overlap, and a delivery is never acked on another one.
type session struct {
	acks
	lane   *lane
	dead   atomic.Bool
	intake phase // ends with the session or the lane's intake, and with it the waits of its deliveries

	subscription
	wanted       int       // the prefetch that it should have
	joinedOthers bool      // the queue had other consumers at the start
	alone        bool      // it had none at the latest look
	sharedSince  time.Time // since when every look has shown others
	shedAt       time.Time // when it last looked for a surplus to give back
	flooded      bool      // see overflows
	unchecked    int       // bytes received since it last looked for a flood

	mu       sync.Mutex
	finished []*delivery
	spare    []*delivery
	batch    int           // this many finished deliveries are acked at once
	wake     chan struct{} // the first one finished, or a batch is full
}

func newSession(l *lane, conn *broker.Conn, channel *amqp.Channel) *session {
	return &session{
		acks: acks{conn: conn, channel: channel, open: map[uint64]*delivery{}},
		lane: l, intake: newPhase(l.intake), wake: make(chan struct{}, 1),
	}
}

// finish queues the answer to a delivery. It does not block.
func (s *session) finish(d *delivery, r reply) {
	d.reply, d.Body = r, nil
	s.mu.Lock()
	s.finished = append(s.finished, d)
	wake := len(s.finished) == 1 || len(s.finished) == s.batch
	s.mu.Unlock()
	if wake {
		broker.Signal(s.wake)
	}
}

// run consumes until the channel fails or the lane has stopped and drained.
func (s *session) run() (err error) {
	closed := s.channel.NotifyClose(make(chan *amqp.Error, 1))
	defer func() { s.end(err) }()
	queue, err := s.inspect()
	if err != nil {
		return err
	}
	s.joinedOthers, s.alone = queue.Consumers > 0, queue.Consumers == 0
	s.wanted = s.target(s.lane.pool.load())
	if err := s.renew(); err != nil {
		return err
	}
	s.lane.subscribed()
	err = s.serve(closed)
	switch {
	case s.channel.IsClosed():
		if reason := <-closed; reason != nil {
			return reason
		}
		return cmp.Or(err, error(amqp.ErrClosed))
	case err == nil:
		s.drain(closed)
	default:
		s.flush()
	}
	return err
}

func (s *session) serve(closed chan *amqp.Error) (err error) {
	sample := time.NewTimer(firstSample)
	defer sample.Stop()
	timer := time.NewTimer(ackDelay)
	defer timer.Stop()
	for armed := true; err == nil; {
		due := false
		select {
		case d, ok := <-s.deliveries:
			if !ok {
				return errCancelled
			}
			s.receive(d)
		case <-s.wake:
		case <-timer.C:
			armed, due = false, true
		case <-sample.C:
			if err := s.ebb(); err != nil {
				return err
			}
			s.adapt()
			sample.Reset(samplePeriod)
			due = true
		case reason := <-closed:
			return cmp.Or(reason, amqp.ErrClosed)
		case <-s.lane.intake.Done():
			return nil
		}
		var pending bool
		number := s.number
		if pending, err = s.advance(due); pending && !armed {
			timer.Reset(ackDelay)
			armed = true
		}
		if s.number != number {
			sample.Reset(firstSample)
		}
	}
	return err
}

// receive takes a delivery, and those right behind it, to the pool.
func (s *session) receive(first amqp.Delivery) {
	s.latest = time.Now()
	var room [32]*delivery
	batch := s.admit(room[:0], &first)
	for more := len(first.Body) < largeBody; more && len(batch) < len(room); {
		select {
		case d, ok := <-s.deliveries:
			if more = ok && len(d.Body) < largeBody; ok {
				batch = s.admit(batch, &d)
			}
		default:
			more = false
		}
	}
	s.lane.pool.push(batch...)
}

// admit records a delivery, and adds it to those that are to go to the pool.
func (s *session) admit(batch []*delivery, raw *amqp.Delivery) []*delivery {
	d := &delivery{Delivery: *raw, session: s, arrived: s.latest}
	wire.Restore(&d.Delivery)
	if offset, ok := d.Headers["x-stream-offset"].(int64); ok {
		d.offset, s.lane.resume = offset, Offset(offset+1)
		s.lane.recognizeStream()
	}
	s.add(d)
	if d.ConsumerTag == s.tag {
		s.unacked++
	}
	s.lane.caughtUp = s.lane.caughtUp || !d.Redelivered
	s.lane.gauge.received(len(d.Body))
	if s.overflows(len(d.Body)) {
		s.finish(d, requeue)
		return batch
	}
	if d.Redelivered && !s.lane.accused && s.accuse(d) {
		return batch
	}
	return append(batch, d)
}

// advance sends the answers that are due and renews the subscription if it
// should be. It reports whether something is left to do shortly.
func (s *session) advance(due bool) (pending bool, err error) {
	s.mu.Lock()
	finished := len(s.finished)
	s.mu.Unlock()
	if !due && finished < s.batch {
		return finished > 0, nil
	}
	if s.outdated() {
		err = s.renew()
	}
	s.flush()
	return false, err
}

func (s *session) flush() {
	s.mu.Lock()
	finished := s.finished
	s.finished = s.spare[:0]
	s.mu.Unlock()
	p := s.lane.plan.Load()
	// At a stop or a flood, a quorum queue gets its messages back together and in
	// order. A single active consumer would only get them again.
	s.deferring = (s.flooded || s.lane.intake.Err() != nil) && (p.orderedByUs() || p.exclusive())
	for _, d := range finished {
		if p.stream() { // it refuses nacks, and keeps the messages anyway
			d.reply = ack
		}
		if d.ConsumerTag == s.tag && !s.defers(d) {
			s.unacked--
		}
	}
	s.answer(finished)
	clear(finished)
	s.spare = finished
}
