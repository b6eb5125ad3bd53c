package task

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/task/control"
)

// census is what the workers said of themselves at one time. All of a client's
// waiting callers share it. It is safe for concurrent use.
type census struct {
	client  *Client
	began   time.Time
	workers map[string][]string // by queue; nil if they could not be asked
	running map[string]bool     // by task id

	// These are found out when first needed, by queue.
	asking   sync.Mutex
	covered  map[string]bool
	backends map[string]string
}

// census returns one that began after since.
func (c *Client) census(ctx context.Context, since time.Time) *census {
	var latest *census
	select {
	case latest = <-c.lastCensus:
	case <-ctx.Done():
		return &census{}
	}
	defer func() { c.lastCensus <- latest }()
	if latest.began.After(since) {
		return latest
	}
	fresh := &census{
		client: c, began: time.Now(), workers: map[string][]string{}, running: map[string]bool{},
		covered: map[string]bool{}, backends: map[string]string{},
	}
	if fresh.ask(ctx) != nil {
		fresh.workers = nil
	}
	if ctx.Err() == nil {
		latest = fresh
	}
	return fresh
}

func (c *census) ask(ctx context.Context) error {
	replies, err := c.client.control.Call(ctx, control.Active(), control.Target{})
	if errors.Is(err, control.ErrNoWorkers) {
		return nil
	} else if err != nil {
		return err
	}
	var heard control.Target
	for _, reply := range replies {
		var active []control.Request
		if err := reply.Decode(&active); err != nil {
			return err
		}
		heard.Workers = append(heard.Workers, reply.Worker)
		for _, request := range active {
			c.running[request.ID] = true
		}
	}
	replies, err = c.client.control.Call(ctx, control.ActiveQueues(), heard)
	for _, reply := range replies {
		var queues []control.Queue
		err = errors.Join(err, reply.Decode(&queues))
		for _, q := range queues {
			c.workers[q.Name] = append(c.workers[q.Name], reply.Worker)
		}
	}
	return err
}

// once returns what find said for the queue, and calls it the first time.
func once[T any](ctx context.Context, c *census, known map[string]T, queue string, find func() T) T {
	c.asking.Lock()
	defer c.asking.Unlock()
	value, ok := known[queue]
	if !ok {
		if value = find(); ctx.Err() == nil {
			known[queue] = value
		}
	}
	return value
}

// covers reports whether every consumer of the queues has answered.
func (c *census) covers(ctx context.Context, queues []string) bool {
	return c.workers != nil && len(queues) > 0 && !slices.ContainsFunc(queues, func(queue string) bool {
		return !once(ctx, c, c.covered, queue, func() bool {
			var state amqp.Queue
			err := c.client.replies.onChannel(ctx, false, func(channel *amqp.Channel) (err error) {
				state, err = move.Inspect(channel, queue)
				return err
			})
			return err == nil && state.Consumers <= len(c.workers[queue])
		})
	})
}

// reportedBackend finds the kind of result backend in a Python worker's report.
// Its conf would lack one that the environment sets.
var reportedBackend = regexp.MustCompile(`transport:\S+ results:([\w+]+)`)

// foreignBackend returns the result backend of the queue's workers, if the client can read that of none of them.
func (c *census) foreignBackend(ctx context.Context, queue string) string {
	if len(c.workers[queue]) == 0 {
		return ""
	}
	return once(ctx, c, c.backends, queue, func() (backend string) {
		replies, err := c.client.control.Call(ctx, control.Command{Method: "report"}, control.Target{Workers: c.workers[queue]})
		for _, reply := range replies {
			match := reportedBackend.FindStringSubmatch(reply.OK())
			if err != nil || match == nil {
				return ""
			}
			backend = match[1]
			// With Redis, only these are certain: another name may stand for the same server.
			if backend == "rpc" || c.client.store != nil && backend != "disabled" && !strings.HasPrefix(backend, "db+") {
				return ""
			}
		}
		return backend
	})
}
