package beat

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
)

const (
	// longestSleep bounds a wait, because timers do not follow a clock that is set.
	longestSleep = time.Second
	// A standby looks for a dead leader every standbyPoll, and reads the
	// checkpoint for one that has let go of a schedule every reviewEvery.
	standbyPoll, reviewEvery = 200 * time.Millisecond, 2 * time.Second
	// busyPause is about how long to wait for another scheduler's turn with the checkpoint.
	busyPause = 20 * time.Millisecond
	// busyPatience outlasts the heartbeats of one that died with the checkpoint in hand.
	busyPatience = time.Minute
)

// term is a scheduler's time on one connection. All of it belongs to one
// goroutine, except that each firing is sent from its own: a queue that is slow
// to confirm holds up no other schedule.
type term struct {
	*Scheduler
	ledger   *ledger
	presence *presence
	results  chan result
	inFlight int

	// As of the last claim.
	list      *listing        // nil before the first
	leaders   map[string]bool // of the schedules for which it stands by
	waiting   bool            // it has schedules that it does not lead
	claimedAt time.Time
	busySince time.Time // zero unless the next claim is being kept waiting
	role      string    // as last logged
}

type result struct {
	firing Firing
	err    error
}

// stand takes part on one connection.
func (s *Scheduler) stand(ctx context.Context, conn *broker.Conn) (err error) {
	t := &term{Scheduler: s, results: make(chan result)}
	keep := conn.AbortOn(ctx)
	if t.ledger, err = openLedger(conn, s.config.name(), s.log); err == nil {
		if t.presence, err = announce(conn, s.config.name(), s.id); err != nil {
			s.id = newID() // in case that queue is beyond repair
		}
	}
	if keep(); err != nil {
		return err
	}
	err = lock.Guard(ctx, conn, stopGrace, func(life context.Context) error { return t.run(life, ctx.Done()) })
	s.leading.Store(false)
	for t.inFlight > 0 {
		t.record(<-t.results)
	}
	s.failing.Store(nil)
	return err
}

func (t *term) run(ctx context.Context, stop <-chan struct{}) error {
	for stopping := false; !stopping || t.dirty || t.inFlight > 0; {
		wake := time.Now().Add(longestSleep)
		switch err := t.sync(ctx); {
		case errors.Is(err, errBusy):
			wake = time.Now().Add(busyPause/2 + rand.N(busyPause))
		case err != nil:
			return err
		case !stopping:
			if wake, err = t.fire(ctx, wake); err != nil {
				return err
			}
		case t.inFlight == 0:
			return nil
		}
		t.report()
		pause := time.Until(wake)
		if len(t.leaders) > 0 {
			pause = min(pause, standbyPoll)
		}
		select {
		case r := <-t.results:
			t.collect(r)
		case <-time.After(pause):
		case <-t.follower.changed:
		case <-stop:
			stopping, stop = true, nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// sync makes a claim if there is reason to. Nothing is fired until it has
// succeeded, so that a crash repeats at most one firing of each schedule.
func (t *term) sync(ctx context.Context) error {
	list := t.follower.listing()
	due := t.dirty || list != t.list || !t.busySince.IsZero() || t.waiting && time.Since(t.claimedAt) > reviewEvery
	for id := range t.leaders {
		if due {
			break
		}
		alive, err := t.presence.alive(id)
		if err != nil {
			return err
		}
		due = !alive
	}
	if !due {
		return nil
	}
	switch err := t.ledger.update(ctx, func(c *checkpoint) error { return t.claim(c, list) }); {
	case err == nil:
		t.dirty, t.claimedAt, t.busySince = false, time.Now(), time.Time{}
		t.vigil.Ready()
		return nil
	case !errors.Is(err, errBusy):
		return fmt.Errorf("update the checkpoint: %w", err)
	case t.busySince.IsZero():
		t.busySince = time.Now()
	case time.Since(t.busySince) > busyPatience:
		return fmt.Errorf("something else is consuming queue %q: stop it", t.ledger.queue)
	}
	return errBusy
}

// fire starts to send what is due, and returns when more will be.
func (t *term) fire(ctx context.Context, limit time.Time) (wake time.Time, err error) {
	firings, wake := t.due(time.Now(), limit)
	if len(firings) == 0 {
		return wake, nil
	}
	// A process that was frozen has not yet noticed that others took over.
	alive, err := t.presence.alive(t.id)
	if err == nil && !alive {
		err = errors.New("the queue that shows this scheduler to be alive is gone")
	}
	for _, f := range firings {
		if err != nil {
			t.slots[f.Entry.Name].sending = false
			continue
		}
		t.inFlight++
		go func() { t.results <- result{f, t.send(ctx, f)} }()
	}
	return wake, err
}

// collect records r and whatever else has arrived, for one checkpoint to cover.
func (t *term) collect(r result) {
	for {
		t.record(r)
		select {
		case r = <-t.results:
		default:
			return
		}
	}
}

func (t *term) record(r result) {
	t.inFlight--
	f := r.firing
	t.settle(f, r.err, time.Now())
	log := t.log.With("schedule", f.Entry.Name, "task", f.Entry.Task, "at", f.At, "id", f.TaskID())
	switch {
	case r.err != nil:
		log.Error("cannot fire; it stays due", "error", r.err)
	case f.Missed.IsZero():
		log.Info("fired")
	default:
		log.Warn("fired once for several missed runs", "missed_since", f.Missed)
	}
	if t.config.Fired != nil {
		t.config.Fired(f, r.err)
	}
}

// report updates what Leading and Health say, and logs a change of role.
func (t *term) report() {
	if t.list == nil {
		return
	}
	var failures []error
	for name, s := range t.slots {
		if s.failure != nil && !s.stopped {
			failures = append(failures, fmt.Errorf("schedule %q: %w", name, s.failure))
		}
	}
	t.failing.Store(new(errors.Join(failures...)))
	leading, role := len(t.slots) > 0 || len(t.leaders) == 0, "leading"
	if !leading {
		role = "standing by: another process leads"
	}
	if t.leading.Store(leading); role != t.role {
		t.role = role
		t.log.Info(role, "election", t.config.name())
	}
}
