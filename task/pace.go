package task

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/amqproute/amqproute/task/result"
	"github.com/amqproute/amqproute/topology"
)

const (
	// slack lets a task start this much early. The broker rounds a wait up to a
	// quarter of a second, so tasks come back in bunches of that length.
	slack = 300 * time.Millisecond
	// horizon bounds a throttled task's wait, so that a raised limit takes effect.
	horizon = 5 * time.Minute
)

// throttle returns 0 if the task may start now, and otherwise how long it is to wait.
func (w *Worker) throttle(ctx context.Context, name string, e *entry, limit topology.Rate) (wait time.Duration, err error) {
	if limit.Count <= 0 {
		return 0, nil
	}
	const year = 365 * 24 * time.Hour
	rate := result.Rate{Interval: time.Duration(min(float64(limit.Per)/limit.Count, float64(year))), Slack: slack, Horizon: horizon}
	if store := w.client.store; store == nil {
		wait = e.pace.admit(time.Now(), rate)
	} else {
		err = w.persist(ctx, func() (err error) {
			wait, err = store.Admit(ctx, name, rate)
			return err
		})
	}
	if wait >= horizon { // it has no turn yet; spread out the returns
		wait -= rand.N(horizon / 2)
	}
	return wait, err
}

// pace is result.Store.Admit for one worker. A waiting task reserves nothing,
// since it may come back to another worker or late.
type pace struct {
	mu   sync.Mutex
	free time.Time // when the next task may start
	line time.Time // the last turn that was given to a waiting one
}

func (p *pace) admit(now time.Time, rate result.Rate) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := min(max(p.free.Sub(now), 0), rate.Interval+rate.Slack)
	if free <= rate.Slack {
		p.free = now.Add(free + rate.Interval)
		return 0
	}
	turn := max(p.line.Add(rate.Interval).Sub(now), free)
	if turn >= rate.Horizon {
		return rate.Horizon
	}
	p.line = now.Add(turn)
	return turn
}
