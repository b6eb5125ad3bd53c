package outbox

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

const (
	batchBytes    = 64 << 10 // written with one system call
	standInBytes  = 8 << 10
	probePatience = 3 * time.Second
	maxStrikes    = 3
	maxProven     = 1 << 16
)

// writer owns the connection and the order in which messages go out.
//
// The broker refuses a message by closing the channel, which leaves all the
// others in flight in doubt. So a message of a kind that has not passed yet
// (the first to its exchange, the largest so far) travels alone.
type writer struct {
	box     *Box
	link    *link
	backlog []*Pending // taken from the queue, or waiting to be resent
	spare   []*Pending
	proven  map[string]bool // exchanges that have taken a message
	largest int             // the largest body that has passed
	onward  onwardChecks
}

func newWriter(box *Box) *writer {
	return &writer{box: box, proven: map[string]bool{}, largest: batchBytes}
}

// run returns when ctx ends, with every message settled.
func (w *writer) run(ctx context.Context, first *link) {
	for conn := first.conn; ; first = nil {
		w.serve(ctx, conn, first)
		if ctx.Err() != nil {
			break
		}
		w.box.dialer.Logger().Warn("lost the publishing connection; reconnecting", "error", conn.Err(), "unconfirmed", len(w.backlog))
		var err error
		if conn, err = w.box.dialer.Redial(ctx); err != nil {
			break
		}
		w.box.conn.Store(conn)
	}
	for _, p := range append(w.backlog, w.box.take(nil)...) {
		p.drop()
	}
}

// serve uses one channel after another, starting with l unless that is nil,
// until the connection or ctx ends.
func (w *writer) serve(ctx context.Context, conn *broker.Conn, l *link) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, conn.Close)
	var err error
	if l == nil {
		l, err = w.box.openLink(conn)
	}
	for ; err == nil; l, err = w.box.openLink(conn) {
		w.pump(l)
		<-l.dead
		w.recover(l)
	}
	cancel()
	<-conn.Done()
}

// pump writes until the link fails.
func (w *writer) pump(l *link) {
	w.link = l
	for {
		for len(w.backlog) == 0 {
			clear(w.spare)
			if w.spare = w.box.take(w.spare[:0]); len(w.spare) > 0 {
				w.backlog = w.spare
				break
			}
			w.box.rest(w)
			select {
			case <-w.box.wake:
			case <-l.dead:
			}
			w.box.rest(nil)
			if closed(l.dead) {
				return
			}
			if l.oldest() != nil {
				// The senders of a run of confirms wake together. Let them all add
				// their next messages, to share one write and the broker's next fsync.
				runtime.Gosched()
			}
		}
		if !w.step(l) {
			return
		}
	}
}

// standIn writes a message on its sender's goroutine, and reports whether it
// did. With nothing in flight the socket is empty, so a small one cannot block.
func (w *writer) standIn(p *Pending) bool {
	l := w.link
	if p.frame+len(p.envelope.Body) > standInBytes || !w.routine(p, l.conn.Config.FrameSize) || l.oldest() != nil ||
		l.conn.Blocked() != "" || l.write([]*Pending{p}) == 0 {
		return false
	}
	p.own = l
	return true
}

// step deals with the head of the backlog, and reports whether the link is alive.
func (w *writer) step(l *link) bool {
	// Under an alarm, messages stay here, where their senders can withdraw them.
	for l.conn.Blocked() != "" {
		select {
		case <-time.After(sweepEvery):
		case <-l.dead:
			return false
		}
	}
	if w.backlog[0].envelope.Onward != nil {
		return w.checkOnward(l)
	}
	limit := l.conn.Config.FrameSize
	n, size, most := 0, 0, min(len(w.backlog), l.room(bestDepth(len(w.backlog[0].envelope.Body))))
	for n < most && size < batchBytes && w.routine(w.backlog[n], limit) {
		size += w.backlog[n].frame + len(w.backlog[n].envelope.Body)
		n++
	}
	switch head := w.backlog[0]; {
	case n > 0:
		return w.write(l, n)
	case head.state.Load()&withdrawn != 0:
		head.drop()
	case limit > 0 && head.frame > limit:
		head.settle(wire.CheckFrame(head.frame, limit))
	default:
		return w.probe(l, head)
	}
	w.backlog = w.backlog[1:]
	return true
}

// routine reports whether a message can travel with others.
func (w *writer) routine(p *Pending, frameLimit int) bool {
	return !p.suspect && p.envelope.Onward == nil && w.proven[p.envelope.Exchange] && len(p.envelope.Body) <= w.largest &&
		(frameLimit <= 0 || p.frame <= frameLimit)
}

func (w *writer) write(l *link, n int) bool {
	taken := l.write(w.backlog[:n])
	broker.Signal(l.busy)
	w.backlog = w.backlog[taken:]
	if taken < n && !l.channel.IsClosed() {
		l.conn.Abort()
	}
	return taken == n
}

// probe sends the head of the backlog with nothing else in flight. For a
// message that is only untried, a slow queue is not worth a long wait.
func (w *writer) probe(l *link, p *Pending) bool {
	exchange, size := p.envelope.Exchange, len(p.envelope.Body)
	var timeout <-chan struct{}
	if !p.suspect {
		patience, cancel := context.WithTimeout(context.Background(), probePatience)
		defer cancel()
		timeout = patience.Done()
	}
	if !l.quiet(timeout) || !w.write(l, 1) || !l.quiet(timeout) {
		return false
	}
	if len(w.proven) >= maxProven {
		clear(w.proven)
	}
	w.proven[exchange], w.largest = true, max(w.largest, size)
	return true
}

// recover puts what a dead link left in doubt back at the head of the backlog.
// If the broker closed it over a message, that message is among them: alone,
// it fails; with others, each goes alone until it shows.
func (w *writer) recover(l *link) {
	l.mu.Lock()
	doubtful, reason := l.flight, l.reason
	l.flight = nil
	l.mu.Unlock()
	if reason != nil && reason.Server && reason.Code != amqp.ConnectionForced {
		for _, p := range doubtful {
			p.suspect = true
		}
		if len(doubtful) == 1 && w.convict(doubtful[0], reason) {
			doubtful = nil
		}
	}
	w.backlog, w.spare = append(doubtful, w.backlog...), nil
}

// convict fails the only message that was in flight, and reports whether it
// did. A closed connection may have had another cause, so that takes repeats.
func (w *writer) convict(p *Pending, reason *amqp.Error) bool {
	if p.strikes++; !reason.Recover && p.strikes < maxStrikes {
		return false
	}
	delete(w.proven, p.envelope.Exchange)
	for _, other := range w.backlog {
		other.suspect = false
	}
	p.settle(refusal(p.destination(), reason))
	return true
}

func refusal(destination string, reason *amqp.Error) error {
	switch {
	case reason.Code == amqp.NotFound:
		return fmt.Errorf("%w (%s): the exchange does not exist; run `amqproute apply`", ErrUnroutable, destination)
	case strings.Contains(reason.Reason, "message size"):
		return fmt.Errorf("%w (%s): %s", wire.ErrTooLarge, destination, reason.Reason)
	case !reason.Recover:
		return fmt.Errorf("%w (%s): the broker closes the connection whenever it is sent: %s", ErrUnknown, destination, reason.Reason)
	}
	return fmt.Errorf("%w (%s): %s", ErrRejected, destination, reason.Reason)
}
