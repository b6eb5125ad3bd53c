package consumer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/topology"
)

// Option overrides or adds to what the topology says about one queue.
type Option func(*options)

type options struct {
	concurrency  topology.Concurrency
	prefetch     int
	timeout      time.Duration
	from         Position
	beforePark   func(context.Context, *Message, Outcome) error
	harmless     bool
	provenStream *atomic.Bool  // shared by all the plans of a lane
	live         *liveSettings // likewise
}

// Concurrency sets how many handlers run at once. With 1, which is the
// default, messages are handled in queue order.
func Concurrency(n int) Option {
	return func(o *options) { o.concurrency = topology.Concurrency{Min: n, Max: n} }
}

// Prefetch sets how many unacked messages the consumer may hold. By default
// that follows the speed of the handlers.
func Prefetch(n int) Option { return func(o *options) { o.prefetch = n } }

// Timeout ends a handler's context after d.
func Timeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// From sets where reading a stream starts. The default is First.
func From(p Position) Option { return func(o *options) { o.from = p } }

// BeforePark runs f before a message is parked, also one that expired or kept
// crashing processes and so meets no handler. If f fails, the consumer holds
// the message and calls f again after a pause. If the dead queue refuses the message
// for 30 seconds, it gets another attempt, and f may run again after that.
func BeforePark(f func(ctx context.Context, m *Message, o Outcome) error) Option {
	return func(o *options) { o.beforePark = f }
}

// Harmless says that no message can make the handler kill the process. Then no
// crashes are counted, and restarts never send one to the back of its queue.
func Harmless() Option { return func(o *options) { o.harmless = true } }

// Position is a place in a stream.
type Position struct {
	offset any // a value of x-stream-offset
}

// First is the oldest message that a stream still holds.
func First() Position { return Position{"first"} }

// Next is the next message to be published.
func Next() Position { return Position{"next"} }

// Offset is the message with this offset.
func Offset(n int64) Position { return Position{n} }

// Since is the first message stored at or shortly before t.
func Since(t time.Time) Position { return Position{t} }
