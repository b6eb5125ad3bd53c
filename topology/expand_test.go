package topology_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/topology"
)

func TestQueueArguments(t *testing.T) {
	t.Parallel()
	const safe = "dead-letter-strategy=at-least-once overflow=reject-publish queue-type=quorum"
	for keys, want := range map[string]string{
		"":                                       "dead-letter-exchange=q.dead.in delivery-limit=1000 " + safe,
		"delivery_limit: 3":                      "dead-letter-exchange=q.dead.in delivery-limit=3 " + safe,
		"delivery_limit: unset":                  "dead-letter-exchange=q.dead.in " + safe,
		"overflow: drop-head":                    "dead-letter-exchange=q.dead.in delivery-limit=1000 overflow=drop-head queue-type=quorum",
		"type: classic":                          "dead-letter-exchange=q.dead.in queue-type=classic",
		"type: stream, max_bytes: 1KiB":          "max-length-bytes=1024 queue-type=stream",
		"external: true":                         "queue-type=quorum",
		"dead_letter: none, ttl: 50d":            "message-ttl=4320000000 queue-type=quorum",
		"dead_letter: none, max_length: 0":       "max-length=0 overflow=reject-publish queue-type=quorum",
		"dead_letter: {exchange: x, key: k}":     "dead-letter-exchange=x dead-letter-routing-key=k " + safe,
		"dead_letter: none, retry: {delays: 1s}": "queue-type=quorum",
		"dead_letter: none, max_length: 5, overflow: unset":         "max-length=5 queue-type=quorum",
		"dead_letter: {exchange: x}, overflow: unset":               "dead-letter-exchange=x queue-type=quorum",
		"dead_letter: {exchange: x, strategy: unset}":               "dead-letter-exchange=x overflow=reject-publish queue-type=quorum",
		"dead_letter: none, single_active_consumer: false":          "queue-type=quorum single-active-consumer=false",
		"dead_letter: none, arguments: {x-max-length: 5, x-own: a}": "max-length=5 overflow=reject-publish own=a queue-type=quorum",
	} {
		var got []string
		for name, value := range queue(t, keys).Arguments {
			got = append(got, fmt.Sprintf("%s=%v", strings.TrimPrefix(name, "x-"), value))
		}
		equal(t, keys, slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(want)))
	}
}

func TestGeneratedNames(t *testing.T) {
	t.Parallel()
	const dead, retry = "q.dead q.dead.in q.in", "q.dead q.dead.in q.in q.retry.1m30s q.retry.1m30s.in"
	for file, want := range map[string]string{
		"queues: {q: }": dead,
		"queues: {q: {retry: {delays: [90s, 1m30s]}}}":                                                    retry,
		"queues: {q: {retry: {delays: 90s}, dead_letter: none}}":                                          retry,
		"queues: {q: {retry: {delays: 90s}, external: true}}":                                             retry,
		"queues: {q: {retry: {delays: 1s}, dead_letter: {exchange: x}}}":                                  "q.in q.retry.1s q.retry.1s.in",
		"queues: {q: {dead_letter: none}}\nroutes: [{task: t, queue: q}]":                                 "q.in",
		"queues: {q: {dead_letter: none}}":                                                                "",
		"queues: {q: {retry: {delays: 90s}, max_length: 1}}":                                              "q.dead q.dead.in q.in q.retry.1m30s q.retry.1m30s.in q.retry.1m30s.relayed q.retry.1m30s.relayed.in q.retry.due q.retry.due.in",
		"queues: {q: {retry: {delays: 90s}, max_length: 1, type: classic, overflow: reject-publish-dlx}}": retry,
		"queues: {q: {external: true}, s: {type: stream}}":                                                "",
	} {
		var got []string
		objects := parse(t, file).Objects()
		for _, q := range objects.Queues {
			if q.Generated() {
				got = append(got, q.Name)
			}
		}
		for _, e := range objects.Exchanges {
			got = append(got, e.Name)
		}
		equal(t, file, strings.Join(slices.Sorted(slices.Values(got)), " "), want)
	}
}

func TestQueueRouteKeepsTheTaskAsKey(t *testing.T) {
	t.Parallel()
	router := parse(t, "queues: {q: }\nroutes: [{task: '#', queue: q}]").Router()
	exchange, key, _ := router.Resolve("a.b")
	equal(t, "route", router.AppendQueues([]string{exchange, key}, exchange, key, nil), []string{"q.in", "a.b", "q"})
}

// follow takes a message through the objects, as expiry would, and returns how
// long it waits on its way to each queue that keeps it.
func follow(topo *topology.Topology, exchange string, headers map[string]any) map[string]time.Duration {
	waits, queues := map[string]time.Duration{}, topo.Objects().Queues
	for _, name := range topo.Router().AppendQueues(nil, exchange, "key", headers) {
		q := queues[slices.IndexFunc(queues, func(q topology.QueueObject) bool { return q.Name == name })]
		ttl, expires := q.Arguments["x-message-ttl"].(int64)
		if !expires {
			waits[name] = 0
			continue
		}
		for end, wait := range follow(topo, fmt.Sprint(q.Arguments["x-dead-letter-exchange"]), headers) {
			waits[end] = wait + time.Duration(ttl)*time.Millisecond
		}
	}
	return waits
}

func TestDelayLadder(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 245)
	topo := parse(t, "delayed_delivery: {max: 30d}\nqueues: {plain: , bystander: , full: {max_length: 1}, "+long+": }")
	random := rand.New(rand.NewPCG(1, 2))
	delays := []time.Duration{0, 1, 250 * time.Millisecond, topo.MaxDelay}
	for range 100 {
		delays = append(delays, time.Duration(random.Int64N(int64(topo.MaxDelay))>>random.IntN(24)))
	}
	for _, d := range delays {
		exchange, headers, err := topo.Delay(d, []string{"plain", "full", long})
		if err != nil {
			t.Fatal(err)
		}
		waits := follow(topo, exchange, headers)
		equal(t, "queues reached", slices.Sorted(maps.Keys(waits)), []string{"full", long, "plain"})
		if wait := waits["plain"]; wait < d || wait >= d+250*time.Millisecond || waits["full"] != wait+time.Millisecond {
			t.Errorf("a delay of %v waits %v", d, waits)
		}
		for name := range headers {
			if len(name) > 255 {
				t.Fatalf("a header name has %d bytes", len(name))
			}
		}
	}

	exchange, headers, _ := topo.Delay(time.Second, nil)
	equal(t, "with no queue left", follow(topo, exchange, headers), map[string]time.Duration{topology.DelayDeadQueue: time.Second})
	if _, _, err := topo.Delay(topo.MaxDelay+1, nil); !errors.Is(err, topology.ErrDelayTooLong) {
		t.Errorf("past the maximum: %v", err)
	}
	if _, _, err := parse(t, "version: 1").Delay(time.Second, nil); !errors.Is(err, topology.ErrNoDelayedDelivery) {
		t.Errorf("without delayed_delivery: %v", err)
	}
}

// Waiting messages name these, so they are fixed.
func TestHashedNames(t *testing.T) {
	t.Parallel()
	equal(t, "names", []string{topology.DueQueue(""), topology.DueQueue("q"), topology.DelayMirror("tasks", "fanout")},
		[]string{"amqproute.delay.due.4oymiquy7qob", "amqproute.delay.due.ry24ftj36zsb", "amqproute.delay.requeue.5vy4tymlaohm"})
}
