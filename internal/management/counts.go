package management

import (
	"context"
	"slices"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

// withTotals asks each queue itself, and not the statistics database.
const withTotals = withoutStats + "&enable_queue_totals=true"

// Totals is a queue with its counts. They are current for a classic queue, up
// to five seconds old for a quorum queue, and absent for a stream.
type Totals struct {
	Queue
	// Messages also counts those that wait to be dead-lettered. It is nil if the
	// queue gave no counts, as when its node is down.
	Messages *int   `json:"messages"`
	Ready    int    `json:"messages_ready"`
	Unacked  int    `json:"messages_unacknowledged"`
	State    string `json:"state"`
}

// Down reports whether the queue is out of service. The API may then give counts
// of zero, whatever the queue holds.
func (t Totals) Down() bool {
	return slices.Contains([]string{"down", "minority", "stopped", "crashed"}, t.State)
}

// A busy broker can leave a queue out of the totals, or give it no counts, and
// has them a moment later.
const (
	totalsTries = 4
	totalsPause = 250 * time.Millisecond
)

// Totals lists a vhost's queues with the freshest counts that the API has. A queue
// that the API's list leaves out would pass for deleted, so it is completed from
// the list of the queues that exist.
func (c *Client) Totals(ctx context.Context, vhost string) (totals []Totals, err error) {
	for try := 1; ; try++ {
		totals, err = c.totalsOnce(ctx, vhost)
		complete := !slices.ContainsFunc(totals, func(t Totals) bool { return t.Messages == nil && !t.Down() && t.Type != "stream" })
		if err != nil || complete || try == totalsTries || !broker.Sleep(ctx, totalsPause) {
			return totals, err
		}
	}
}

func (c *Client) totalsOnce(ctx context.Context, vhost string) ([]Totals, error) {
	totals, err := get[[]Totals](ctx, c, path("queues", vhost)+withTotals)
	if err != nil {
		return nil, err
	}
	counted := make(map[string]bool, len(totals))
	for _, t := range totals {
		counted[t.Name] = true
	}
	queues, err := c.Queues(ctx, vhost)
	for _, q := range queues {
		if !counted[q.Name] {
			totals = append(totals, Totals{Queue: q})
		}
	}
	return totals, err
}

// Stats is what the statistics database holds on a queue. It is some seconds
// old. Its figures are nil for a new queue, and on a broker that collects none.
type Stats struct {
	Name      string `json:"name"`
	Consumers *int   `json:"consumers"`
	// Bytes is the size of the messages' bodies.
	Bytes *int64 `json:"message_bytes"`
	// Counters has "publish", the number of messages ever published to the queue,
	// once there has been one.
	Counters Table `json:"message_stats"`
}

// Stats lists the statistics of a vhost's queues.
func (c *Client) Stats(ctx context.Context, vhost string) ([]Stats, error) {
	return get[[]Stats](ctx, c, path("queues", vhost)+"?columns=name,consumers,message_bytes,message_stats.publish")
}

// CountsPublishes reports whether the broker keeps [Stats.Counters] at all.
func (c *Client) CountsPublishes(ctx context.Context) (bool, error) {
	overview, err := get[struct {
		Disabled  bool   `json:"disable_stats"`
		RatesMode string `json:"rates_mode"`
	}](ctx, c, path("overview")+"?columns=disable_stats,rates_mode")
	return err == nil && !overview.Disabled && overview.RatesMode != "none", err
}
