package result

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/redis/go-redis/v9"
)

const maxBatch = 512

// ErrUnavailable means that Redis did not answer or refused a command. The
// call can be repeated.
var ErrUnavailable = errors.New("cannot use Redis")

type call struct {
	cmd  *redis.Cmd
	done chan struct{}
}

// do runs one command. If ctx ends first, the command may still take effect.
func (s *Store) do(ctx context.Context, args ...any) (*redis.Cmd, error) {
	c := call{redis.NewCmd(s.life, args...), make(chan struct{})}
	for queue := s.calls; ; queue = nil {
		select {
		case queue <- c:
		case <-c.done:
			err := c.cmd.Err()
			if err == nil || errors.Is(err, redis.Nil) {
				return c.cmd, nil
			}
			// No wait cures this one. Older servers put it after a script's own prefix.
			if strings.Contains(err.Error(), "WRONGTYPE") {
				return nil, fmt.Errorf("a key in Redis at %s is not as Celery keeps it by default: %w", s.address, err)
			}
			return nil, fmt.Errorf("%w at %s: %w", ErrUnavailable, s.address, err)
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for Redis at %s: %w", s.address, ctx.Err())
		case <-s.life.Done():
			return nil, ErrClosed
		}
	}
}

// pipeline sends, in one write, all the commands that came in during the previous round trip.
func (s *Store) pipeline() {
	var batch []call
	for {
		select {
		case c := <-s.calls:
			batch = append(batch[:0], c)
		case <-s.life.Done():
			return
		}
		runtime.Gosched() // callers that the last batch woke are about to come back
		for len(batch) < maxBatch && len(s.calls) > 0 {
			batch = append(batch, <-s.calls)
		}
		pipe := s.redis.Pipeline()
		for _, c := range batch {
			_ = pipe.Process(s.life, c.cmd) // only queues it
		}
		_, err := pipe.Exec(s.life)
		for _, c := range batch {
			if err != nil && c.cmd.Err() == nil && c.cmd.Val() == nil { // a refused login leaves no mark on the commands
				c.cmd.SetErr(err)
			}
			close(c.done)
		}
		clear(batch)
	}
}
