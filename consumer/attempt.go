package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// attempt runs the handler once and carries out its result.
func (l *lane) attempt(d *delivery, pass pass) {
	m, began, err := newMessage(d), time.Now(), errGoexit
	m.original = m
	d.overrun.Store(underWay)
	defer func() {
		if m.deferral != nil && err == nil {
			l.await(d, m, began, pass)
			return
		}
		pass.leave()
		l.conclude(d, m, began, err)
	}()
	ctx := l.engine.work.Context
	if timeout := d.plan.timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err = l.guard(func() error {
		err := l.handler(ctx, m)
		// An error that holds a nil pointer may panic when it is unwrapped. Let it do so here.
		_ = errors.Is(err, errGoexit)
		return err
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("timed out after %s: %w", d.plan.timeout, err)
	}
}

// conclude carries out the result of an attempt.
func (l *lane) conclude(d *delivery, m *Message, began time.Time, err error) {
	switch o := d.overrun.Swap(nil); {
	case o != underWay:
		l.overruns.end(o, m, time.Since(began), err)
	case err == nil && len(l.engine.config.Hooks) == 0:
		d.session.finish(d, ack)
	default:
		l.settle(d, m, l.decide(d, m, time.Since(began), err))
	}
}

// guard runs users' code, and turns a panic into an error.
func (l *lane) guard(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			l.log.Error("recovered from a panic", "panic", value, "stack", string(debug.Stack()))
		}
	}()
	return f()
}

// Defer lets a handler return nil, which frees its place for the next message,
// and give its real result later, as one does that collects messages into a
// batch. Call done from any goroutine; it may block, and only its first call
// counts. If the handler returns an error after all, that is the result.
//
// Until then the message stays unacked, and a shutdown waits for it as for a
// running handler. Only the prefetch bounds how many are deferred, so a handler
// should block while it has enough of them.
func (m *Message) Defer() (done func(result error)) {
	m = cmp.Or(m.original, m)
	if m.deferral == nil {
		m.deferral = &deferral{}
	}
	return m.deferral.give
}

// deferral joins a deferred result and the handler's return, in either order.
type deferral struct {
	mu     sync.Mutex
	given  bool
	result error
	then   func(error) // set once the handler has returned
}

func (f *deferral) give(result error) {
	f.mu.Lock()
	again, then := f.given, f.then
	if !again {
		f.given, f.result = true, result
	}
	f.mu.Unlock()
	if !again && then != nil {
		then(result)
	}
}

// await ends a handler's turn, and concludes its attempt when the deferred result is given.
func (l *lane) await(d *delivery, m *Message, began time.Time, pass pass) {
	floor := l.engine.floor
	l.pool.owe(1)
	floor.busy.Add(1)
	pass.leave()
	then := func(result error) {
		floor.busy.Add(-1)
		defer l.pool.owe(-1)
		l.conclude(d, m, began, result)
	}
	f := m.deferral
	f.mu.Lock()
	given := f.given
	f.then = then
	f.mu.Unlock()
	if given {
		then(f.result)
	}
}
