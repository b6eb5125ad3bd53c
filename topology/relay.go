package topology

import (
	"time"

	"github.com/amqproute/amqproute/internal/delayheader"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// When a full queue refuses a retry, the broker offers it again only after three
// minutes. So a queue that can be full gets a second set of retry queues, which
// end in a relay queue. Consumers move the messages from there as soon as there
// is room. A consumer that may not read the relay queue uses the plain retry queues.
const (
	relayedSuffix = ".relayed"
	relaySuffix   = retryInfix + "due"
	// relayTTL is how long a message waits for a consumer to move it. The broker
	// then takes over, in case the queue's remaining consumers are of another kind.
	relayTTL = time.Hour

	// A policy's limit of this size is taken for a provider's safety net, which is
	// not worth doubling the retry queues of a whole vhost for.
	safetyNetMessages = 1_000_000
	safetyNetBytes    = 1 << 30
)

// RelayQueue names the queue in which a queue's retries wait for room, if the broker has one.
func RelayQueue(queue string) string { return queue + relaySuffix }

// Relayed names the twin of a retry queue that ends in the relay queue.
func Relayed(retryQueue string) string { return retryQueue + relayedSuffix }

// MayRelay reports whether a queue has a relay queue wherever it can be full.
func (t *Topology) MayRelay(q *Queue) bool {
	const longestSuffix = len(".retry.3649d23h59m59s999ms" + relayedSuffix + inletSuffix)
	return (len(q.Retry.Delays) > 0 || t.MaxDelay > 0) && q.HasInlet() && q.Type != Stream && len(q.Name)+longestSuffix <= maxName
}

// CanBeFull reports whether the file gives the queue a limit at which it refuses messages.
func (q *Queue) CanBeFull() bool { return q.canBeFull }

func canBeFull(s QueueSettings) bool {
	reachable := func(limit Setting[int64], safetyNet int64) bool {
		return limit.IsSet() && (!limit.ByPolicy() || limit.Value < safetyNet)
	}
	// With reject-publish-dlx, each try that found the queue full would park a copy.
	return s.RejectsWhenFull() && s.Overflow.Value == arg.RejectPublish && (reachable(s.MaxLength, safetyNetMessages) || reachable(s.MaxBytes, safetyNetBytes))
}

// RelayObjects returns what a broker needs besides [Topology.Objects], for the
// queues that can be full there although the file does not show it.
func (t *Topology) RelayObjects(onBroker func(*Queue) QueueSettings) *Objects {
	o := &Objects{}
	for _, q := range t.Queues {
		if !q.canBeFull && t.MayRelay(q) && canBeFull(onBroker(q)) {
			o.addRelay(t, q)
		}
	}
	return o
}

func (o *Objects) addRelay(t *Topology, q *Queue) {
	relay, purpose := RelayQueue(q.Name), Purpose{RoleRetry, q.Name}
	o.addWaitingQueue(relay, relayTTL, Inlet(q.Name), purpose)
	o.addInlet(relay, purpose)
	for _, delay := range q.RetryDelays() {
		plain, _ := q.RetryQueue(delay)
		o.addWaitingQueue(Relayed(plain), delay, Inlet(relay), purpose)
		o.addInlet(Relayed(plain), purpose)
	}
	if t.MaxDelay > 0 {
		o.addDelayBinding(DelaySorter, relay, matchAll(delayheader.DueQueue, relay), purpose)
	}
}
