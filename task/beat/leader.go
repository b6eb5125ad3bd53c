package beat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

// longestSleep bounds a wait, because timers do not follow a clock that is set.
const longestSleep = time.Second

// term is one spell as the leader. All of it belongs to one goroutine, except
// that each firing is sent from its own: a queue that is slow to confirm holds
// up no other schedule.
type term struct {
	*Scheduler
	agenda
	ledger   *ledger
	sequence int64
	list     *listing
	results  chan result
	inFlight int
	begun    bool // the firings owed for an outage have been started
}

type result struct {
	firing Firing
	err    error
}

func (s *Scheduler) lead(ctx context.Context, _ *broker.Conn, stop <-chan struct{}) error {
	stored, err := s.seat.ledger.read(ctx)
	if err != nil {
		return err
	}
	t := &term{Scheduler: s, ledger: s.seat.ledger, sequence: stored.Sequence, results: make(chan result)}
	t.marks = recall(stored.Marks, s.remembered)
	if !s.seat.roll.Joined() {
		t.downUntil = s.started
	}
	ctx, cancel := context.WithCancel(ctx)
	err = t.run(ctx, stop)
	cancel()
	for t.inFlight > 0 {
		t.record(<-t.results)
	}
	s.remembered = t.marks
	s.failing.Store(nil)
	return err
}

// recall adds to the stored marks what this process sent in its last term and
// could not write down.
func recall(stored, remembered map[string]mark) map[string]mark {
	if stored == nil {
		return remembered
	}
	for name, m := range stored {
		if mine := remembered[name]; mine.When == m.When && mine.Through.After(m.Through) {
			m.Through = mine.Through
			stored[name] = m
		}
	}
	return stored
}

func (t *term) run(ctx context.Context, stop <-chan struct{}) error {
	for stopping := false; ; {
		if list := t.follower.listing(); list != t.list {
			t.list = list
			t.adopt(list, time.Now())
		}
		if err := t.save(ctx); err != nil {
			return fmt.Errorf("write the checkpoint: %w", err)
		}
		t.reportFailures()
		wake := time.Now().Add(longestSleep)
		if !stopping {
			var err error
			if wake, err = t.fire(ctx, wake); err != nil {
				return err
			}
		} else if t.inFlight == 0 {
			return nil
		}
		select {
		case r := <-t.results:
			t.collect(r)
		case <-time.After(time.Until(wake)):
		case <-t.follower.changed:
		case <-stop:
			stopping, stop = true, nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *term) save(ctx context.Context) error {
	if !t.dirty {
		return nil
	}
	t.sequence++
	t.dirty = false
	return t.ledger.write(ctx, checkpoint{Sequence: t.sequence, Marks: t.marks})
}

// fire starts to send what is due, and returns when more will be.
func (t *term) fire(ctx context.Context, limit time.Time) (wake time.Time, err error) {
	firings, wake := t.due(time.Now(), limit)
	if t.inFlight == 0 && (t.begun || len(firings) == 0) { // any outage is made up for, and written down
		if err := t.seat.roll.Join(); err != nil {
			return wake, err
		}
	}
	t.begun = true
	if len(firings) == 0 {
		return wake, nil
	}
	// A process that was frozen has not yet noticed that it lost the lock.
	if _, err := t.ledger.inspect(); err != nil {
		return wake, err
	}
	t.inFlight += len(firings)
	for _, f := range firings {
		go func() { t.results <- result{f, t.send(ctx, f)} }()
	}
	return wake, nil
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
	log := t.log.With("schedule", f.Entry.Name, "task", f.Entry.Task, "at", f.At, "id", TaskID(f.Entry.Name, f.At))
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

func (t *term) reportFailures() {
	var failures []error
	for name, s := range t.slots {
		if s.failure != nil {
			failures = append(failures, fmt.Errorf("schedule %q: %w", name, s.failure))
		}
	}
	t.failing.Store(new(errors.Join(failures...)))
}
