package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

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
	timesOut := q.Type == Quorum || c.broker == (version{}) || c.broker.before(version{4, 3, 0})
	if limit := c.settings[q.Name].ConsumerTimeout; timesOut && limit.IsSet() && limit.Value < q.Timeout {
		c.warn(&q.Origin, "timeout", ruleIgnoredSetting,
			fmt.Sprintf("a handler that runs past %s, the queue's consumer timeout, loses its hold on the message, which another consumer may then handle again", FormatDuration(limit.Value)),
			fmt.Sprintf("raise consumer-timeout to %d, in a policy or as an x- argument", q.consumerTimeout()))
	}
}

func (c *checker) checkIgnoredArguments(q *Queue) {
	for _, name := range slices.Sorted(maps.Keys(q.Arguments)) {
		s, known := settings[name]
		_, lacksPrefix := settings["x-"+fold(name)]
		switch {
		case slices.Contains(s.ignoredBy, q.Type) && slices.Contains(addedIn43, name) && !c.broker.before(quorumOnlySince):
			// checkQuorumOnlyArguments has worse to say of it.
		case slices.Contains(s.ignoredBy, q.Type):
			c.warn(&q.Origin, argumentKey(name), ruleIgnoredSetting, fmt.Sprintf("a %s queue ignores %s", q.Type, name), "remove it")
		case !known && (lacksPrefix || strings.HasPrefix(fold(name), "x-")):
			c.warn(&q.Origin, argumentKey(name), ruleUnknownArgument, fmt.Sprintf("RabbitMQ stores %q and does nothing with it", name),
				c.suggest(name, maps.Keys(settings), "remove it, or ignore this rule if a plugin reads it"))
		}
	}
	// A policy that does this to a queue with a dead queue is a policy conflict.
	if s := c.settings[q.Name]; s.DeadLetterStrategy.Value == arg.AtLeastOnce && !s.AtLeastOnce() && (q.DeadLetter.Mode != Auto || !s.Overflow.ByPolicy()) {
		c.warn(&q.Origin, argumentKey(arg.DeadStrategy), ruleIgnoredSetting,
			"at-least-once works only with a dead-letter exchange and overflow: reject-publish", "add what is missing, or remove the strategy")
	}
}
