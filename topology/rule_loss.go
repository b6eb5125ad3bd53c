package topology

import (
	"fmt"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// checkLoss reports the settings with which a queue loses confirmed messages.
func (c *checker) checkLoss() {
	for _, q := range c.Queues {
		if q.External {
			continue
		}
		s := c.settings[q.Name]
		for _, l := range s.losses() {
			c.reportLoss(q, s, l)
		}
		if q.AutoDelete {
			c.warn(&q.Origin, "auto_delete", ruleMessageLoss, fmt.Sprintf("the broker deletes queue %q with its messages when its last consumer leaves", q.Name),
				"remove auto_delete"+orIgnore)
		} else if !q.Durable {
			c.warn(&q.Origin, "durable", ruleMessageLoss, fmt.Sprintf("queue %q and its messages are gone when its node restarts", q.Name), "remove durable"+orIgnore)
		}
		if q.Type == Quorum && q.DeadLetter.Mode == Auto && s.DeadLetterStrategy.Value != arg.AtLeastOnce {
			c.warn(&q.Origin, "overflow", ruleMessageLoss,
				"the broker can drop a message on its way to the dead queue, because at-least-once dead-lettering is off",
				"remove overflow and x-dead-letter-strategy, whose defaults turn it on")
		}
	}
}

const orIgnore = ", or add ignore: [" + ruleMessageLoss + "] to the queue if its messages may be lost"

func (c *checker) reportLoss(q *Queue, s QueueSettings, l loss) {
	at, message := argumentKey(l.Key), describeHarm(l.Source, q.Name, l.effect)
	switch l.kind {
	case lossByQueueExpiry:
		c.warn(&q.Origin, at, ruleMessageLoss, message, "remove "+l.Key+orIgnore)
	case lossByTTL:
		c.warn(&q.Origin, at, ruleMessageLoss, message, "write dead_letter: auto"+orIgnore)
	case lossByOverflow:
		c.warn(&q.Origin, at, ruleMessageLoss, message, "set overflow to reject-publish, or write dead_letter: auto"+orIgnore)
	case lossAtRestart:
		c.warn(&q.Origin, at, ruleMessageLoss,
			"a classic queue that is over its limit when the broker restarts drops the excess, even with reject-publish", "make it a quorum queue")
	case lossByRetention:
		// Retention is how a stream is meant to be bounded, unless a policy for all kinds of queue brings it along.
		if l.Layer == FromPolicy && l.Key == arg.PolicyKey(arg.MaxBytes) && c.policies[l.Policy].ApplyTo != Stream.policyTarget() {
			c.warn(&q.Origin, at, ruleMessageLoss, message, "narrow the policy, or give it apply_to: streams if it is meant for them")
		}
	case lossByDeliveryLimit:
		if l.IsSet() || !c.broker.before(version{4, 0, 0}) {
			c.warn(&q.Origin, "dead_letter", ruleDeliveryLimit,
				fmt.Sprintf("queue %q drops a message that is returned more than %d times, as in a crash loop, since it has no dead-letter exchange", q.Name, s.DeliveryLimit.Value),
				fmt.Sprintf("write dead_letter: auto, or delivery_limit: %d to keep such messages in the queue", beyondReach))
		}
	}
}
