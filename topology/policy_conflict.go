package topology

import (
	"cmp"
	"fmt"
	"regexp"
	"time"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// PolicyConflict is a policy setting that defeats a retry, delay or dead queue.
type PolicyConflict struct {
	Queue  string
	Policy string
	// Operator is set if Policy is an operator policy.
	Operator bool
	// Key is the setting, and Effect what it does to the queue.
	Key, Effect string
	// Drops is set if messages can be lost, and not merely come early or changed.
	Drops bool
}

// String says what is wrong in one sentence.
func (c PolicyConflict) String() string {
	kind := "policy"
	if c.Operator {
		kind = "operator policy"
	}
	return fmt.Sprintf("%s %q sets %s on queue %q, which %s", kind, c.Policy, c.Key, c.Queue, c.Effect)
}

// Fix says how to end the conflict.
func (c PolicyConflict) Fix() string {
	return fmt.Sprintf("remove %s, or narrow the pattern so that it does not match ^%s$", c.Key, regexp.QuoteMeta(c.Queue))
}

// PolicyConflicts returns, for each queue of the topology, the first way in which
// the given policies and operator policies would defeat its retries, its delays
// or its dead queue. Pass all that the vhost will have, the file's included.
// The error is that of [PolicySet.Err], and the conflicts are good without it.
func (t *Topology) PolicyConflicts(policies, operatorPolicies []PolicyObject) ([]PolicyConflict, error) {
	regular, operator := NewPolicySet(policies), NewPolicySet(operatorPolicies)
	return t.policyConflicts(regular, operator), cmp.Or(regular.Err(), operator.Err())
}

func (t *Topology) policyConflicts(regular, operator *PolicySet) []PolicyConflict {
	var conflicts []PolicyConflict
	for _, q := range t.objects.Queues {
		if !q.Generated() && (q.External || t.queues[q.Name].DeadLetter.Mode != Auto) {
			continue
		}
		var worst PolicyConflict
		for _, p := range orNone(regular.ForQueue(q)) {
			for _, o := range orNone(operator.ForQueue(q)) {
				if c := (policyPair{p, o}).conflict(q); worst.Key == "" || c.Drops && !worst.Drops {
					worst = c
				}
			}
		}
		if worst.Key != "" {
			conflicts = append(conflicts, worst)
		}
	}
	return conflicts
}

func orNone(policies []*PolicyObject) []*PolicyObject {
	if len(policies) == 0 {
		return []*PolicyObject{{}}
	}
	return policies
}

// policyPair is what applies to one queue: an operator policy on top of a policy.
type policyPair struct{ regular, operator *PolicyObject }

// get returns the value in force. Of two numbers the lower wins, and otherwise
// the operator's.
func (p policyPair) get(key string) (content any, fromOperator bool) {
	ours, theirs := p.regular.Definition[key], p.operator.Definition[key]
	a, ourNumber := ours.(int64)
	b, theirNumber := theirs.(int64)
	if theirs == nil || ourNumber && theirNumber && a >= 0 && (a < b || b < 0) {
		return ours, false
	}
	return theirs, true
}

func (p policyPair) has(key string) bool {
	content, _ := p.get(key)
	return content != nil
}

// lowers reports whether the pair sets a number below the queue's own argument.
func (p policyPair) lowers(q QueueObject, key string) (int64, bool) {
	content, _ := p.get(key)
	n, set := content.(int64)
	own, _ := q.Arguments["x-"+key].(int64)
	return n, set && n >= 0 && n < own
}

func (p policyPair) conflict(q QueueObject) PolicyConflict {
	key, effect, drops := p.harm(q)
	c := PolicyConflict{Queue: q.Name, Policy: p.regular.Name, Key: key, Effect: effect, Drops: drops}
	if _, c.Operator = p.get(key); c.Operator {
		c.Policy = p.operator.Name
	}
	return c
}

func (p policyPair) harm(q QueueObject) (key, effect string, drops bool) {
	overflow, _ := p.get("overflow") // on a quorum queue, it beats the argument
	switch {
	case q.Arguments[arg.DeadStrategy] == arg.AtLeastOnce && overflow != nil && overflow != arg.RejectPublish:
		return "overflow", "turns at-least-once dead-lettering off, so messages can be dropped on the way", true
	case !q.Generated():
		return "", "", false
	case p.has("expires"):
		return "expires", "deletes the queue with its messages, since it has no consumer", true
	case q.Role == RoleDead:
		return p.harmToDeadQueue(q, cmp.Or(overflow, q.Arguments[arg.Overflow]) == arg.RejectPublish)
	case p.has("dead-letter-routing-key"):
		return "dead-letter-routing-key", "replaces the routing key of the messages that wait there", false
	}
	if ttl, lower := p.lowers(q, "message-ttl"); lower {
		return "message-ttl", "cuts its delay to " + FormatDuration(time.Duration(ttl)*time.Millisecond), false
	}
	return "", "", false
}

func (p policyPair) harmToDeadQueue(q QueueObject, rejects bool) (key, effect string, drops bool) {
	if p.has("message-ttl") {
		return "message-ttl", "expires parked messages", true
	}
	for _, key := range []string{"max-length", "max-length-bytes"} {
		if p.has(key) && !rejects {
			return key, "drops the oldest parked messages unless overflow is reject-publish", true
		}
	}
	if limit, lower := p.lowers(q, "delivery-limit"); lower {
		return "delivery-limit", fmt.Sprintf("drops a parked message once it has been listed more than %d times", limit), true
	}
	return "", "", false
}
