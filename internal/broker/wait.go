package broker

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff spaces out attempts: from 50 ms, doubling up to 5 s, each pause
// shortened at random by up to half. The zero value is ready to use.
type Backoff struct{ last time.Duration }

// Wait pauses and reports whether ctx is still live.
func (b *Backoff) Wait(ctx context.Context) bool {
	b.last = min(max(2*b.last, 50*time.Millisecond), 5*time.Second)
	return Sleep(ctx, b.last-rand.N(b.last/2))
}

// Sleep pauses for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Signal wakes the reader of a one-slot channel. It does not block.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
