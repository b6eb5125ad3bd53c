package reconcile

import (
	"fmt"

	"github.com/amqproute/amqproute/topology"
)

// checkTrimming refuses a policy that would cut a classic queue down to a new
// max-length although it asks to reject. The broker applies the limit before
// the overflow setting, and without a dead-letter exchange the surplus is gone.
func (r *run) checkTrimming(d *comparison) error {
	live := &d.live.Objects
	present := live.Resolver()
	ch := &channel{conn: r.conn}
	defer ch.close()
	var reasons []string
	for i := range live.Queues {
		q := &live.Queues[i]
		if q.Type != topology.Classic {
			continue
		}
		before, after := present.Queue(*q), d.policies.resolver.Queue(*q)
		limit := after.MaxLength.Value
		if !after.MaxLength.IsSet() || !after.RejectsWhenFull() || after.DeadLetterExchange.IsSet() ||
			before.RejectsWhenFull() && before.MaxLength.IsSet() && before.MaxLength.Value == limit {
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
