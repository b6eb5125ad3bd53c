package reconcile

import (
	"fmt"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// Overdue describes retries or delayed messages whose time has come, and which
// have not reached their queue. Under load a few are overdue for a moment.
type Overdue struct {
	// Queue is the generated queue in which they wait.
	Queue    string `json:"queue"`
	Messages int    `json:"messages"`
	// Reason says what they wait for.
	Reason string `json:"reason"`
}

// overdueIn returns what is overdue in a generated queue, if anything is.
func overdueIn(q *management.Totals, n count) (o Overdue, found bool) {
	const again = "; the broker tries again every three minutes"
	owner, generated := new(queueObject(q.Queue)).GeneratedFor()
	if _, role := topology.ReadGeneratedName(q.Name); !generated || role == topology.RoleDead {
		return o, false
	}
	o = Overdue{Queue: q.Name, Messages: n.leaving}
	_, isLevel := topology.DelayLevel(q.Name)
	switch {
	case q.Name == topology.RelayQueue(owner):
		o.Messages, o.Reason = n.total(), fmt.Sprintf("queue %s is full, or none of its Go consumers runs", owner)
	case isLevel:
		o.Reason = "their next queue is full or missing" + again
	case owner == "":
		o.Reason = "no queue is bound to receive them, or one is full" + again
	case topology.IsDueQueue(q.Name):
		o.Reason = fmt.Sprintf("queue %s, or another that takes the same messages, is full or missing", owner) + again
	default:
		o.Reason = fmt.Sprintf("queue %s is full or missing", owner) + again
	}
	return o, o.Messages > 0
}
