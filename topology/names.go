package topology

import (
	"slices"
	"strings"
	"time"
)

// maxName is the length in bytes that AMQP allows a name, a key or a header name.
const maxName = 255

// The parts of the names that are generated for a queue.
const (
	inletSuffix = ".in"
	deadSuffix  = ".dead"
	dueSuffix   = ".due"
	retryInfix  = ".retry."
)

// Inlet returns the name of the fanout exchange that is bound to a queue and to
// nothing else. A message published there reaches that queue with its own key.
func Inlet(queue string) string { return queue + inletSuffix }

// HasInlet reports whether the queue's [Inlet] exists.
func (q *Queue) HasInlet() bool {
	_, dead := q.DeadQueue()
	return dead || len(q.Retry.Delays) > 0 || q.routed || q.buffered
}

// DeadQueue returns the name of the queue's dead queue, if it has one: with
// dead_letter: auto, or with retries and no dead-letter exchange of its own.
func (q *Queue) DeadQueue() (name string, ok bool) {
	if q.DeadLetter.Mode == Auto || q.DeadLetter.Mode == None && len(q.Retry.Delays) > 0 {
		return deadName(q.Name), true
	}
	return "", false
}

func deadName(queue string) string { return queue + deadSuffix }

// BufferQueue names Q.due, in which the messages that were delayed for a queue by
// name wait for room. Other delayed messages pass a [DueQueue].
func BufferQueue(queue string) string { return queue + dueSuffix }

// RetryQueue returns the name of the retry queue that holds a message for
// exactly this delay, if the queue has one.
func (q *Queue) RetryQueue(delay time.Duration) (name string, ok bool) {
	if !slices.Contains(q.Retry.Delays, delay) {
		return "", false
	}
	return q.Name + retryInfix + FormatDuration(delay), true
}

// RetryDelays returns the delay of each of the queue's retry queues, shortest first.
func (q *Queue) RetryDelays() []time.Duration {
	return slices.Compact(slices.Sorted(slices.Values(q.Retry.Delays)))
}

// HoldsFor reports whether holder is named like a generated queue in which
// messages wait out a retry or a delay on their way to queue.
func HoldsFor(holder, queue string) bool {
	return strings.HasPrefix(holder, queue+retryInfix) || holder == BufferQueue(queue) ||
		strings.HasPrefix(holder, delayPrefix) && queue != DelayDeadQueue
}
