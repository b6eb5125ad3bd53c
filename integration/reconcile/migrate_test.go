package reconcile_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// bound is a queue q with no generated objects. Its verb takes more settings.
const bound = `queues: {q: {dead_letter: none, bindings: [{exchange: amq.topic, keys: [a]}], %s}}`

func queueWith(settings string) string { return fmt.Sprintf(bound, settings) }

// keepPublishing publishes until the test ends or stop is called, which returns how many were confirmed.
func (s *site) keepPublishing(exchange, key string) (stop func() int) {
	ch, done, confirmed := s.channel(), make(chan struct{}), 0
	var sending sync.WaitGroup
	sending.Go(func() {
		for {
			confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
			if assert.NoError(s.t, err) && confirm.Wait() {
				confirmed++
			}
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceValue(func() int { close(done); sending.Wait(); return confirmed })
	s.t.Cleanup(func() { stop() })
	return stop
}

// consume acks a queue's messages until the test ends.
func (s *site) consume(queue string) <-chan amqp.Delivery {
	deliveries, err := s.channel().Consume(queue, "", true, false, false, false, nil)
	require.NoError(s.t, err)
	return deliveries
}

// requireUndone requires that a migration stops, with the old queue as it was.
func (s *site) requireUndone(before, after string, opts reconcile.ApplyOptions, reason string) {
	s.t.Helper()
	_, err := s.reconciler(after).Apply(s.t.Context(), opts)
	require.ErrorContains(s.t, err, reason)
	require.ErrorContains(s.t, err, "back in service")
	require.Empty(s.t, s.plan(before).Changes)
	s.requireTidy()
}

func TestMigrationKeepsMessagesAsTheyWere(t *testing.T) {
	s := newSite(t)
	const text = `
queues:
  q: {type: classic, dead_letter: {exchange: amq.fanout}}
  parked: {type: classic, dead_letter: none, bindings: [{exchange: amq.fanout}], %s}
  other: {type: classic, dead_letter: none, bindings: [{exchange: amq.direct, keys: [other]}]}`
	s.apply(fmt.Sprintf(text, ""))
	ch := s.channel()
	s.publish("", "q", 1)
	d, _, err := ch.Get("q", false)
	require.NoError(t, err)
	require.NoError(t, d.Reject(false))
	s.awaitReady("parked", 1)
	sent := amqp.Publishing{
		Body: []byte{0, 255}, MessageId: "id", CorrelationId: "c", ReplyTo: "r", ContentType: "a/b", Priority: 4,
		Expiration: "600000", Timestamp: time.Unix(1700000000, 0), Headers: amqp.Table{"n": int32(7), "CC": []any{"other"}},
	}
	require.NoError(t, ch.Publish("amq.fanout", "the.key", false, false, sent))
	s.awaitReady("parked", 2)

	after := fmt.Sprintf(text, "ttl: 7d")
	require.Equal(t, 2, *s.plan(after).Changes[0].Messages)
	s.applyWith(after, migrate)
	deliveries := s.consume("parked")
	dead, got := <-deliveries, <-deliveries
	require.Equal(t, "rejected", wire.Inspect(&dead, "q").Reason)
	require.Equal(t, "the.key", got.RoutingKey)
	require.Equal(t, amqp.Table{"n": int32(7), "CC": []any{"other"}, wire.HeaderExchange: "amq.fanout"}, got.Headers)
	require.Equal(t, sent, amqp.Publishing{
		Body: got.Body, MessageId: got.MessageId, CorrelationId: got.CorrelationId, ReplyTo: got.ReplyTo, ContentType: got.ContentType,
		Priority: got.Priority, Expiration: got.Expiration, Timestamp: got.Timestamp, Headers: sent.Headers,
	})
	s.awaitReady("other", 0)
}

func TestMigrationOfOddNames(t *testing.T) {
	s := newSite(t)
	names := append([]string{strings.Repeat("long", 63)}, oddNames...)
	text := func(ttl string) string {
		var queues strings.Builder
		for _, name := range names {
			fmt.Fprintf(&queues, "  %[1]q: {type: classic, dead_letter: none, ttl: %[2]s, bindings: [{exchange: amq.match, headers: {to: %[1]q}}, "+
				"{exchange: amq.direct, keys: [%[1]q]}]}\n", name, ttl)
		}
		return "queues:\n" + queues.String()
	}
	s.apply(text("30m"))
	for _, name := range names {
		s.publish("amq.direct", name, 2)
	}
	require.Len(t, s.applyWith(text("60m"), migrate).Changes, len(names))
	for _, name := range names {
		s.awaitReady(name, 2)
	}
	s.requireTidy()
}

func TestMigrationPausesAtMost32Queues(t *testing.T) {
	s := newSite(t)
	const queues = 33
	text := func(ttl string) string {
		var all strings.Builder
		for i := range queues {
			fmt.Fprintf(&all, "  q%d: {type: classic, dead_letter: none, ttl: %s}\n", i, ttl)
		}
		return "queues:\n" + all.String()
	}
	s.apply(text("30m"))
	var mu sync.Mutex
	seen, opts := map[reconcile.Step]int{}, migrate
	opts.Progress = func(_ reconcile.Change, step reconcile.Step) {
		mu.Lock()
		defer mu.Unlock()
		seen[step]++
		assert.LessOrEqual(t, seen[reconcile.StepPrepared]-seen[reconcile.StepRestored], 32)
	}
	s.applyWith(text("60m"), opts)
	require.Equal(t, queues, seen[reconcile.StepReturned])
	s.requireTidy()
}

func TestMigrationAddsAndPrunesBindingsInTheSameRun(t *testing.T) {
	s := newSite(t)
	s.declare("q", nil, "old")
	s.publish("amq.topic", "old", 3)
	s.applyWith(`queues: {q: {retry: {delays: [5s]}, bindings: [{exchange: amq.topic, keys: [new]}]}}`,
		reconcile.ApplyOptions{Migrate: true, PruneBindings: true})
	require.Subset(t, s.names(), []string{"amq.topic -> q new", "q.in -> q", "queue q.dead"})
	s.awaitReady("q", 3)
}

func TestSingleActiveConsumerFinishesTheBacklog(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("single_active_consumer: true"))
	deliveries := s.consume("q")
	s.publish("amq.topic", "a", 1)
	<-deliveries
	stop := s.keepPublishing("amq.topic", "a")
	s.applyWith(queueWith("single_active_consumer: true, ttl: 1h"), migrate)
	confirmed := stop()
	// The consumer must have got the rest.
	for missing := confirmed - s.ready("q"); missing > 0; missing-- {
		select {
		case _, ok := <-deliveries:
			require.True(t, ok, "%d messages are lost", missing)
		case <-time.After(time.Minute):
			t.Fatalf("%d messages are lost", missing)
		}
	}
}

func TestMigrationStopsForAMessageThatIsNeverAcked(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			before := queueWith("type: " + kind)
			s.apply(before)
			s.publish("amq.topic", "a", 5)
			ch := s.channel()
			_, _, err := ch.Get("q", false)
			require.NoError(t, err)
			s.requireUndone(before, queueWith("ttl: 1h"), reconcile.ApplyOptions{Migrate: true, DrainTimeout: time.Second}, "stayed with consumers")
			require.NoError(t, ch.Close())
			s.awaitReady("q", 5)
		})
	}
}

func TestOldQueueStaysIfTheNewOneCannotBeDeclared(t *testing.T) {
	s := newSite(t)
	before := queueWith("type: classic")
	s.apply(before)
	// There is room for the queue, the lock and the holding queue.
	s.api(http.MethodPut, "vhost-limits/{}/max-queues", map[string]int{"value": 3})
	s.requireUndone(before, queueWith("type: quorum"), migrate, "refuses a trial of the new queue")
}

func TestBacklogOverTheNewLimit(t *testing.T) {
	s := newSite(t)
	before := queueWith("type: classic")
	s.apply(before)
	s.publish("amq.topic", "a", 20)
	s.refuse(queueWith("max_length: 19"), migrate, "backlog of 20 messages is over the new limit of 19")

	// The count of bytes lags, so this may be found in part of them, or only once they are moved.
	_, err := s.reconciler(queueWith("max_bytes: 100")).Apply(t.Context(), migrate)
	require.ErrorContains(t, err, "bytes is over the new limit of 100")
	require.Empty(t, s.plan(before).Changes)
	s.awaitReady("q", 20)
}

func TestMessagesComeBackNoFasterThanThereIsRoom(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"max_length: 10", "max_bytes: 70"} {
		t.Run(limit, func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith("type: classic"))
			after := queueWith("type: classic, overflow: drop-head, " + limit)
			s.killAt(after, reconcile.StepDeclared, nil)
			s.publish("amq.topic", "a", 25)

			_, err := s.reconciler(after).Apply(t.Context(), reconcile.ApplyOptions{Migrate: true, DrainTimeout: time.Second})
			require.ErrorIs(t, err, reconcile.ErrUnfinished)
			require.ErrorContains(t, err, "no room for the last 15 messages")
			deliveries := s.consume("q")
			s.applyWith(after, migrate)
			for range 25 {
				<-deliveries
			}
		})
	}
}

func TestUnsafeMigrationsAreRefused(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		before, after, reason string
		prepare               func(*site)
	}{
		"from a stream": {before: "type: stream", after: "type: quorum", reason: "stream"},
		"to a stream":   {before: "type: quorum", after: "type: stream", reason: "stream"},
		"auto-delete":   {before: "type: classic, auto_delete: true", after: "type: classic", reason: "auto-delete"},
		"policy on the holding queue": {before: "type: classic", after: "type: quorum", reason: `policy "all" would set message-ttl`, prepare: func(s *site) {
			s.api(http.MethodPut, "policies/{}/all", map[string]any{"pattern": ".*", "definition": map[string]int{"message-ttl": 1000}})
		}},
		"header without a value": {before: "type: classic", after: "type: quorum", reason: "without a value", prepare: func(s *site) {
			require.NoError(s.t, s.channel().QueueBind("q", "", "amq.match", false, amqp.Table{"present": nil}))
		}},
		"dead letters by the default exchange": {before: "type: classic", after: "type: quorum", reason: "queue later holds messages", prepare: func(s *site) {
			s.declare("later", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
			s.publish("", "later", 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.apply(queueWith(tc.before))
			if tc.prepare != nil {
				tc.prepare(s)
			}
			require.Contains(t, s.plan(queueWith(tc.after)).Changes[0].Refusal, tc.reason)
			s.refuse(queueWith(tc.after), reconcile.ApplyOptions{Migrate: true, PruneBindings: true}, tc.reason)
		})
	}
}

func TestNamesThatTheManagementAPICannotAddressAreRefused(t *testing.T) {
	s := newSite(t)
	const text = `queues: {"..": {type: classic, dead_letter: none, ttl: %s}}`
	s.apply(fmt.Sprintf(text, "1h"))
	s.refuse(fmt.Sprintf(text, "2h")+`
policies: {".": {pattern: ^none$, definition: {max-length: 1}}}`, migrate, "queue ..: it cannot be migrated", "policy .: the management API")
}

func TestMigrationOutlastsAProgramThatRedeclaresTheOldQueue(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("type: classic"))
	s.publish("amq.topic", "a", 10)
	ch := s.channel()
	redeclare := sync.OnceFunc(func() {
		_, err := ch.QueueDeclare("q", true, false, false, false, nil)
		assert.NoError(t, err)
	})
	s.applyWith(queueWith("type: quorum"), reconcile.ApplyOptions{Migrate: true, Progress: func(_ reconcile.Change, step reconcile.Step) {
		if step == reconcile.StepDeleted {
			redeclare()
		}
	}})
	s.awaitReady("q", 10)
}

func TestTerminalAsksBeforeMigrating(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("type: classic"))
	run := s.shell(queueWith("type: quorum")).Terminal("apply", "--migrate")
	run.Await("[y/N]")
	run.Type("n\n")
	run.Wait().Exits(1, "default exchange", "nothing was changed")
	require.Empty(t, s.plan(queueWith("type: classic")).Changes)
}

func TestOurSingleActiveConsumerFollowsAMigration(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("single_active_consumer: true"))
	topo, err := topology.Parse("topology.yaml", []byte("version: 1\n"+queueWith("single_active_consumer: true")))
	require.NoError(t, err)
	c, err := consumer.New(consumer.Config{URL: s.URL, Topology: topo, Limit: 2, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	var handled atomic.Int32
	c.Handle("q", func(context.Context, *consumer.Message) error { handled.Add(1); return nil })
	done := make(chan error, 1)
	go func() { done <- c.Run(t.Context()) }()
	s.publish("amq.topic", "a", 1)
	testbed.Eventually(t, "the first message is handled", func() bool { return handled.Load() == 1 })

	s.applyWith(queueWith("single_active_consumer: true, ttl: 1h"), migrate)
	s.publish("amq.topic", "a", 1)
	testbed.Eventually(t, "the second message is handled", func() bool { return handled.Load() == 2 })
	require.NoError(t, <-done)
}
