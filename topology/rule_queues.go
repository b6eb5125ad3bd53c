package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// checkIgnored reports the settings that are accepted and do nothing.
func (c *checker) checkIgnored() {
	for _, e := range c.Exchanges {
		for _, name := range slices.Sorted(maps.Keys(e.Arguments)) {
			misspelt := name != arg.Alternate && strings.HasSuffix(fold(name), arg.Alternate)
			if misspelt {
				c.warn(&e.Origin, argumentKey(name), ruleUnknownArgument, fmt.Sprintf("RabbitMQ ignores %q", name), "write alternate: NAME instead")
			} else if strings.HasPrefix(name, "x-") && e.Type.Predictable() {
				c.warn(&e.Origin, argumentKey(name), ruleUnknownArgument, fmt.Sprintf("a %s exchange ignores %q", e.Type, name),
					"remove it, or move it to a queue if it is a queue's argument")
			}
		}
	}
	for _, q := range c.Queues {
		if q.Prefetch > 0 && q.Prefetch < q.Concurrency.Max {
			c.warn(&q.Origin, "prefetch", ruleIgnoredSetting,
				fmt.Sprintf("with prefetch %d, no more than %[1]d of the %d handlers can run", q.Prefetch, q.Concurrency.Max),
				"raise or remove prefetch, or lower concurrency")
		}
		if !q.External {
			c.checkIgnoredArguments(q)
			c.checkTimeout(q)
		}
	}
}

// checkTimeout reports a handler timeout that the broker would not wait for.
func (c *checker) checkTimeout(q *Queue) {
	if ms, set := c.effective(q, arg.ConsumerTimeout).(int64); set && ms < q.Timeout.Milliseconds() {
		c.warn(&q.Origin, "timeout", ruleIgnoredSetting,
			fmt.Sprintf("a handler that runs past %s, the queue's consumer timeout, loses its hold on the message, which another consumer may then handle again", FormatDuration(time.Duration(ms)*time.Millisecond)),
			fmt.Sprintf("raise consumer-timeout to %d, in a policy or as an x- argument", q.consumerTimeout()))
	}
}

func (c *checker) checkIgnoredArguments(q *Queue) {
	for _, name := range slices.Sorted(maps.Keys(q.Arguments)) {
		s, known := settings[name]
		_, lacksPrefix := settings["x-"+fold(name)]
		switch {
		case slices.Contains(s.ignoredBy, q.Type):
			c.warn(&q.Origin, argumentKey(name), ruleIgnoredSetting, fmt.Sprintf("a %s queue ignores %s", q.Type, name), "remove it")
		case !known && (lacksPrefix || strings.HasPrefix(fold(name), "x-")):
			c.warn(&q.Origin, argumentKey(name), ruleUnknownArgument, fmt.Sprintf("RabbitMQ stores %q and does nothing with it", name),
				c.suggest(name, maps.Keys(settings), "remove it, or ignore this rule if a plugin reads it"))
		}
	}
	if q.Arguments[arg.DeadStrategy] == arg.AtLeastOnce && (c.effective(q, arg.Overflow) != arg.RejectPublish || c.effective(q, arg.DeadExchange) == nil) {
		c.warn(&q.Origin, argumentKey(arg.DeadStrategy), ruleIgnoredSetting,
			"at-least-once works only with a dead-letter exchange and overflow: reject-publish", "add what is missing, or remove the strategy")
	}
}

// checkLoss reports the settings with which a queue can lose messages unasked.
func (c *checker) checkLoss() {
	for _, q := range c.Queues {
		if q.External {
			continue
		}
		c.checkDeliveryLimit(q)
		if q.Type == Classic && q.rejectsWhenFull() {
			key := arg.MaxLength
			if q.Arguments[key] == nil {
				key = arg.MaxBytes
			}
			c.warn(&q.Origin, argumentKey(key), ruleMessageLoss,
				"a classic queue that is over its limit when the broker restarts drops the excess, even with reject-publish", "make it a quorum queue")
		}
		if q.Type == Quorum && q.DeadLetter.Mode == Auto && q.Arguments[arg.DeadStrategy] != arg.AtLeastOnce {
			c.warn(&q.Origin, "overflow", ruleMessageLoss,
				"the broker can drop a message on its way to the dead queue, because at-least-once dead-lettering is off",
				"remove overflow and x-dead-letter-strategy, whose defaults turn it on")
		}
		if len(q.Retry.Delays) > 0 && (q.AutoDelete || !q.Durable || c.effective(q, arg.Expires) != nil) {
			c.warn(&q.Origin, "retry", ruleMessageLoss, "this queue can vanish with its messages, and its retries then have nowhere to return to",
				"make it durable, with no auto_delete or x-expires, or remove retry")
		}
	}
}

func (c *checker) checkDeliveryLimit(q *Queue) {
	const defaultLimit, beyondReach = 20, 1_000_000
	if q.Type != Quorum || c.effective(q, arg.DeadExchange) != nil {
		return
	}
	limit, set := c.effective(q, arg.DeliveryLimit).(int64)
	if !set && !c.broker.before(version{4, 0, 0}) {
		limit, set = defaultLimit, true
	}
	if set && limit >= 0 && limit < beyondReach {
		c.warn(&q.Origin, "dead_letter", ruleDeliveryLimit,
			fmt.Sprintf("queue %q drops a message that is returned more than %d times, as in a crash loop, since it has no dead-letter exchange", q.Name, limit),
			fmt.Sprintf("write dead_letter: auto, or delivery_limit: %d to keep such messages in the queue", beyondReach))
	}
}
