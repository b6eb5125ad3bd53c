package topology

import (
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// A broker does not record who made an object. These functions recognize the
// generated ones by their names and settings, also where no file implies them any more.

// ReadGeneratedName returns the queue for which a queue of this name would be
// generated, and its role. The role is [RoleDeclared] for any other name. The
// owner is empty for the queues of the delay ladder, its due queues included.
func ReadGeneratedName(queue string) (owner string, role Role) {
	_, isLevel := DelayLevel(queue)
	switch {
	case queue == DelayDeadQueue:
		return "", RoleDead
	case isLevel, IsDueQueue(queue):
		return "", RoleDelay
	}
	for _, generated := range []struct {
		suffix string
		role   Role
	}{{deadSuffix, RoleDead}, {relaySuffix, RoleRetry}, {dueSuffix, RoleDelay}} {
		if owner, ok := strings.CutSuffix(queue, generated.suffix); ok && owner != "" {
			return owner, generated.role
		}
	}
	if at := strings.LastIndex(queue, retryInfix); at > 0 {
		if _, err := ParseDuration(strings.TrimSuffix(queue[at+len(retryInfix):], relayedSuffix)); err == nil {
			return queue[:at], RoleRetry
		}
	}
	return "", RoleDeclared
}

// GeneratedFor reports whether a live queue has the name and the settings of a
// generated one, and for which queue. The owner is empty for the ladder's own.
func (q *QueueObject) GeneratedFor() (owner string, generated bool) {
	owner, role := ReadGeneratedName(q.Name)
	if role == RoleDeclared || q.Arguments[arg.DeliveryLimit] != unreachableLimit || q.Arguments[arg.Overflow] != arg.RejectPublish {
		return "", false
	}
	if IsDueQueue(q.Name) {
		owner, _ = q.Arguments[ForArgument].(string)
	}
	return owner, true
}

// OfDelayLadder reports whether an exchange is a level of the delay ladder, its exit, its sorter, its router or a mirror.
func (e *ExchangeObject) OfDelayLadder() bool {
	_, isLevel := DelayLevel(e.Name)
	return isLevel || e.Name == DelayExit || e.Name == DelaySorter || IsRouterOrMirror(e.Name)
}

// InletOf returns the queue whose [Inlet] an exchange is, going by its name and settings.
func (e *ExchangeObject) InletOf() (queue string, ok bool) {
	queue, ok = strings.CutSuffix(e.Name, inletSuffix)
	return queue, ok && queue != "" && e.Type == routing.Fanout && e.Durable && !e.AutoDelete && !e.Internal && len(e.Arguments) == 0
}

// DelayedByName returns the queue whose messages a binding takes by name from the
// end of the delay ladder. The binding leads to that queue, or to its [BufferQueue].
func (b *BindingObject) DelayedByName() (queue string, ok bool) {
	if b.Source == DelayExit && !b.ToExchange {
		for _, queue := range []string{b.Destination, strings.TrimSuffix(b.Destination, dueSuffix)} {
			if b.Arguments[DestinationHeader(queue)] != nil {
				return queue, true
			}
		}
	}
	return "", false
}

// IsDueQueue reports whether a name has the form that [DueQueue] gives.
func IsDueQueue(name string) bool { return strings.HasPrefix(name, dueQueuePrefix) }

// IsRouterOrMirror reports whether a name is [DelayRouter], or has the form that [DelayMirror] gives.
func IsRouterOrMirror(name string) bool { return strings.HasPrefix(name, requeuePrefix) }
