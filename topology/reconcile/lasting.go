package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/topology"
)

// infancy is how long a node may take to sync its index of quorum queues by itself.
const infancy = 1500 * time.Millisecond

// flushIndex returns once the quorum queues declared so far would keep their
// messages if the broker were killed. That takes milliseconds, unless the
// broker refuses the scratch queue and its timer must be waited for.
func (r *run) flushIndex(ctx context.Context) error {
	ch := &channel{conn: r.conn}
	defer ch.close()
	defer r.conn.AbortOn(ctx)()
	err := ch.call(func(c *amqp.Channel) error { return move.FlushIndex(c, scaffoldPrefix+"flush") })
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
