package reconcile

import (
	"fmt"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// checkTrimming refuses a policy that would cut a classic queue down to a new
// max-length although it asks to reject. The broker applies the limit before
// the overflow setting, and without a dead-letter exchange the surplus is gone.
func (r *run) checkTrimming(d *comparison) error {
	live := &d.live.Objects
	present := &policies{regularSet: topology.NewPolicySet(live.Policies), operatorSet: d.policies.operatorSet}
	ch := &channel{conn: r.conn}
	defer ch.close()
	var reasons []string
	for i := range live.Queues {
		q := &live.Queues[i]
		if q.Type != topology.Classic || len(d.policies.on(q)) == 0 {
			continue
		}
		before, after := present.settings(q), d.policies.settings(q)
		limit, limited := after[arg.MaxLength].(int64)
		if !limited || after[arg.Overflow] != arg.RejectPublish || after[arg.DeadExchange] != nil ||
			before[arg.Overflow] == arg.RejectPublish && before[arg.MaxLength] == limit {
			continue
		}
		state, err := ch.inspect(q.Name)
		if err != nil && !refused(err) { // it may be gone, or another connection's own
			return err
		}
		if int64(state.Messages) > limit {
			reasons = append(reasons, fmt.Sprintf("queue %s holds %d messages, and the broker would cut it down to the policy's max-length of %d: drain it first", q.Name, state.Messages, limit))
		}
	}
	return refusal(reasons)
}
