//go:build unix

package chaos_test

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

// A fault breaks something while messages flow, sees that it has had its
// effect, and mends it.
type fault struct {
	name   string
	strike func(*arena, *rand.Rand)
}

var faults = []fault{
	{"kill -9 of every broker node", (*arena).killCluster},
	{"kill -9 of the queue's leader", (*arena).killLeader},
	{"kill -9 of a consumer", func(a *arena, _ *rand.Rand) { a.restart(true, victim) }},
	{"kill -9 of a consumer inside its handlers", (*arena).killBusyConsumer},
	{"kill -9 of a publisher", func(a *arena, _ *rand.Rand) { a.restart(false, victim) }},
	{"cut links", func(a *arena, _ *rand.Rand) { a.breakLinks((*faultproxy.Proxy).Cut) }},
	{"links cut while confirms are held", (*arena).cutHeldConfirms},
	{"half-open links", func(a *arena, _ *rand.Rand) { a.breakLinks((*faultproxy.Proxy).HalfOpen) }},
	{"stalled links", (*arena).stallLinks},
	{"memory alarm", (*arena).raiseAlarm},
	{"full queue", (*arena).fillQueue},
}

func (a *arena) killCluster(*rand.Rand) {
	var kills, restarts errgroup.Group
	for _, node := range a.cluster.Nodes {
		kills.Go(func() error { node.Kill(); return nil })
	}
	a.must(kills.Wait())
	for _, node := range a.cluster.Nodes {
		restarts.Go(func() error { return node.Restart(a.Context()) })
	}
	a.must(restarts.Wait())
}

// killLeader restarts the node only once messages flow through the other two.
func (a *arena) killLeader(*rand.Rand) {
	leader := a.leader()
	leader.Kill()
	a.awaitFlow()
	a.must(leader.Restart(a.Context()))
}

var leaderLine = regexp.MustCompile(`(?m)^` + queue + `\s+(\S+@\S+)`)

func (a *arena) leader() (leader *rabbitnode.Node) {
	a.until("the queue has a leader", func() bool {
		out, _ := a.cluster.Nodes[0].Control(a.Context(), "list_queues", "name", "leader")
		if match := leaderLine.FindStringSubmatch(out); match != nil {
			if i := slices.IndexFunc(a.cluster.Nodes, func(n *rabbitnode.Node) bool { return n.Name == match[1] }); i >= 0 {
				leader = a.cluster.Nodes[i]
			}
		}
		return leader != nil
	})
	return leader
}

func (a *arena) killBusyConsumer(*rand.Rand) {
	w, enough := &a.consumers[victim], int64(1)
	if a.role.AckFirst {
		enough = ackFirstPrefetch + 1
	}
	w.paused.Store(true)
	a.until("the consumer is inside its handlers", func() bool { return w.holding.Load() >= enough })
	a.restart(true, victim)
}

func (a *arena) eachProxy(do func(*faultproxy.Proxy)) {
	for _, proxy := range a.proxies {
		do(proxy)
	}
}

// breakLinks returns once the workers have made as many new connections as there are of them.
func (a *arena) breakLinks(how func(*faultproxy.Proxy)) {
	accepted := func() (n int) {
		a.eachProxy(func(p *faultproxy.Proxy) { n += p.Accepted() })
		return n
	}
	before := accepted()
	a.eachProxy(how)
	a.until("the workers reconnect", func() bool { return accepted() >= before+len(a.processes) })
}

// cutHeldConfirms loses the confirms of messages that the broker has stored.
func (a *arena) cutHeldConfirms(random *rand.Rand) {
	a.eachProxy((*faultproxy.Proxy).StallReplies)
	pause(random, time.Second)
	a.breakLinks(func(p *faultproxy.Proxy) {
		p.Cut()
		p.Resume()
	})
}

// stallLinks lasts past the heartbeat timeout about half of the time.
func (a *arena) stallLinks(random *rand.Rand) {
	a.eachProxy((*faultproxy.Proxy).Stall)
	pause(random, 6*time.Second)
	a.eachProxy((*faultproxy.Proxy).Resume)
}

func (a *arena) raiseAlarm(random *rand.Rand) {
	node := a.cluster.Nodes[random.IntN(len(a.cluster.Nodes))]
	a.must(node.SetMemoryAlarm(a.Context(), true))
	a.until("both publishers report the alarm", func() bool {
		return a.publishers[survivor].blocked.Load() && a.publishers[victim].blocked.Load()
	})
	pause(random, 2*time.Second)
	a.must(node.SetMemoryAlarm(a.Context(), false))
}

func (a *arena) fillQueue(random *rand.Rand) {
	setPaused := func(paused bool) {
		a.consumers[survivor].paused.Store(paused)
		a.consumers[victim].paused.Store(paused)
	}
	before := a.publishers[survivor].rejected.Load()
	setPaused(true)
	a.until("the queue rejects messages", func() bool { return a.publishers[survivor].rejected.Load() > before })
	pause(random, 2*time.Second)
	setPaused(false)
}

// pause lets a fault last for a while, between a tenth of most and all of it.
func pause(random *rand.Rand, most time.Duration) {
	time.Sleep(most/10 + time.Duration(random.Int64N(int64(most*9/10))))
}
