package consumer

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
)

// Where the broker refuses the ledger's marks, for lack of permission or of room,
// crashes are counted in the messages instead. The oldest message that a dead
// process leaves behind is one that it was running. The next process gives that
// one a strike and sends it to the back of the queue, which lets those behind it
// through. A message with strikes runs alone, so further ones are its own doing.
const (
	maxStrikes = 5
	// strikeAfter is how many returns a quorum queue must have counted, since
	// deploys return messages too and a strike costs a message its place.
	strikeAfter = 5
	// strikeAfterOrdered is the same where that place is promised.
	strikeAfterOrdered = 20
)

func (d *delivery) strikes() int64 {
	n, _ := wire.Int(d.Headers[wire.HeaderStrikes])
	return n
}

// accuse gives a strike to a redelivered message if it is the first suspect of
// this process, and reports whether it did. It waits until the broker knows, as
// the next message may be the one that kills.
func (s *session) accuse(d *delivery) bool {
	l, p := s.lane, s.lane.plan.Load()
	n, counted := p.returns(d)
	enough := int64(strikeAfter)
	if p.ordered() {
		enough = min(strikeAfterOrdered, p.spareReturns())
	}
	// With no count, every restart would look like a crash, and would cost the order.
	if p.harmless || d.strikes() == 0 && (counted && n < enough || !counted && p.ordered()) {
		return false
	}
	l.accused = true
	if _, _, canPark := p.parking(); !canPark || !p.queue.HasInlet() || l.ledger.permitted() {
		return false
	}
	l.open(d)
	l.engine.lanes.Go(func() { l.strike(d) })
	for began := time.Now(); !s.isFinished(d) && time.Since(began) < orderPatience && broker.Sleep(l.intake, ackDelay); {
		continue
	}
	s.flush()
	return true
}

func (s *session) isFinished(d *delivery) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.finished, d)
}

func (l *lane) strike(d *delivery) {
	n := d.strikes() + 1
	if n >= maxStrikes {
		l.refuse(d, wire.ReasonCrashed, errCrashes)
		return
	}
	l.logAbout(d).Warn("sending a message to the back of the queue: a process may have died while handling it")
	if d.Headers == nil {
		d.Headers = amqp.Table{}
	}
	d.Headers[wire.HeaderStrikes] = n
	l.renew(d)
}

// enterStruck waits until a message with strikes is alone, and those before it are acked.
func (g *ledger) enterStruck(d *delivery) (pass, error) {
	floor := g.lane.engine.floor
	alone, err := floor.clear(d.session.intake)
	if err != nil {
		return pass{}, err
	}
	broker.Sleep(d.session.intake, samplePeriod)
	floor.busy.Add(1)
	return pass{ledger: g, alone: alone}, nil
}
