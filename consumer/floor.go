package consumer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// aloneFor bounds how long other handlers are kept waiting for a suspect.
	aloneFor = 15 * time.Second
	everyone = 1 << 40
)

// floor is where a consumer's handlers run, together or one alone.
type floor struct {
	room    *semaphore.Weighted
	suspect *semaphore.Weighted // held by the one that runs alone
	busy    atomic.Int64
}

func newFloor() *floor {
	return &floor{room: semaphore.NewWeighted(everyone), suspect: semaphore.NewWeighted(1)}
}

// clear waits for the running handlers, and keeps new ones out until done is
// called. A long handler on either side cuts that short, but no two suspects
// ever run together.
func (f *floor) clear(ctx context.Context) (done func(), err error) {
	if err := f.suspect.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	patience, cancel := context.WithTimeout(ctx, aloneFor)
	defer cancel()
	reopen := func() {}
	if f.room.Acquire(patience, everyone) == nil {
		reopen = sync.OnceFunc(func() { f.room.Release(everyone) })
	} else if ctx.Err() != nil {
		f.suspect.Release(1)
		return nil, ctx.Err()
	}
	timer := time.AfterFunc(aloneFor, reopen)
	return func() {
		timer.Stop()
		reopen()
		f.suspect.Release(1)
	}, nil
}
