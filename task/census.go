package task

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/task/control"
)

// census is what a queue's workers said of themselves at one time. All of a client's waiting callers share it.
type census struct {
	began   time.Time
	backend string // see foreignBackend
}

// foreignBackend returns the result backend of the queue's workers, if all its
// consumers have answered since then and the client can read that of none of them.
func (c *Client) foreignBackend(ctx context.Context, queue string, since time.Time) string {
	var byQueue map[string]census
	select {
	case byQueue = <-c.censuses:
	case <-ctx.Done():
		return ""
	}
	defer func() { c.censuses <- byQueue }()
	if !byQueue[queue].began.After(since) {
		began := time.Now()
		backend := c.askBackend(ctx, queue)
		if ctx.Err() != nil {
			return ""
		}
		byQueue[queue] = census{began, backend}
	}
	return byQueue[queue].backend
}

// reportedBackend finds the kind of result backend in a Python worker's report.
// Its conf would lack one that the environment sets.
var reportedBackend = regexp.MustCompile(`transport:\S+ results:([\w+]+)`)

func (c *Client) askBackend(ctx context.Context, queue string) (backend string) {
	workers := c.workersOf(ctx, queue)
	if len(workers) == 0 {
		return ""
	}
	replies, err := c.control.Call(ctx, control.Command{Method: "report"}, control.Target{Workers: workers})
	if err != nil {
		return ""
	}
	for _, reply := range replies {
		match := reportedBackend.FindStringSubmatch(reply.OK())
		if match == nil {
			return ""
		}
		backend = match[1]
		// With Redis, only these are certain: another name may stand for the same server.
		if backend == "rpc" || c.store != nil && backend != "disabled" && !strings.HasPrefix(backend, "db+") {
			return ""
		}
	}
	var state amqp.Queue
	if err := c.replies.onChannel(ctx, false, func(channel *amqp.Channel) (err error) {
		state, err = move.Inspect(channel, queue)
		return err
	}); err != nil || state.Consumers > len(workers) {
		return ""
	}
	return backend
}

// workersOf returns those that say that they consume the queue.
func (c *Client) workersOf(ctx context.Context, queue string) (workers []string) {
	replies, _ := c.control.Call(ctx, control.ActiveQueues(), control.Target{})
	for _, reply := range replies {
		var queues []control.Queue
		if reply.Decode(&queues) == nil && slices.ContainsFunc(queues, func(q control.Queue) bool { return q.Name == queue }) {
			workers = append(workers, reply.Worker)
		}
	}
	return workers
}
