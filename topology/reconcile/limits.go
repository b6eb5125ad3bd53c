package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

const limitAdvice = "delete what is unused, or have the limit raised"

// limitReached reports whether the broker refused a new exchange or queue because
// the cluster or the vhost may have no more. Only the wording tells.
func limitReached(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == amqp.PreconditionFailed && strings.Contains(refusal.Reason, " limit ") && strings.HasSuffix(refusal.Reason, "is reached")
}

// explainLimit adds what to do to an error from a limit, and returns others as they are.
func explainLimit(err error) error {
	if limitReached(err) {
		return fmt.Errorf("%w; the broker allows no more: %s", err, limitAdvice)
	}
	return err
}

// checkQueueLimit refuses the new queues that a vhost's max-queues has no room for.
func (r *Reconciler) checkQueueLimit(ctx context.Context, d *comparison) error {
	added := filter(slices.Collect(d.plan.all), func(c *Change) bool { return c.Action == Create && c.Kind == Queue })
	if len(added) == 0 || d.live.Missing {
		return ctx.Err()
	}
	limit, limited, err := r.api.QueueLimit(ctx, r.vhost)
	if withheld(err) {
		return nil
	} else if err != nil || !limited {
		return err
	}
	used := len(d.live.Objects.Queues) + len(d.live.Exclusive)
	if d.live.isExclusive("amqproute.lock." + lockName) {
		used--
	}
	if room := max(limit-used-1, 0); len(added) > room {
		added[room].unsupported(fmt.Sprintf("the vhost's max-queues is %d, and it has %d; the file needs %d more, and apply one for its lock: %s",
			limit, used, len(added), limitAdvice))
	}
	return nil
}

// withdrawExchanges deletes the exchanges that were made before the cluster's
// limit, which no API shows, stopped the rest. Nothing is bound to them yet, and
// they would take the last room from every program on the cluster.
func (r *run) withdrawExchanges(ctx context.Context, wanted []Change, cause error) error {
	named := indexBy(wanted, func(c *Change) string { return c.Name })
	isMade := func(c Change) bool { return c.Action == Create && c.Kind == Exchange && named[c.Name] != nil }
	made := filter(r.done, isMade)
	cause = fmt.Errorf("the file needs %d more exchanges, and the cluster's limit was reached after %d: %s: %w", len(wanted), len(made), limitAdvice, cause)
	err := each(ctx, r.conn, made, func(ch *channel, c Change) error {
		return ch.call(func(ch *amqp.Channel) error { return ch.ExchangeDelete(c.Name, true, false) })
	})
	if err != nil {
		return fmt.Errorf("%w; then, deleting those that were made: %w", cause, err)
	}
	if r.done = slices.DeleteFunc(r.done, isMade); len(r.done) > 0 {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrRefused, cause)
}
