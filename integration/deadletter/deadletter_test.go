package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const file = `
version: 1
exchanges:
  tasks: {type: topic}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}]}
  audit: {bindings: [{exchange: tasks, keys: ["#"]}], dead_letter: none}
  brief: {bindings: [{exchange: tasks, keys: [brief]}], ttl: 10ms}
  small: {type: classic, max_length: 3}
`

type fixture struct {
	*testing.T
	*deadletter.Client
	vhost   *brokertest.VHost
	channel *amqp.Channel
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func setUp(t *testing.T, yaml string) *fixture {
	t.Parallel()
	vhost := brokertest.New(t, must(topology.Parse("test.yaml", []byte(yaml))))
	conn := must(amqp.Dial(vhost.URL))
	t.Cleanup(func() { _ = conn.Close() })
	f := &fixture{t, must(deadletter.New(deadletter.Config{URL: vhost.URL})), vhost, must(conn.Channel())}
	f.check(f.channel.Confirm(false))
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) send(exchange, key string, p amqp.Publishing) *amqp.DeferredConfirmation {
	return must(f.channel.PublishWithDeferredConfirm(exchange, key, false, false, p))
}

// park parks messages 0 to n-1. Their keys alternate between sms.even and
// sms.odd, and every third failed with a timeout.
func (f *fixture) park(queue string, n int) {
	for i := range n {
		history := wire.History{Queue: queue, Attempts: 4, Reason: wire.ReasonFailed, Error: "refused", FailedAt: time.Now()}
		if i%3 == 0 {
			history.Error = "gateway timeout"
		}
		headers := amqp.Table{"tenant": "acme", wire.HeaderExchange: "tasks"}
		history.Record(headers)
		f.send(queue+".dead.in", []string{"sms.even", "sms.odd"}[i%2], amqp.Publishing{
			Body: []byte(strconv.Itoa(i)), Headers: headers, MessageId: fmt.Sprint("id", i),
		})
	}
	f.awaitDepth(queue+".dead", n)
}

func (f *fixture) depth(queue string) int {
	return must(move.Inspect(f.channel, queue)).Messages
}

func (f *fixture) awaitDepth(queue string, n int) {
	f.Helper()
	testbed.Eventually(f.T, fmt.Sprint(queue, " holds ", n), func() bool { return f.depth(queue) == n })
}

func (f *fixture) list(queue string, filter deadletter.Filter) (messages []*deadletter.Message) {
	f.Helper()
	f.check(f.List(f.Context(), queue, filter, func(m *deadletter.Message) error {
		messages = append(messages, m)
		return nil
	}))
	return messages
}

func (f *fixture) wantListed(filter deadletter.Filter, want []int) {
	f.Helper()
	var got []int
	for _, m := range f.list("sms", filter) {
		got = append(got, must(strconv.Atoi(string(m.Body))))
	}
	if !slices.Equal(got, want) {
		f.Fatalf("%+v listed %d: %.300s\nwant %d: %.300s", filter, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

// numbers returns those from 0 to n-1 that keep accepts, or all if it is nil.
func numbers(n int, keep func(int) bool) (list []int) {
	for i := range n {
		if keep == nil || keep(i) {
			list = append(list, i)
		}
	}
	return list
}

func TestListingNeverLosesOrReorders(t *testing.T) {
	const n = 3000
	f := setUp(t, file)
	f.park("sms", n)
	for _, limit := range []int{10, 5, 400, 0, 7, 2500, 0} {
		want := numbers(n, func(i int) bool { return limit == 0 || i < limit })
		f.wantListed(deadletter.Filter{Limit: limit}, want)
	}

	enough := errors.New("enough")
	if err := f.List(t.Context(), "sms", deadletter.Filter{}, func(*deadletter.Message) error { return enough }); !errors.Is(err, enough) {
		t.Fatalf("got %v, want the visitor's error", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	visited := 0
	err := f.List(ctx, "sms", deadletter.Filter{}, func(*deadletter.Message) error {
		if visited++; visited == 200 {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || visited != 200 {
		t.Fatalf("a cancelled listing visited %d and returned %v", visited, err)
	}
	f.wantListed(deadletter.Filter{}, numbers(n, nil))
}

func TestListingMoreOftenThanAnyDeliveryLimit(t *testing.T) {
	f := setUp(t, file)
	f.park("sms", 3)
	for range 25 {
		f.wantListed(deadletter.Filter{}, []int{0, 1, 2})
	}
}

func TestReadersAtOnceEachSeeEverything(t *testing.T) {
	f := setUp(t, file)
	f.park("sms", 500)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			next := 0
			err := f.List(t.Context(), "sms", deadletter.Filter{}, func(m *deadletter.Message) error {
				if string(m.Body) != strconv.Itoa(next) {
					return fmt.Errorf("message %s came in place %d", m.Body, next)
				}
				next++
				return nil
			})
			if err != nil || next != 500 {
				t.Errorf("saw %d: %v", next, err)
			}
		})
	}
	readers.Wait()
}

func TestFilters(t *testing.T) {
	f := setUp(t, file)
	f.park("sms", 12)
	f.wantListed(deadletter.Filter{Key: "*.odd"}, []int{1, 3, 5, 7, 9, 11})
	f.wantListed(deadletter.Filter{Key: "sms.odd", Error: "timeout"}, []int{3, 9})
	f.wantListed(deadletter.Filter{Error: "timeout", Limit: 2}, []int{0, 3})
	f.wantListed(deadletter.Filter{ID: "id7"}, []int{7})
	f.wantListed(deadletter.Filter{Match: func(m *deadletter.Message) bool { return len(m.Body) == 2 }}, []int{10, 11})
	for want, filter := range map[int]deadletter.Filter{12: {}, 5: {Limit: 5}, 4: {Error: "timeout"}, 0: {Key: "sms"}} {
		if got := must(f.Count(t.Context(), "sms.dead", filter)); got != want {
			t.Errorf("%+v counts %d, want %d", filter, got, want)
		}
	}

	m := f.list("sms", deadletter.Filter{})[4]
	if m.Attempts != 4 || m.Error != "refused" || m.Exchange != "tasks" || len(m.Headers) != 1 || m.FailedAt.IsZero() {
		t.Errorf("got %+v", m)
	}
	if n := must(f.Purge(t.Context(), "sms", deadletter.Filter{Ref: m.Ref()})); n != 1 {
		t.Errorf("purged %d by ref", n)
	}
	f.wantListed(deadletter.Filter{}, numbers(12, func(i int) bool { return i != 4 }))
}

func TestReplayReachesOnlyTheQueueThatFailed(t *testing.T) {
	const n = 3000
	f := setUp(t, file)
	f.park("sms", n)
	if got := must(f.Replay(t.Context(), "sms", deadletter.Filter{Error: "timeout"})); got != n/3 {
		t.Fatalf("replayed %d, want %d", got, n/3)
	}
	f.wantListed(deadletter.Filter{}, numbers(n, func(i int) bool { return i%3 != 0 }))
	if got := must(f.Replay(t.Context(), "sms", deadletter.Filter{Limit: 2})); got != 2 {
		t.Fatalf("replayed %d, want 2", got)
	}
	f.wantListed(deadletter.Filter{}, numbers(n, func(i int) bool { return i%3 != 0 && i > 2 }))
	must(f.Replay(t.Context(), "sms", deadletter.Filter{}))
	f.awaitDepth("sms", n)
	if audit, dead := f.depth("audit"), f.depth("sms.dead"); audit != 0 || dead != 0 {
		t.Errorf("audit holds %d and sms.dead %d", audit, dead)
	}
	d, _, err := f.channel.Get("sms", true)
	f.check(err)
	if h := wire.Recall(&d, "sms"); h.Attempts != 0 || h.Key != "sms.even" || h.Exchange != "tasks" || d.Headers["tenant"] != "acme" || d.MessageId != "id0" {
		t.Errorf("the first replayed message is %+v", d)
	}
}

func TestReplayKeepsWhatTheQueueRefuses(t *testing.T) {
	f := setUp(t, file)
	f.park("small", 10)
	n, err := f.Replay(t.Context(), "small", deadletter.Filter{})
	if n != 3 || !errors.Is(err, deadletter.ErrUndeliverable) || len(f.list("small", deadletter.Filter{})) != 7 {
		t.Fatalf("replayed %d into a queue of 3: %v", n, err)
	}
	must(f.channel.QueueDelete("small", false, false, false))
	n, err = f.Replay(t.Context(), "small", deadletter.Filter{})
	if n != 0 || !errors.Is(err, deadletter.ErrUndeliverable) || len(f.list("small", deadletter.Filter{})) != 7 {
		t.Fatalf("replayed %d into a deleted queue: %v", n, err)
	}
}

func TestWhatTheBrokerParkedShowsItsReason(t *testing.T) {
	f := setUp(t, file)
	f.send("tasks", "brief", amqp.Publishing{Body: []byte("late")})
	f.send("tasks", "sms.code", amqp.Publishing{Body: []byte("refused")}).Wait()
	d, _, err := f.channel.Get("sms", false)
	f.check(errors.Join(err, d.Reject(false)))
	for queue, want := range map[string][2]string{"brief": {"expired", "brief"}, "sms": {"rejected", "sms.code"}} {
		f.awaitDepth(queue+".dead", 1)
		m := f.list(queue, deadletter.Filter{})[0]
		if m.Reason != want[0] || !strings.Contains(m.Error, want[0]) || m.RoutingKey != want[1] || m.Exchange != "tasks" || m.Headers != nil {
			t.Errorf("got %+v", m)
		}
	}
}

func TestDelayedMessagesWhoseQueueWasDeleted(t *testing.T) {
	f := setUp(t, "version: 1\nqueues: {gone: {}}\ndelayed_delivery: {max: 1s}")
	exchange, headers, err := f.vhost.Topology.Delay(250*time.Millisecond, []string{"gone"})
	f.check(err)
	must(f.channel.QueueDelete("gone", false, false, false))
	f.send(exchange, "its.key", amqp.Publishing{Headers: headers})
	f.awaitDepth(topology.DelayDeadQueue, 1)

	if n, err := f.Replay(t.Context(), topology.DelayDeadQueue, deadletter.Filter{}); n != 0 || !errors.Is(err, deadletter.ErrUndeliverable) {
		t.Fatalf("replayed %d with the queue still gone: %v", n, err)
	}
	listed := f.list(topology.DelayDeadQueue, deadletter.Filter{})
	if len(listed) != 1 || listed[0].Reason != "undeliverable" || !strings.HasSuffix(listed[0].Error, ": gone") {
		t.Fatalf("listed %+v", listed)
	}

	must(f.channel.QueueDeclare("gone", true, false, false, false, nil))
	f.check(f.channel.QueueBind("gone", "", topology.DelayExit, false, amqp.Table{"amqproute-to-gone": true}))
	if n := must(f.Replay(t.Context(), topology.DelayDeadQueue, deadletter.Filter{})); n != 1 {
		t.Fatalf("replayed %d", n)
	}
	if d, ok, _ := f.channel.Get("gone", true); !ok || d.RoutingKey != "its.key" {
		t.Errorf("the queue got %+v", d)
	}
}

func TestSomeoneElsesDeadQueueIsLeftAlone(t *testing.T) {
	f := setUp(t, file)
	must(f.channel.QueueDeclare("audit.dead", true, false, false, false, amqp.Table{"x-queue-type": "quorum"}))
	for _, name := range []string{"audit", "audit.dead", "typo", strings.Repeat("x", 300)} {
		if _, err := f.Count(t.Context(), name, deadletter.Filter{}); !errors.Is(err, deadletter.ErrNoDeadQueue) {
			t.Errorf("%.20s: got %v", name, err)
		}
	}
}
