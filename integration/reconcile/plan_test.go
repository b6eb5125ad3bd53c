package reconcile_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// So many bindings are read exchange by exchange.
func TestPlanSeesEveryBindingOfALargeTopology(t *testing.T) {
	s := newSite(t)
	keys := make([]string, 600)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	text := fmt.Sprintf(`
exchanges: {"a/b %%": {type: direct}, "..": {type: direct, bindings: [{exchange: amq.fanout}]}}
queues: {q: {type: classic, dead_letter: none, bindings: [{exchange: "a/b %%", keys: [%s]}, {exchange: "..", keys: [k]}]}}`, strings.Join(keys, ","))
	s.apply(text)
	require.NoError(t, s.channel().QueueBind("q", "extra", "amq.topic", false, nil))
	require.Equal(t, []string{"remove binding amq.topic -> q (key extra)"}, lines(s.plan(text)))
}

func TestPlanCommand(t *testing.T) {
	s := newSite(t)
	const before = `
queues:
  q: {type: classic, dead_letter: none, ttl: 30s, bindings: [{exchange: amq.topic, keys: [a, b]}]}
  app.old: {dead_letter: none}
policies: {p: {pattern: ^none$, definition: {max-length: 1}}}`
	s.apply(before)
	s.declare("theirs", nil)
	s.publish("", "app.old", 1)
	s.declare("app.empty", nil)
	s.shell(before).Run("plan", "--exit-code").OK("= queue theirs, kept: owns does not cover it", "No changes")

	live := s.live()
	// The user may look, and do nothing else.
	sh := s.as("management", "^$").shell(`
owns: [app.*]
queues:
  q: {type: classic, dead_letter: none, ttl: 60s, bindings: [{exchange: amq.topic, keys: [a]}]}
  fresh: {dead_letter: none}
  absent: {external: true}
policies: {p: {pattern: ^none$, definition: {max-length: 2}}}`)
	s.publish("amq.topic", "a", 3)
	sh.Run("plan", "--exit-code").Exits(2, `! queue q (3 messages), needs --migrate
    x-message-ttl 30000 -> 60000
    pause any program that publishes to it through the default exchange
+ queue fresh (quorum)
? queue absent
    it is external and does not exist: have its owner declare it first
~ policy p
    max-length 1 -> 2
- binding amq.topic -> q (key b), needs --prune-bindings

Not in the file:
- queue app.empty (0 messages), needs --prune
`, "1 to create, 1 to update, 1 to migrate, 1 to remove, 1 missing.")
	plan := clitest.JSON[reconcile.Plan](sh.Run("plan", "--json").OK())
	require.Equal(t, []reconcile.Difference{{Setting: "x-message-ttl", Live: "30000", Wanted: "60000"}}, plan.Changes[0].Differences)
	require.Equal(t, live, s.live())
}

func TestQueueTypeDoesNotDependOnTheVHostDefault(t *testing.T) {
	s := newSite(t)
	s.api(http.MethodPut, "vhosts/{}", map[string]string{"default_queue_type": "quorum"})
	s.apply(`queues: {q: {type: classic, dead_letter: none}}`)
	require.EqualValues(t, "classic", s.live().Queues[0].Type)
}

func TestPolicyThatDropsMessagesIsRefused(t *testing.T) {
	t.Parallel()
	const text = `queues: {q: {retry: {delays: [1m]}}}`
	policy := func(pattern, key string, value any) map[string]any {
		return map[string]any{"pattern": pattern, "apply-to": "queues", "definition": map[string]any{key: value}}
	}
	for name, tc := range map[string]struct {
		path   string
		policy map[string]any
		want   string
	}{
		"expiry":    {"policies", policy(".*", "expires", 1000), `policy "theirs" sets expires on queue "q"`},
		"overflow":  {"policies", policy(`\.retry\.`, "overflow", "drop-head"), `sets overflow on queue "q.retry.1m"`},
		"lookahead": {"policies", policy(`^(?!amq\.)`, "message-ttl", 3600000), `sets message-ttl on queue "q.dead"`},
		"operator":  {"operator-policies", policy("dead$", "message-ttl", 10), `operator policy "theirs" sets message-ttl on queue "q.dead"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.api(http.MethodPut, tc.path+"/{}/theirs", tc.policy)
			s.refuse(text, reconcile.ApplyOptions{}, tc.want)
			s.as("management", "^$").shell(text).Run("plan", "--exit-code").Fails(tc.want)
		})
	}
	t.Run("added later, then outranked or pruned", func(t *testing.T) {
		s := newSite(t)
		s.apply(text)
		s.api(http.MethodPut, "policies/{}/theirs", policy("dead$", "message-ttl", 1000))
		s.refuse(text, prune, "q.dead")
		require.Empty(t, s.plan(text+"\npolicies: {ours: {pattern: dead$, priority: 1, definition: {queue-leader-locator: balanced}}}").Hazards)
		require.Equal(t, []string{"remove policy theirs"}, lines(s.applyWith(text+"\nowns: [theirs]", prune)))
	})
}

func TestPolicyThatWouldTrimAClassicQueueIsRefused(t *testing.T) {
	const text = "queues: {q: {type: classic, dead_letter: none, bindings: [{exchange: amq.topic, keys: [a]}]}}"
	capped := func(limit string) string {
		return text + "\npolicies: {cap: {pattern: ^q$, definition: {overflow: reject-publish, max-length: " + limit + "}}}"
	}
	s := newSite(t)
	s.apply(text)
	s.publish("amq.topic", "a", 10)
	s.refuse(capped("2"), reconcile.ApplyOptions{}, "queue q holds 10 messages")
	s.apply(capped("10"))
	s.awaitReady("q", 10)
}

func TestAMQPOnly(t *testing.T) {
	s := newSite(t)
	const text = `queues: {q: {ttl: 30s, retry: {delays: [5s]}, bindings: [{exchange: amq.topic, keys: [a]}]}}`
	// Nothing answers at this address of the management API.
	blind := []string{"apply", "--amqp-only", "--management-url", s.ManagementURL + "/absent"}
	require.Contains(t, s.shell(text).Run(blind...).OK("+ queue q (quorum)").Stderr, "not verified")
	require.Empty(t, s.plan(text).Changes)

	require.NoError(t, s.channel().QueueUnbind("q", "a", "amq.topic", amqp.Table{}))
	s.shell(text).Run(blind...).OK()
	require.Empty(t, s.plan(text).Changes)

	only := reconcile.ApplyOptions{AMQPOnly: true}
	s.refuse(`queues: {fresh: {}, q: {ttl: 60s}}`, only, "queue q has other settings", "x-message-ttl")
	s.refuse(`queues: {fresh: {}, theirs: {external: true}}`, only, "queue theirs: it is external")
	s.refuse(`policies: {p: {pattern: ^none$, definition: {max-length: 1}}}`, only, "policy p needs the management API")
	for _, flag := range []string{"--migrate", "--prune", "--prune-bindings"} {
		s.shell(text).Run(append(blind, flag)...).Fails("need the management API")
	}
}
