package task

import (
	"fmt"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

// Settings say how a worker runs a task.
type Settings struct {
	// MaxRetries is -1 where the queue's retry decides.
	MaxRetries int
	// RateLimit and TimeLimit are zero if there is none.
	RateLimit topology.Rate
	TimeLimit time.Duration
	// IgnoreResult applies unless the call says otherwise.
	IgnoreResult bool
}

// Setting is an argument of Define: MaxRetries, RateLimit or any Option.
type Setting interface {
	apply(s *Settings) error
}

type setting func(*Settings) error

func (f setting) apply(s *Settings) error { return f(s) }

// MaxRetries replaces the number of retries that the queue allows. The delays stay the queue's.
func MaxRetries(n int) Setting {
	return setting(func(s *Settings) error {
		if s.MaxRetries = n; n < 0 {
			return fmt.Errorf("MaxRetries is %d, and cannot be negative", n)
		}
		return nil
	})
}

// RateLimit spaces out the starts of a task, as in "10/m": on each worker, or
// across all of them if they have Redis. A task that must wait does so in the
// broker, and others on its queue go ahead.
func RateLimit(rate string) Setting {
	return setting(func(s *Settings) (err error) {
		if s.RateLimit, err = topology.ParseRate(rate); err != nil {
			return fmt.Errorf("RateLimit: %w", err)
		}
		return nil
	})
}

// Option changes one call.
type Option func(*protocol.Options) error

func (f Option) apply(s *Settings) error {
	var o protocol.Options
	err := f(&o)
	if o.TimeLimit > 0 {
		s.TimeLimit = time.Duration(o.TimeLimit * float64(time.Second))
	}
	if o.IgnoreResult != nil {
		s.IgnoreResult = *o.IgnoreResult
	}
	if o.TaskID != "" {
		return fmt.Errorf("ID(%q) belongs on a call, or all calls would share it", o.TaskID)
	}
	return err
}

func option(set func(*protocol.Options)) Option {
	return func(o *protocol.Options) error {
		set(o)
		return nil
	}
}

// Countdown makes the task wait in the broker for d. It needs delayed_delivery in the topology.
func Countdown(d time.Duration) Option {
	return option(func(o *protocol.Options) { o.Countdown, o.ETA = max(d, 0).Seconds(), protocol.Moment{} })
}

// ETA makes the task wait in the broker until t. It needs delayed_delivery in the topology.
func ETA(t time.Time) Option {
	return option(func(o *protocol.Options) { o.Countdown, o.ETA = 0, protocol.Moment{At: t} })
}

// Expires revokes and parks the task if no attempt has started d after it is
// sent. A countdown and the waits between retries count towards d.
func Expires(d time.Duration) Option {
	return func(o *protocol.Options) error {
		if o.Expires = (protocol.Moment{After: d}); d <= 0 {
			return fmt.Errorf("Expires(%s): the task would expire before it is sent", d)
		}
		return nil
	}
}

// ExpiresAt is Expires with a fixed time.
func ExpiresAt(t time.Time) Option {
	return option(func(o *protocol.Options) { o.Expires = protocol.Moment{At: t} })
}

// Priority puts the task ahead of those with a lower one, on queues that have priorities.
func Priority(p uint8) Option { return option(func(o *protocol.Options) { o.Priority = p }) }

// ID sets the task's id, which by default is a random UUID.
func ID(id string) Option { return option(func(o *protocol.Options) { o.TaskID = id }) }

// Queue sends the task to that queue alone, whatever the routes say.
func Queue(name string) Option {
	return option(func(o *protocol.Options) { o.Queue, o.Exchange, o.RoutingKey = name, "", "" })
}

// Exchange sends the task there, whatever the routes say. An empty key is the task's name.
func Exchange(name, key string) Option {
	return option(func(o *protocol.Options) { o.Queue, o.Exchange, o.RoutingKey = "", name, key })
}

// TimeLimit ends the context of each attempt after d. The queue's timeout applies too.
func TimeLimit(d time.Duration) Option {
	return func(o *protocol.Options) error {
		if o.TimeLimit = d.Seconds(); d <= 0 {
			return fmt.Errorf("TimeLimit(%s): it must be positive", d)
		}
		return nil
	}
}

// IgnoreResult keeps the worker from storing or sending the task's states.
func IgnoreResult() Option { return option(func(o *protocol.Options) { o.IgnoreResult = new(true) }) }

// KeepResult has the worker give the result even if the task, in Go or Python, is set to ignore it.
func KeepResult() Option { return option(func(o *protocol.Options) { o.IgnoreResult = new(false) }) }

// Compress compresses the message's body with zlib.
func Compress() Option { return option(func(o *protocol.Options) { o.Compression = "zlib" }) }

// Header adds a header to the message. A handler finds it in Current(ctx).Headers.
func Header(name string, value any) Option {
	data, err := protocol.Marshal(value)
	return func(o *protocol.Options) error {
		if err != nil {
			return fmt.Errorf("header %q: %w", name, err)
		}
		if o.Headers == nil {
			o.Headers = map[string]protocol.Value{}
		}
		o.Headers[name] = data
		return nil
	}
}
