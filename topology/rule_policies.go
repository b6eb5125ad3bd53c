package topology

import (
	"fmt"
	"maps"
	"slices"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

func (c *checker) checkPolicies() {
	if len(c.Policies) == 0 {
		return
	}
	set := c.resolver.policies
	for _, p := range c.Policies {
		c.checkDefinition(p)
	}
	// The first object that shows a fault of a policy stands for all the others.
	type fault struct{ policy, rule string }
	reported := map[fault]bool{}
	once := func(severity Severity, policy, key, rule, message, fix string) {
		if f := (fault{policy, rule}); !reported[f] {
			reported[f] = true
			c.flag(severity, &c.policies[policy].Origin, key, rule, message, fix)
		}
	}
	shadowed := func(kind, name string, candidates []*PolicyObject) {
		for _, p := range candidates[min(len(candidates), 1):] {
			if message, fix := shadowing(candidates[0], p); message != "" {
				once(SeverityWarning, p.Name, "", ruleShadowedPolicy, fmt.Sprintf("on %s %q, %s", kind, name, message), fix)
			}
		}
	}
	for _, e := range c.Exchanges {
		shadowed("exchange", e.Name, set.matching(e.Name, "exchanges"))
	}
	for _, q := range c.objects.Queues {
		if q.Generated() {
			continue
		}
		shadowed("queue", q.Name, set.queueCandidates(q))
		for _, p := range set.matching(q.Name, "queues", q.Type.policyTarget()) {
			if key := p.keyUnfitFor(q.Type); key != "" {
				once(SeverityWarning, p.Name, "definition", ruleIgnoredSetting,
					fmt.Sprintf("the broker skips this whole policy on %q, because a %s queue has no %s", q.Name, q.Type, key),
					"narrow apply_to or the pattern, or remove "+key)
			}
		}
	}
	for _, conflict := range c.policyConflicts(c.resolver) {
		once(SeverityError, conflict.Policy, "pattern", rulePolicyConflict, conflict.String(), conflict.Fix())
	}
	for _, p := range set.all {
		if err := p.err(); err != nil {
			c.fail(&c.policies[p.Name].Origin, "pattern", ruleRefused, "the pattern cannot be evaluated: "+err.Error(),
				`write a regular expression, not a glob: '^billing\.' matches the names that begin with "billing."`)
		}
	}
}

// shadowing says what is lost where both policies match and the first one wins.
func shadowing(winner, loser *PolicyObject) (message, fix string) {
	if winner.Priority == loser.Priority {
		return fmt.Sprintf("this policy ties with %q, and the broker may apply either", winner.Name), "give them different priorities"
	}
	lost := slices.DeleteFunc(slices.Sorted(maps.Keys(loser.Definition)), func(key string) bool { return winner.Definition[key] != nil })
	if len(lost) == 0 { // an override of the same keys is what priorities are for
		return "", ""
	}
	return fmt.Sprintf("policy %q takes the place of this one, and does not set %s", winner.Name, quoteAll(lost)),
		fmt.Sprintf("policies do not merge: repeat the keys in %q", winner.Name)
}

func (c *checker) checkDefinition(p *Policy) {
	for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
		s, isArgument := settings["x-"+key]
		_, known := policyKeyTypes[key]
		_, hasPrefix := settings[key]
		switch {
		case hasPrefix:
			c.fail(&p.Origin, "definition", ruleRefused, fmt.Sprintf("RabbitMQ refuses %s in a policy", key), "policy keys have no x- prefix")
		case !known && slices.Contains([]string{arg.QueueType, arg.MaxPriority, arg.SingleActive}, "x-"+key):
			c.fail(&p.Origin, "definition", ruleRefused, "a policy cannot set "+key, "set it on each queue, or under defaults")
		case !known && !isArgument:
			c.warn(&p.Origin, "definition", ruleUnknownArgument, fmt.Sprintf("RabbitMQ refuses the policy key %q unless a plugin adds it", key),
				c.suggest(key, maps.Keys(policyKeyTypes), "remove it, or ignore this rule if a plugin reads it"))
		case isArgument && !s.form.accepts(p.Definition[key]):
			c.fail(&p.Origin, "definition", ruleRefused, "RabbitMQ refuses this value for "+key, "write "+s.form.description)
		}
	}
}
