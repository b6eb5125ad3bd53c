package topology

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// PolicyConflict is a policy setting that defeats a retry, delay or dead queue,
// or by which a policy from outside the file deletes the messages of a queue.
type PolicyConflict struct {
	Queue  string
	Policy string
	// Operator is set if Policy is an operator policy.
	Operator bool
	// Key is the setting, and Effect what it does to the queue.
	Key, Effect string
	// Drops is set if messages can be lost, or hidden from whoever looks for them.
	// Without it they come early or changed, or are lost only in a rare case.
	Drops bool
}

// Source returns the setting at fault.
func (c PolicyConflict) Source() Source {
	if c.Operator {
		return Source{FromOperatorPolicy, c.Policy, c.Key}
	}
	return Source{FromPolicy, c.Policy, c.Key}
}

// String says what is wrong in one sentence.
func (c PolicyConflict) String() string { return describeHarm(c.Source(), c.Queue, c.Effect) }

// Fix says how the policy's owner ends the conflict.
func (c PolicyConflict) Fix() string {
	return fmt.Sprintf("remove %s, or narrow the pattern so that it does not match ^%s$", c.Key, regexp.QuoteMeta(c.Queue))
}

// PolicyConflicts returns, queue by queue, the conflicts that the given policies
// and operator policies would cause, less those that the file accepts. Pass all
// that the vhost will have, the file's included. The error is that of
// [Resolver.Err], and the conflicts are good without it.
func (t *Topology) PolicyConflicts(policies, operatorPolicies []PolicyObject) ([]PolicyConflict, error) {
	resolver := (&Objects{Policies: policies, OperatorPolicies: operatorPolicies}).Resolver()
	return t.policyConflicts(resolver), resolver.Err()
}

func (t *Topology) policyConflicts(resolver *Resolver) (conflicts []PolicyConflict) {
	if len(resolver.policies.all)+len(resolver.operatorPolicies.all) == 0 {
		return nil
	}
	for _, q := range t.objects.Queues {
		if q.External {
			continue
		}
		first := len(conflicts)
		note := func(s Source, effect string, drops bool) {
			repeated := slices.ContainsFunc(conflicts[first:], func(c PolicyConflict) bool { return c.Source() == s })
			if s.ByPolicy() && !repeated && !t.Accepts(s) {
				conflicts = append(conflicts, PolicyConflict{q.Name, s.Policy, s.Layer == FromOperatorPolicy, s.Key, effect, drops})
			}
		}
		for _, s := range resolver.QueueOutcomes(q) {
			if q.Generated() {
				harmToGeneratedQueue(q, s, note)
			} else {
				t.harmToDeclaredQueue(t.queues[q.Name], s, note)
			}
		}
	}
	return conflicts
}

// noteHarm takes a setting that harms a queue, and passes over one that no policy gives.
type noteHarm func(s Source, effect string, drops bool)

// harmToDeclaredQueue leaves out the loss that the file chooses with a policy of
// its own, which is for the rules of [Check] to point out.
func (t *Topology) harmToDeclaredQueue(q *Queue, s QueueSettings, note noteHarm) {
	if q.DeadLetter.Mode == Auto || t.IsForeign(s.Overflow.Source) {
		harmToDeadLettering(s, note)
	}
	for _, l := range s.losses() {
		// Without the policy, such a queue would drop messages at least as soon.
		raisesLimit := l.kind == lossByDeliveryLimit && q.Arguments[arg.DeliveryLimit] == nil && s.DeliveryLimit.Value >= defaultDeliveryLimit
		if t.IsForeign(l.Source) {
			note(l.Source, l.effect, l.kind != lossAtRestart && l.kind != lossByRetention && !raisesLimit)
		}
	}
}

func harmToDeadLettering(s QueueSettings, note noteHarm) {
	if s.DeadLetterExchange.IsSet() && s.DeadLetterStrategy.Value == arg.AtLeastOnce && !s.AtLeastOnce() {
		note(s.Overflow.Source, "turns at-least-once dead-lettering off, so messages can be dropped on the way", true)
	}
}

func harmToGeneratedQueue(q QueueObject, s QueueSettings, note noteHarm) {
	harmToDeadLettering(s, note)
	note(s.Expires.Source, "deletes the queue with its messages, since it has no consumer", true)
	if q.Role != RoleDead {
		note(s.DeadLetterKey.Source, "replaces the routing key of the messages that wait there", false)
		if s.MessageTTL.ByPolicy() && q.Name != RelayQueue(q.Owner) { // whose messages are due already
			note(s.MessageTTL.Source, "cuts its delay to "+FormatDuration(s.MessageTTL.Value), false)
		}
		return
	}
	note(s.MessageTTL.Source, "expires parked messages", true)
	if s.DropsWhenFull() {
		note(s.limitSource(), "drops the oldest parked messages unless overflow is reject-publish", true)
	}
	if limit := s.DeliveryLimit; limit.ByPolicy() {
		note(limit.Source, fmt.Sprintf("drops a parked message once it has been listed more than %d times", limit.Value), true)
	}
	if s.hidesReturns() {
		note(s.DelayedRetry.Source, "hides parked messages from the next list or replay once they have been listed", true)
	}
}

// Doubts describes what the broker does with a queue of the file, unknown to the
// file, where that is not amqproute's to refuse: the settings by which an external
// queue deletes messages, and a dead_letter: policy that no policy backs. live is
// the queue as the broker has it, or will.
func (t *Topology) Doubts(resolver *Resolver, live QueueObject) (doubts []string) {
	q, declared := t.queues[live.Name]
	if !declared || !q.External && q.DeadLetter.Mode != ByPolicy {
		return nil
	}
	s := resolver.Queue(live)
	if q.DeadLetter.Mode == ByPolicy && !s.DeadLetterExchange.IsSet() {
		doubts = append(doubts, fmt.Sprintf("%s: %s", unbackedMessage(q), unbackedFix))
	}
	for _, l := range s.losses() {
		if q.External && l.IsSet() && l.kind != lossAtRestart && l.kind != lossByRetention && !t.Accepts(l.Source) && !slices.Contains(q.ignored, ruleMessageLoss) {
			doubts = append(doubts, fmt.Sprintf("%s: ask the queue's owner, or give it ignore: [%s]", describeHarm(l.Source, q.Name, l.effect), ruleMessageLoss))
		}
	}
	return doubts
}

const unbackedFix = "add a policy with dead-letter-exchange, or write dead_letter: auto"

func unbackedMessage(q *Queue) string {
	return fmt.Sprintf("queue %q has dead_letter: policy, and no policy gives it a dead-letter exchange", q.Name)
}
