package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// startPatience is how long a missing queue is waited for at the start: a
// migration deletes it for a moment.
const startPatience = 1500 * time.Millisecond

var errStarting = errors.New("not subscribed yet")

// lane consumes one queue, through one session after another.
type lane struct {
	name    string
	handler Handler
	log     *slog.Logger
	options options // guarded by Consumer.mu
	plan    atomic.Pointer[plan]

	// Set by start.
	engine   *engine
	intake   context.Context // ends when the lane is to stop
	stop     context.CancelFunc
	pool     *pool
	ledger   ledger
	detour   detour
	relay    relay
	overruns overruns
	started  chan error // the result of the first subscription
	done     chan struct{}

	trouble     atomic.Pointer[error] // nil while subscribed
	prefetch    atomic.Int64
	redelivered atomic.Int64 // redelivered messages in workers' hands
	uncounted   atomic.Bool  // see counts

	// Owned by the lane's goroutine, and kept from one session to the next.
	gauge   gauge
	resume  Position
	once    sync.Once
	accused bool // it has seen its first suspect, or is past its first session
	probed  bool // see recognizeStream
	// caughtUp is set once a message that is handed back can no longer lose its
	// place to those that an earlier consumer returned, or the order is lost anyway.
	caughtUp bool
}

func (l *lane) start(e *engine, middleware []Middleware) {
	for _, wrap := range slices.Backward(middleware) {
		l.handler = wrap(l.handler)
	}
	p := l.plan.Load()
	l.engine, l.resume = e, p.from
	l.intake, l.stop = context.WithCancel(e.intake)
	l.pool = newPool(l.process, p.concurrency, e.config.Limit)
	l.ledger.lane, l.ledger.runs, l.detour.lane = l, map[string]*run{}, l
	l.relay.lane = l
	l.started, l.done = make(chan error, 1), make(chan struct{})
	l.trouble.Store(&errStarting)
	e.lanes.Go(l.run)
	e.lanes.Go(l.keepHouse)
}

func (l *lane) run() {
	defer close(l.done)
	defer l.stop()
	// No handler starts after the stop, even while the session is stuck in a call.
	context.AfterFunc(l.intake, l.pool.close)
	l.relay.check() // before the first failure needs a retry queue
	l.engine.lanes.Go(l.relay.run)
	began := time.Now()
	for backoff := (broker.Backoff{}); ; {
		opened := time.Now()
		err := l.consume()
		if l.intake.Err() != nil {
			break
		}
		if errors.Is(err, errEbbed) || errors.Is(err, errCountsRefused) {
			continue
		}
		if before := l.trouble.Swap(&err); before != &errStarting && (before == nil || (*before).Error() != err.Error()) {
			l.log.Warn("not consuming; trying again", "error", err)
		}
		if time.Since(began) > startPatience || broker.HasCode(err, amqp.AccessRefused) {
			l.report(l.health())
		}
		if time.Since(opened) > 5*time.Second {
			backoff = broker.Backoff{}
		}
		if !backoff.Wait(l.intake) {
			break
		}
	}
	l.pool.close()
	l.pool.wait(l.engine.waiting)
	l.ledger.close()
	l.detour.tidy(l.intake)
}

// keepHouse does the chores that may wait for the broker, and so runs beside the session.
func (l *lane) keepHouse() {
	for broker.Sleep(l.intake, time.Second/2) {
		l.ledger.tidy(false)
		l.detour.tidy(l.intake)
		l.overruns.tidy()
		l.rescueStuck()
	}
}

// consume runs one session, and returns why it ended.
func (l *lane) consume() error {
	conn, err := l.engine.connection(l.intake)
	if err != nil {
		return err
	}
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	if err := declareTransient(channel, l.plan.Load()); err != nil {
		return err
	}
	return newSession(l, conn, channel).run()
}

// recognizeStream is for a delivery with an offset, since an external queue may
// be a stream without the file saying so. The header could also be left over from
// elsewhere, but only a stream takes a subscription that names an offset.
func (l *lane) recognizeStream() {
	p := l.plan.Load()
	if l.probed || p.stream() || !p.queue.External {
		return
	}
	err := l.engine.call(l.intake, func(channel *amqp.Channel) error {
		if err := channel.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := channel.Consume(l.name, "", false, false, false, false, amqp.Table{"x-stream-offset": Next().offset})
		return err
	})
	l.probed = broker.HasCode(err, amqp.PreconditionFailed)
	p.provenStream.Store(err == nil)
}

func (l *lane) subscribed() {
	if before := l.trouble.Swap(nil); before != nil && before != &errStarting {
		l.log.Info("consuming again")
	}
	l.pool.touch()
	l.report(nil)
}

func (l *lane) report(err error) { l.once.Do(func() { l.started <- err }) }

// ready waits for the first subscription. It is called once.
func (l *lane) ready(ctx context.Context) error {
	select {
	case err := <-l.started:
		return err
	case <-l.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *lane) health() error {
	trouble := l.trouble.Load()
	switch {
	case trouble == nil:
		return l.relay.health()
	case broker.HasCode(*trouble, amqp.NotFound):
		return fmt.Errorf("queue %q does not exist or is unavailable; if it is new, run `amqproute apply`: %w", l.name, *trouble)
	}
	return fmt.Errorf("queue %q is not being consumed: %w", l.name, errors.Join(*trouble, l.engine.dialer.Failure()))
}

// finished reports whether the lane has reached its limit, or was idle for that long.
func (l *lane) finished(idle time.Duration) bool {
	load := l.pool.load()
	if load.running+load.owed > 0 {
		return false
	}
	return load.budget == 0 || idle > 0 && load.waiting == 0 && l.trouble.Load() == nil && time.Since(load.active) >= idle
}
