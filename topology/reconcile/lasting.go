package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// A node notes each new quorum queue in an index, and keeps the newest entry in
// memory for up to a second. If the node is killed before it has written that
// out, the queue comes back empty, whatever had been confirmed. The index is
// written when the node next looks another name up, and synced by a timer.

// infancy is how long the timer may take.
const infancy = 1500 * time.Millisecond

// flushQueue has a member on every node, and expires if its run is killed.
var flushQueue = &topology.QueueObject{
	Name: scaffoldPrefix + "flush", Type: topology.Quorum, Durable: true,
	Arguments: map[string]any{
		arg.QueueType: string(topology.Quorum), "x-quorum-initial-group-size": int64(255), arg.Expires: time.Minute.Milliseconds(),
	},
}

// flushIndex returns once the quorum queues declared so far would keep their
// messages if the broker were killed. It declares and deletes one more, which
// takes milliseconds, and waits for the timer only if the broker refuses that.
func (r *run) flushIndex(ctx context.Context) error {
	ch := &channel{conn: r.conn}
	defer ch.close()
	defer r.conn.AbortOn(ctx)()
	err := ch.tryQueue(flushQueue)
	if refused(err) {
		return awaitInfancy(ctx)
	}
	if err != nil {
		return fmt.Errorf("have the broker write the new queues to disk: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// declareLasting declares a queue that is to take over a backlog, and returns
// once it would survive a loss of power too.
func (c *channel) declareLasting(ctx context.Context, q *topology.QueueObject) error {
	if err := c.declareQueue(q); err != nil || q.Type != topology.Quorum {
		return err
	}
	return awaitInfancy(ctx)
}

func awaitInfancy(ctx context.Context) error {
	broker.Sleep(ctx, infancy)
	return ctx.Err()
}
