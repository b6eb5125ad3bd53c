//go:build unix

// Package chaos_test sends numbered messages through a three-node cluster while
// it kills processes and breaks links, and accounts for every message. Its short
// form, each fault once, runs with the other tests. `make chaos` runs the full one.
package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/amqproute/amqproute/deadletter"
)

var (
	leastMessages = flag.Int64("messages", 0, "go on until so many messages are confirmed")
	leastFaults   = flag.Int("faults", len(faults), "go on until so many faults have struck")
	rate          = flag.Int("rate", 600, "publish so many messages a second, at least 200")
	seed          = flag.Uint64("seed", 1, "decides the order of the faults and how long each lasts")
)

func TestNoConfirmedMessageIsLost(t *testing.T) {
	t.Parallel()
	a := newArena(t, 3, *rate, false)
	random := rand.New(rand.NewPCG(*seed, 0))

	// Every path has been taken once a message has been parked.
	a.until("a message is parked", func() bool { return len(a.parked()) > 0 })
	before := a.usage()

	struck, start := 0, time.Now()
	var order []int
	for ; struck < *leastFaults || a.confirmed() < *leastMessages; struck++ {
		if len(order) == 0 {
			order = random.Perm(len(faults))
		}
		f := faults[order[0]]
		order = order[1:]
		t.Logf("%4.0f s, %7d confirmed, fault %d: %s", time.Since(start).Seconds(), a.confirmed(), struck+1, f.name)
		f.strike(a, random)
		a.awaitFlow()
	}

	account := a.settleAccount()
	t.Logf("seed %d, %d faults, %v", *seed, struck, account)
	if len(account.lost) > 0 {
		t.Errorf("confirmed and lost: %v", account.lost[:min(len(account.lost), 100)])
	}
	a.checkNoGrowth(before)
}

// The same accounting must notice a consumer that acks a message before it handles it.
func TestAckingFirstIsCaughtLosingMessages(t *testing.T) {
	t.Parallel()
	a := newArena(t, 1, *rate, true)
	a.killBusyConsumer(nil)
	a.awaitFlow()

	account := a.settleAccount()
	t.Logf("acking first, 1 fault, %v", account)
	if len(account.lost) == 0 {
		t.Error("no message is reported lost, so the accounting proves nothing")
	}
}

// An account says what became of the confirmed messages.
type account struct {
	confirmed, handled int
	// duplicates counts successful runs of the handler beyond one for each message.
	duplicates int
	// parked counts, by reason, those in the dead queue that were never handled.
	parked map[string]int
	lost   []int64
}

func (c account) String() string {
	return fmt.Sprintf("%d confirmed: %d handled, parked %v, %d LOST; %d duplicates",
		c.confirmed, c.handled, c.parked, len(c.lost), c.duplicates)
}

// settleAccount stops the publishers and waits until every message is accounted
// for, or until the broker has long had none left to deliver.
func (a *arena) settleAccount() (c account) {
	a.finish.Store(true)
	a.until("every message is confirmed", func() bool {
		for n := range a.sent {
			if !a.messages[n].confirmed.Load() {
				return false
			}
		}
		return true
	})

	// Counts lag, and a delayed message is in none of them.
	const patience = 12 * time.Second
	lastBusy := time.Now()
	a.until("the broker has delivered all that it holds", func() bool {
		if !a.queueIsEmpty() {
			lastBusy = time.Now()
			return false
		}
		missing := len(c.lost)
		if c = a.account(); len(c.lost) != missing {
			lastBusy = time.Now()
		}
		return len(c.lost) == 0 || time.Since(lastBusy) > patience
	})
	return c
}

func (a *arena) queueIsEmpty() bool {
	statuses, err := a.reconciler.Status(a.Context())
	a.must(err)
	waiting := 0
	for _, s := range statuses {
		waiting += s.Ready + s.Unacked + s.Retrying
	}
	return waiting == 0
}

func (a *arena) account() account {
	c, reasons := account{parked: map[string]int{}}, a.parked()
	for n := range a.sent {
		m := &a.messages[n]
		if !m.confirmed.Load() {
			continue
		}
		c.confirmed++
		if runs := int(m.handled.Load()); runs > 0 {
			c.handled++
			c.duplicates += runs - 1
		} else if reason := reasons[n]; reason != "" {
			c.parked[reason]++
		} else {
			c.lost = append(c.lost, n)
		}
	}
	return c
}

// parked returns the reason of each message in the dead queue. Only one that
// always fails, or that was in hand when its process died, has cause to be there.
func (a *arena) parked() map[int64]string {
	client, err := deadletter.New(deadletter.Config{URL: a.cluster.URL()})
	a.must(err)
	reasons := map[int64]string{}
	a.must(client.List(a.Context(), queue, deadletter.Filter{}, func(m *deadletter.Message) error {
		n, err := numberOf(m.Body)
		if err == nil && !isHopeless(n) && m.Reason != "crashed" {
			err = fmt.Errorf("message %d is parked without cause: %s: %s", n, m.Reason, m.Error)
		}
		reasons[n] = m.Reason
		return err
	}))
	return reasons
}

// usage is what a process holds after a garbage collection.
type usage struct{ goroutines, heapKiB int64 }

// usage measures the two processes that are never killed.
func (a *arena) usage() map[string]usage {
	all := map[string]usage{}
	for name, w := range map[string]*worker{"publisher": &a.publishers[survivor], "consumer": &a.consumers[survivor]} {
		w.measure.Store(true)
		a.until("the "+name+" has measured itself", func() bool { return !w.measure.Load() })
		all[name] = usage{w.goroutines.Load(), w.heap.Load() >> 10}
	}
	return all
}

// checkNoGrowth allows for pool workers and buffers that are made on demand and
// bounded. A goroutine left behind by each reconnect, or ten bytes by each
// message, would pass these bounds in a full run.
func (a *arena) checkNoGrowth(before map[string]usage) {
	const spareGoroutines, spareHeapKiB = 8, 4 << 10
	var after map[string]usage
	defer func() { a.Logf("before the faults %+v; after them %+v", before, after) }()
	a.until("goroutines and memory are back at their starting level", func() bool {
		after = a.usage()
		for name, now := range after {
			if now.goroutines > before[name].goroutines+spareGoroutines || now.heapKiB > before[name].heapKiB+spareHeapKiB {
				return false
			}
		}
		return true
	})
}
