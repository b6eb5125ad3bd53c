package consumer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// maxMarks is how many marked runs of a message may die before it is parked.
	maxMarks = 3
	// manyReturns make a suspect even without the queue's mark, which another consumer may have removed.
	manyReturns = 10
	// crashPause is the wait of such a message where there is nowhere to park it.
	crashPause = 10 * time.Minute
)

var errCrashes = errors.New("the process died each time it handled this message")

// ledger finds the message that kills its process.
//
// A crash returns every prefetched message alike, so the broker's count cannot
// tell which one was to blame. Instead, before a handler starts on a suspect,
// the ledger leaves a mark on the broker, and removes it afterwards. A mark
// that is still there at the next delivery is a run that never ended. Such a
// message runs alone, so that further marks are its own doing. A mark is an
// exchange: that needs no other object, and leaves the queue's order as it is.
//
// Marks cost round trips, and deploys return messages too. So one mark for the
// whole queue covers all the redelivered messages at first, and they are suspects
// only to a process that finds it there.
type ledger struct {
	lane     *lane
	disabled atomic.Bool // the broker refuses its marks
	probed   sync.Once   // see permitted

	mu       sync.Mutex
	runs     map[string]*run // of suspects, by the prefix of their marks
	watching bool            // this process answers for the queue's mark
	wary     bool            // someone else had left it
	lastSeen time.Time       // of a redelivered message
}

// run is a suspect's turn in this process.
type run struct {
	marks int // how many to remove when it ends
	over  chan struct{}
}

// pass lets one handler run. Call leave when it has returned.
type pass struct {
	ledger *ledger
	mark   string // the prefix of its marks, if it has any
	alone  func() // ends its time alone, if it has that
}

func (p pass) leave() {
	if p.mark != "" {
		p.ledger.erase(p.mark)
		p.ledger.end(p.mark)
	}
	floor := p.ledger.lane.engine.floor
	floor.busy.Add(-1)
	if p.alone != nil {
		p.alone()
	} else {
		floor.room.Release(1)
	}
}

// enter waits until the delivery's handler may run. With errCrashes it must
// not, but the pass is valid; after any other error its session is ending.
func (g *ledger) enter(d *delivery) (pass, error) {
	floor := g.lane.engine.floor
	switch {
	case d.plan.harmless:
	case d.strikes() > 0 && !d.plan.stream() && !g.permitted():
		return g.enterStruck(d)
	case d.Redelivered && !g.disabled.Load() && g.suspects(d):
		return g.enterSuspect(d)
	}
	if err := floor.room.Acquire(d.session.intake, 1); err != nil {
		return pass{}, err
	}
	floor.busy.Add(1)
	return pass{ledger: g}, nil
}

func (g *ledger) enterSuspect(d *delivery) (p pass, err error) {
	l, ctx := g.lane, d.session.intake
	floor := l.engine.floor
	p = pass{ledger: g, mark: g.prefix(d)}
	if err = g.begin(ctx, p.mark); err != nil {
		return p, err
	}
	if err = floor.room.Acquire(ctx, 1); err != nil {
		g.end(p.mark)
		return p, err
	}
	marks := g.mark(p.mark)
	if marks > 1 && marks <= maxMarks {
		// It must not carry a mark while it only waits for its turn.
		g.withdraw(p.mark)
		floor.room.Release(1)
		if p.alone, err = floor.clear(ctx); err != nil {
			g.end(p.mark)
			return p, err
		}
		l.logAbout(d).Warn("running a message alone: a process died while handling it")
		marks = g.mark(p.mark)
	}
	floor.busy.Add(1)
	if marks > maxMarks {
		return p, errCrashes
	}
	return p, nil
}

// prefix is the name of a message's marks, less their number.
func (g *ledger) prefix(d *delivery) string {
	sum := d.fingerprint()
	name := scratchName(g.lane.name, fmt.Sprintf(".crash.%x.0", sum[:8]))
	return name[:len(name)-1]
}

// begin waits until no other run has this prefix. Messages that are alike share
// their marks, and each would take those of the others for crashes.
func (g *ledger) begin(ctx context.Context, prefix string) error {
	for {
		g.mu.Lock()
		other := g.runs[prefix]
		if other == nil {
			g.runs[prefix] = &run{over: make(chan struct{})}
			g.mu.Unlock()
			return nil
		}
		g.mu.Unlock()
		select {
		case <-other.over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *ledger) end(prefix string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.runs[prefix].over)
	delete(g.runs, prefix)
}

func (g *ledger) suspects(d *delivery) bool {
	n, counted := d.plan.returns(d)
	return g.watch() && (!counted || n >= 2) || n >= manyReturns
}

// permitted reports whether the broker takes marks. The queue's own does not
// prove that, since it may fill the last place under a limit on exchanges.
func (g *ledger) permitted() bool {
	if !g.disabled.Load() {
		g.watch()
		g.probed.Do(func() {
			trial := scratchName(g.lane.name, fmt.Sprintf(".crash.%016x.1", 0))
			if _, err := g.place(trial); err == nil {
				g.remove(trial)
			}
		})
	}
	return !g.disabled.Load()
}

// watch sees to the queue's mark, and reports whether someone else had left it.
func (g *ledger) watch() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastSeen = time.Now()
	if !g.watching {
		found, err := g.place(g.queueMark())
		g.watching, g.wary = err == nil, found
	}
	return g.wary
}

func (g *ledger) queueMark() string { return scratchName(g.lane.name, ".crash.all.1") }

// mark adds a mark, and returns its number. Past maxMarks it adds none, and
// on failure it returns 0.
func (g *ledger) mark(prefix string) int {
	n := 1
	for ; n <= maxMarks; n++ {
		found, err := g.place(fmt.Sprint(prefix, n))
		if err != nil {
			return 0
		}
		if !found {
			break
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.runs[prefix].marks = min(n, maxMarks)
	return n
}

// place declares an exchange, and reports whether it was there already. The
// broker refuses to redeclare one with another alternate exchange, so a random
// one makes this a test-and-set. Its limit on exchanges gives the same reply code.
func (g *ledger) place(name string) (found bool, err error) {
	l := g.lane
	err = l.engine.call(l.intake, func(channel *amqp.Channel) error {
		token := amqp.Table{"alternate-exchange": scratchName(l.name, ".crash."+rand.Text()[:12])}
		return channel.ExchangeDeclare(name, amqp.ExchangeFanout, false, false, true, false, token)
	})
	refused := broker.HasCode(err, amqp.PreconditionFailed)
	if refused && strings.Contains(err.Error(), "inequivalent arg") {
		return true, nil
	}
	if (refused || broker.HasCode(err, amqp.AccessRefused)) && !g.disabled.Swap(true) {
		l.log.Warn("crashes are counted less exactly, and on an ordered classic queue not at all: "+
			"the user may not declare exchanges named after the queue, or the broker has no room for more", "error", err)
	}
	return false, err
}

// take returns the names of a run's marks, newest first, and forgets them.
func (g *ledger) take(prefix string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var names []string
	for r := g.runs[prefix]; r != nil && r.marks > 0; r.marks-- {
		names = append(names, fmt.Sprint(prefix, r.marks))
	}
	return names
}

// withdraw removes only the newest mark.
func (g *ledger) withdraw(prefix string) {
	if names := g.take(prefix); len(names) > 0 {
		g.remove(names[0])
	}
}

// erase removes all the marks of a message.
func (g *ledger) erase(prefix string) { g.remove(g.take(prefix)...) }

// remove waits out a short outage: a mark that stays would count as a crash.
func (g *ledger) remove(names ...string) {
	ctx, cancel := context.WithTimeout(g.lane.intake, aloneFor)
	defer cancel()
	for len(names) > 0 && g.lane.engine.deleteExchanges(ctx, names...) != nil && broker.Sleep(ctx, samplePeriod) {
		continue
	}
}

// tidy removes the queue's mark once the redelivered messages are through.
func (g *ledger) tidy(force bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watching && (force || time.Since(g.lastSeen) > time.Second && g.lane.redelivered.Load() == 0) {
		g.watching = g.lane.engine.deleteExchanges(g.lane.intake, g.queueMark()) != nil
	}
}

// close removes the marks of handlers that a shutdown leaves behind.
func (g *ledger) close() {
	g.mu.Lock()
	prefixes := slices.Collect(maps.Keys(g.runs))
	g.mu.Unlock()
	for _, prefix := range prefixes {
		g.erase(prefix)
	}
	g.tidy(true)
}
