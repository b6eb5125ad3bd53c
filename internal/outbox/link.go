package outbox

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// sweepEvery is how long one slow queue can hold back the outcomes behind it.
	sweepEvery = 25 * time.Millisecond
	// depthPatience is how long the writer waits for room before it takes more.
	depthPatience = 10 * time.Millisecond
)

// bestDepth is how many messages with bodies of that size are best in flight.
// With more waiting inside it, the broker spends up to a quarter more CPU on
// each, so the rest wait here.
func bestDepth(size int) int { return min(max(256<<10/(size+1), 128), 320) }

// link is one channel in confirm mode, with the messages in flight on it.
type link struct {
	conn    *broker.Conn
	channel *amqp.Channel
	returns chan amqp.Return
	closing chan *amqp.Error

	mu     sync.Mutex
	flight []*Pending // oldest first

	busy   chan struct{} // flight gained a message
	shrunk chan struct{} // flight lost messages
	dead   chan struct{} // the channel closed and the settler is finished
	reason *amqp.Error   // set before dead closes; nil after a clean close
}

func (b *Box) openLink(conn *broker.Conn) (*link, error) {
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	// There is room for a return of every message: the library drops one that
	// does not fit, and its message would then pass for delivered.
	window := b.capacity / b.minWeight
	l := &link{
		conn: conn, channel: channel,
		returns: channel.NotifyReturn(make(chan amqp.Return, window)),
		closing: channel.NotifyClose(make(chan *amqp.Error, 1)),
		busy:    make(chan struct{}, 1), shrunk: make(chan struct{}, 1), dead: make(chan struct{}),
	}
	if err := channel.Confirm(false); err != nil {
		return nil, err
	}
	go l.settle()
	return l, nil
}

// write sends the messages in one go and returns how many it took. It takes
// fewer than all only when the channel has failed.
func (l *link) write(messages []*Pending) (taken int) {
	l.conn.Batch(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, p := range messages {
			if !p.claim() {
				p.drop()
				taken++
				continue
			}
			e := &p.envelope
			confirm, err := l.channel.PublishWithDeferredConfirm(e.Exchange, e.Key, true, false, e.Publishing)
			if err != nil {
				return
			}
			p.confirm, p.returned = confirm, false
			l.flight = append(l.flight, p)
			taken++
		}
	})
	return taken
}

// quiet waits until nothing is in flight or timeout closes, and reports whether
// the link is still alive.
func (l *link) quiet(timeout <-chan struct{}) bool {
	for l.oldest() != nil {
		select {
		case <-l.shrunk:
		case <-timeout:
			return true
		case <-l.dead:
			return false
		}
	}
	return !closed(l.dead)
}

// room waits until fewer than depth messages are in flight, and returns how
// many more fit. Where confirms are slow to come, as from a distant broker, a
// slow disk or a stuck queue, it gives up waiting and allows depth more.
func (l *link) room(depth int) int {
	var patience <-chan time.Time
	for {
		l.mu.Lock()
		free := depth - len(l.flight)
		l.mu.Unlock()
		if free > 0 {
			return free
		}
		if patience == nil {
			patience = time.After(depthPatience)
		}
		select {
		case <-l.shrunk:
		case <-patience:
			return depth
		}
	}
}

// oldest returns what closes when the oldest message in flight is confirmed.
func (l *link) oldest() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.flight) == 0 {
		return nil
	}
	return l.flight[0].confirm.Done()
}

// settle is the settler goroutine. What it leaves in flight is in doubt.
func (l *link) settle() {
	defer close(l.dead)
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	var finished []*Pending
	for alive := true; alive; {
		oldest, busy, tick := l.oldest(), l.busy, sweep.C
		if oldest == nil {
			broker.Signal(l.shrunk)
			tick = nil
		} else {
			busy = nil
		}
		all := true
		select {
		case <-busy:
			continue
		case <-oldest:
			all = false
			if l.channel.IsClosed() {
				l.reason, alive, all = <-l.closing, false, true
			}
		case <-tick:
		case l.reason = <-l.closing:
			alive = false
		}
		finished = l.collect(finished[:0], all)
		for _, p := range finished {
			p.settle(verdict(p))
		}
		clear(finished)
		broker.Signal(l.shrunk)
	}
}

// attend does the settler's work for a message whose sender wrote it, until it
// is confirmed or ctx ends. Whatever is left, the settler is woken for.
func (l *link) attend(ctx context.Context, p *Pending) {
	select {
	case <-l.oldest():
		var room [1]*Pending
		for _, finished := range l.collect(room[:0], false) {
			finished.settle(verdict(finished))
		}
		broker.Signal(l.shrunk)
	case <-p.done:
	case <-l.dead:
	case <-ctx.Done():
	}
	if !closed(p.done) {
		broker.Signal(l.busy)
	}
}

// collect takes the confirmed messages out of flight: the leading ones, or all.
func (l *link) collect(finished []*Pending, all bool) []*Pending {
	l.mu.Lock()
	defer l.mu.Unlock()
	if all {
		waiting := l.flight[:0]
		for _, p := range l.flight {
			if l.answered(p) {
				finished = append(finished, p)
			} else {
				waiting = append(waiting, p)
			}
		}
		clear(l.flight[len(waiting):])
		l.flight = waiting
	} else {
		for len(l.flight) > 0 && l.answered(l.flight[0]) {
			finished = append(finished, l.flight[0])
			l.flight[0] = nil
			l.flight = l.flight[1:]
		}
	}
	// A return precedes its confirm on the wire, so by now the returns of all
	// the finished messages are in the buffer.
	for len(l.returns) > 0 {
		blame(<-l.returns, finished, l.flight)
	}
	return finished
}

// answered tells the broker's answer from the library's, which reports every
// message in flight as nacked when the channel closes.
func (l *link) answered(p *Pending) bool {
	return closed(p.confirm.Done()) && (p.confirm.Acked() || !l.channel.IsClosed())
}

// blame marks the message that a return is about. A return carries no tag and
// ids may repeat, so it is matched by content. Messages that are alike in all
// of it can stand in for each other.
func blame(r amqp.Return, groups ...[]*Pending) {
	var alike []*Pending
	for _, group := range groups {
		for _, p := range group {
			e := &p.envelope
			if p.returned || e.MessageId != r.MessageId || e.Key != r.RoutingKey || e.Exchange != r.Exchange ||
				e.CorrelationId != r.CorrelationId || !bytes.Equal(e.Body, r.Body) {
				continue
			}
			if fmt.Sprintf("%#v", map[string]any(e.Headers)) == fmt.Sprintf("%#v", map[string]any(r.Headers)) {
				p.returned = true
				return
			}
			alike = append(alike, p)
		}
	}
	// The headers came back changed (the broker removes BCC, for one). To
	// report a stored message as failed is safe, and the reverse is not.
	for _, p := range alike {
		p.returned = true
	}
}

func verdict(p *Pending) error {
	switch {
	case !p.confirm.Acked():
		return fmt.Errorf("%w (%s): a queue is full or unavailable; other queues may have kept a copy", ErrRejected, p.destination())
	case p.returned:
		return fmt.Errorf("%w (%s): no queue is bound to receive it", ErrUnroutable, p.destination())
	}
	return nil
}
