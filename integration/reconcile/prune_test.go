package reconcile_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

var (
	prune         = reconcile.ApplyOptions{Prune: true}
	pruneBindings = reconcile.ApplyOptions{PruneBindings: true}
	quorumQueue   = amqp.Table{"x-queue-type": "quorum"}
)

func TestPruneBindingsTouchesOnlyDeclaredQueues(t *testing.T) {
	s := newSite(t)
	const text = `
owns: ["*"]
queues:
  q: {dead_letter: none, bindings: [{exchange: amq.match, headers: {type: AAA}}]}
  legacy: {external: true}`
	s.declare("legacy", nil, "legacy")
	s.declare("theirs", nil, "theirs")
	s.apply(text)
	want := s.names()

	ch := s.channel()
	require.NoError(t, ch.QueueBind("q", "a/b %+#~", "amq.topic", false, nil))
	// Over AMQP, each of these could be removed only with an integer of its own width.
	for _, n := range []any{int32(1), int64(1), int16(2)} {
		require.NoError(t, ch.QueueBind("q", "a/b %+#~", "amq.match", false, amqp.Table{"n": n}))
	}
	s.refuse(text, reconcile.ApplyOptions{}, "--prune-bindings is needed to remove binding amq.topic -> q")
	s.applyWith(text, pruneBindings)
	require.Equal(t, want, s.names())
}

func TestAutoDeleteExchangeSurvivesLosingItsLastBinding(t *testing.T) {
	s := newSite(t)
	const text = "exchanges: {x: {type: fanout, auto_delete: true}}\nqueues: {q: {dead_letter: none, bindings: [%s]}}"
	s.apply(fmt.Sprintf(text, "{exchange: x}"))
	s.applyWith(fmt.Sprintf(text, ""), pruneBindings)
	require.Equal(t, []string{"exchange x", "queue q"}, s.names())
}

func TestPruneRemovesWhatIsOwnedAndNothingElse(t *testing.T) {
	s := newSite(t)
	const rest = "\nowns: [app.*]\n"
	s.apply(`
exchanges: {app.dlx: {type: fanout}, app.x: {type: topic}, app.shared: {type: topic}, other.x: {type: topic}}
queues:
  app.a/b: {retry: {delays: [1h]}, bindings: [{exchange: app.x, keys: [a]}, {exchange: other.x, keys: [a]}]}
  app.stream: {type: stream}
  other.q: {dead_letter: {exchange: app.dlx}, bindings: [{exchange: app.shared, keys: [a]}]}
  app.dlq: {dead_letter: none, bindings: [{exchange: app.dlx}]}
policies: {app.p: {pattern: ^none$, definition: {max-length: 1}}, other.p: {pattern: ^none$, definition: {max-length: 1}}}`)
	_, err := s.channel().QueueDeclare("app.private", false, false, true, false, nil)
	require.NoError(t, err)
	before := s.names()
	require.Empty(t, s.apply(rest).Changes)
	require.Empty(t, s.applyWith(rest, pruneBindings).Changes)
	require.Equal(t, before, s.names())

	s.applyWith(rest, prune)
	require.ElementsMatch(t, []string{
		"exchange other.x", "queue other.q", "policy other.p", "queue app.stream",
		"exchange app.shared", "app.shared -> other.q a", "exchange app.dlx", "app.dlx -> app.dlq", "queue app.dlq",
	}, s.names())
	require.Contains(t, s.api(http.MethodGet, "queues/{}", nil), "app.private")
}

func TestPruneKeepsQueuesInUse(t *testing.T) {
	s := newSite(t)
	const text = `owns: ["*"]`
	s.apply(`queues: {parent: {}}`)
	s.publish("parent.in", "", 1)
	for _, name := range []string{"ready", "unacked", "consumed", "late", "empty"} {
		s.declare(name+".quorum", quorumQueue, name)
		s.declare(name+".classic", nil, name)
	}
	s.declare("stuck", amqp.Table{
		"x-queue-type": "quorum", "x-message-ttl": int64(1), "x-overflow": "reject-publish",
		"x-dead-letter-exchange": "nowhere", "x-dead-letter-strategy": "at-least-once",
	}, "stuck")
	for _, key := range []string{"ready", "unacked", "stuck"} {
		s.publish("amq.topic", key, 1)
	}
	for _, kind := range []string{".quorum", ".classic"} {
		_, got, err := s.channel().Get("unacked"+kind, false)
		require.NoError(t, err)
		require.True(t, got)
		s.consume("consumed" + kind)
	}
	before := s.names()

	ch := s.channel()
	arriveLate := sync.OnceFunc(func() {
		assert.NoError(t, ch.Publish("", "late.quorum", false, false, amqp.Publishing{}))
		assert.NoError(t, ch.Publish("", "late.classic", false, false, amqp.Publishing{}))
	})
	done, err := s.reconciler(text).Apply(t.Context(), reconcile.ApplyOptions{Prune: true, Progress: func(_ reconcile.Change, step reconcile.Step) {
		if step == reconcile.StepUnbound {
			arriveLate()
		}
	}})
	require.ErrorIs(t, err, reconcile.ErrInUse)
	require.ErrorContains(t, err, "queue consumed.quorum: it has consumers")
	require.ErrorContains(t, err, "queue stuck: it holds messages")
	require.Equal(t, []string{"remove queue empty.classic", "remove queue empty.quorum"}, lines(done))
	removed := []string{"queue empty.classic", "queue empty.quorum", "amq.topic -> empty.classic empty", "amq.topic -> empty.quorum empty"}
	require.ElementsMatch(t, before, append(s.names(), removed...), "the others keep their bindings and their dead queue")
}

func TestRemovedRetryQueueDrainsFirst(t *testing.T) {
	s := newSite(t)
	s.apply(`queues: {q: {dead_letter: none, retry: {delays: [3s, 1h]}}}`)
	s.publish("q.retry.3s.in", "", 4)
	s.publish("q.retry.1h.in", "", 1)

	const after = "owns: [q.*]\nqueues: {q: {dead_letter: none}}"
	require.NotContains(t, lines(s.plan(after)), "remove binding q.in -> q", "the way back from the retry queues is still needed")
	done := s.applyWith(after, prune)
	require.Contains(t, lines(done), "remove queue q.retry.3s")
	require.ElementsMatch(t, []string{
		"queue q", "exchange q.in", "q.in -> q", "queue q.retry.1h", "exchange q.retry.1h.in", "q.retry.1h.in -> q.retry.1h",
	}, s.names())
	s.awaitReady("q", 4)

	_, err := s.channel().QueuePurge("q.retry.1h", false)
	require.NoError(t, err)
	testbed.Eventually(t, "the retry queue counts as empty", func() bool { return s.status(after)[0].Retrying == 0 })
	s.applyWith(after, prune)
	require.Equal(t, []string{"queue q"}, s.names())
}

func TestWhatProgramsDeclareForThemselvesIsNotDrift(t *testing.T) {
	s := newSite(t)
	const text = `
owns: ["*"]
exchanges: {tasks: {type: topic}}
queues: {work: {type: classic, dead_letter: none, bindings: [{exchange: tasks, keys: [work]}]}}`
	s.apply(text)
	ch := s.channel()
	for name, kind := range map[string]string{
		"celery": "direct", "work": "direct", "celeryev": "topic", "celery.pidbox": "fanout", "reply.celery.pidbox": "direct",
		"celery_delayed_0": "topic", "celery_delayed_delivery": "topic", "work.requeue.abcdefgh2345": "fanout",
		"work.crash.all.1": "fanout", "amqproute.beat": "fanout",
	} {
		require.NoError(t, ch.ExchangeDeclare(name, kind, true, false, false, false, nil))
	}
	for _, name := range []string{"celery", "celeryev.1", "w@host.celery.pidbox", "celery_delayed_0", "amqproute.beat.state"} {
		s.declare(name, nil)
	}
	for _, b := range [][3]string{
		{"celery", "celery", "celery"}, {"work", "work", "work"}, {"work", "celery", "celery"}, {"work", "#.work", "tasks"},
		{"celeryev.1", "#", "celeryev"}, {"w@host.celery.pidbox", "", "celery.pidbox"}, {"work", "", "work.requeue.abcdefgh2345"},
	} {
		require.NoError(t, ch.QueueBind(b[0], b[1], b[2], false, nil))
	}
	require.NoError(t, ch.ExchangeBind("tasks", "#.work", "celery_delayed_delivery", false, nil))

	before := s.names()
	require.Equal(t, "[keep queue celery]", fmt.Sprint(s.plan(text).Extra))
	require.Empty(t, s.applyWith(text, prune).Changes)
	require.Equal(t, before, s.names())
}

func TestPruneKeepsAQueueThatGetsDeadLettersThroughABuiltInExchange(t *testing.T) {
	s := newSite(t)
	deadLetters := func(exchange, key string) amqp.Table {
		return amqp.Table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key}
	}
	const text = "owns: [app.*]\nqueues: {q: {dead_letter: none, bindings: [{exchange: amq.topic, keys: [q]}]}}"
	s.apply(text)
	s.declare("theirs.a", deadLetters("", "app.by-name"))
	s.declare("app.by-name", deadLetters("", "app.further"))
	s.declare("app.further", nil)
	s.declare("theirs.b", deadLetters("amq.topic", "dead"))
	s.declare("app.by-binding", nil, "dead")
	s.declare("theirs.c", amqp.Table{"x-dead-letter-exchange": ""}, "app.by-own-key")
	s.declare("app.by-own-key", nil)
	want := s.names()
	s.declare("app.unused", deadLetters("", "app.unused.dead"))
	s.declare("app.unused.dead", nil)
	require.NoError(t, s.channel().QueueBind("q", "extra", "amq.topic", false, nil))
	require.True(t, s.plan(text).Drifted())

	s.applyWith(text, prune)
	require.Equal(t, want, s.names())
}
