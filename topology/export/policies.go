package export

import (
	"slices"

	"github.com/amqproute/amqproute/topology"
)

// deadLettersByPolicy reports whether a queue is to be written with dead_letter:
// policy. One with a dead queue of its own is not, since consumers park there.
func (x *exporter) deadLettersByPolicy(q topology.QueueObject, f *folding) bool {
	_, hasDeadQueue := f.owners[queue(q.Name+".dead")]
	return !hasDeadQueue && x.resolver.Queue(q).DeadLetterExchange.ByPolicy()
}

// foldPolicyDeadLetters corrects the guess that a queue with retries and no
// dead-letter argument has a dead queue: under dead_letter: policy it has none.
func (x *exporter) foldPolicyDeadLetters(f *folding) {
	exists := make(map[string]bool, len(x.Live.Objects.Queues))
	for _, q := range x.Live.Objects.Queues {
		exists[q.Name] = true
	}
	for _, q := range x.Live.Objects.Queues {
		if dead := q.Name + ".dead"; len(f.delays[q.Name]) > 0 && !exists[dead] && x.resolver.Queue(q).DeadLetterExchange.ByPolicy() {
			delete(f.owners, queue(dead))
			delete(f.owners, exchange(topology.Inlet(dead)))
		}
	}
}

// acceptHazards accepts what the operator policies would drop, which no file can
// change and which would stop every plan. It reports whether it found anything new.
func (x *exporter) acceptHazards(topo *topology.Topology) (found bool) {
	// Plan reports a pattern that cannot be evaluated.
	conflicts, _ := topo.PolicyConflicts(x.Live.Objects.Policies, x.Live.Objects.OperatorPolicies)
	for _, c := range conflicts {
		known := slices.ContainsFunc(x.accepted, func(a topology.PolicyConflict) bool { return a.Source() == c.Source() })
		if c.Operator && c.Drops && !known {
			x.accepted, found = append(x.accepted, c), true
		}
	}
	return found
}
