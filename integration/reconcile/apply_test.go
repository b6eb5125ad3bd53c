package reconcile_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const everything = `
exchanges:
  tasks: {type: topic, alternate: lost}
  lost: {type: fanout, internal: true}
  regions: {type: headers, arguments: {owner: ops, weight: 1.5}}
  reports: {type: direct, durable: false}
  broadcast: {type: fanout, bindings: [{exchange: tasks, keys: [cache.flush]}]}
queues:
  sms:
    bindings: [{exchange: tasks, keys: ["sms.*", ""]}, {exchange: amq.topic, keys: [sms]}]
    retry: {delays: [5s, 1m]}
    max_length: 1000
  audit:
    type: classic
    ttl: 7d
    max_priority: 5
    dead_letter: none
    arguments: {x-team: {name: ops, ids: [1, 2, 300], none: {}}, x-note: "ünï"}
    bindings:
      - {exchange: regions, match: all, headers: {region: eu, tier: 1, ratio: 1.0, paid: true}}
      - {exchange: regions, match: any, headers: {region: eu, tier: "1"}}
      - {exchange: lost}
  scratch: {type: classic, durable: false, auto_delete: true, dead_letter: none, bindings: [{exchange: broadcast}]}
  history: {type: stream, bindings: [{exchange: reports, keys: [pdf]}]}
policies:
  cap: {pattern: "^audit$", apply_to: queues, priority: 3, definition: {max-length-bytes: 5000000000}}
delayed_delivery: {max: 2s}`

func TestApplyCreatesEverythingOnce(t *testing.T) {
	s := newSite(t)
	require.Subset(t, lines(s.apply(everything)), []string{
		"create exchange tasks", "create queue sms.retry.1m", "create queue sms.dead", "create policy cap",
		"create binding tasks -> sms (key sms.*)", "create binding tasks -> exchange broadcast (key cache.flush)",
	})
	require.Empty(t, s.apply(everything).Changes)

	s.publish("tasks", "sms.code", 2)
	s.publish("tasks", "nobody.listens", 3)
	s.awaitReady("sms", 2)
	s.awaitReady("audit", 3)
}

func TestLongTTLKeepsItsValue(t *testing.T) {
	s := newSite(t)
	s.apply(`queues: {archive: {ttl: 50d, arguments: {x-expires: 5184000000}}}`)
	stored := s.api(http.MethodGet, "queues/{}/archive?disable_stats=true", nil)
	require.Contains(t, stored, `"x-message-ttl":4320000000`)
	require.Contains(t, stored, `"x-expires":5184000000`)
}

func TestApplyRestoresWhatWasDeleted(t *testing.T) {
	s := newSite(t)
	s.apply(everything)
	_, err := s.channel().QueueDelete("sms.dead", false, false, false)
	require.NoError(t, err)
	require.Equal(t, []string{"create queue sms.dead", "create binding sms.dead.in -> sms.dead"}, lines(s.apply(everything)))
}

func TestPolicyIsUpdatedInPlace(t *testing.T) {
	s := newSite(t)
	const text = `policies: {"a/b c": {pattern: "^x$", definition: {max-length: %d}}}`
	s.apply(fmt.Sprintf(text, 5))
	require.Equal(t, []string{"update policy a/b c: max-length 5 -> 6"}, lines(s.apply(fmt.Sprintf(text, 6))))
}

func TestChangedSettingIsRefusedBeforeAnythingIsMade(t *testing.T) {
	for name, tc := range map[string]struct{ before, after, want string }{
		"ttl":        {`{ttl: 30s}`, `{ttl: 60s}`, "x-message-ttl 30000 -> 60000"},
		"durable":    {`{type: classic}`, `{type: classic, durable: false}`, "durable true -> false"},
		"queue type": {`{type: classic}`, `{}`, "type classic -> quorum"},
		// The broker would accept this redeclare and keep the old value.
		"custom argument": {`{arguments: {owner: a}}`, `{arguments: {owner: b}}`, `owner "a" -> "b"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.apply("queues: {q: " + tc.before + "}")
			s.refuse("queues: {fresh: {}, q: "+tc.after+"}", reconcile.ApplyOptions{}, "queue q", tc.want)
		})
	}
}

func TestExternalObjectsMustExistAndAreLeftAlone(t *testing.T) {
	s := newSite(t)
	const text = `
exchanges: {theirs: {type: topic, external: true}}
queues: {legacy: {external: true, retry: {delays: [1s]}, bindings: [{exchange: theirs, keys: [a]}]}}`
	s.refuse(text, reconcile.ApplyOptions{}, "exchange theirs: it is external", "queue legacy: it is external")

	ch := s.channel()
	require.NoError(t, ch.ExchangeDeclare("theirs", "topic", false, false, false, false, nil))
	_, err := ch.QueueDeclare("legacy", true, false, false, false, amqp.Table{"x-expires": int64(2592000000)})
	require.NoError(t, err)
	require.Subset(t, lines(s.apply(text)), []string{"create queue legacy.dead", "create binding theirs -> legacy (key a)"})
}

func TestQueueDeclaredWithoutATypeMatches(t *testing.T) {
	s := newSite(t)
	_, err := s.channel().QueueDeclare("plain", true, false, false, false, amqp.Table{"x-message-ttl": int32(5000)})
	require.NoError(t, err)
	require.Empty(t, s.plan(`queues: {plain: {type: classic, ttl: 5s, dead_letter: none}}`).Changes)
}

var oddNames = []string{"a/b", "who@where", "100%", "%2F", "a+b", "#1", "two words", "очередь 队列", "q?x=1&y"}

func TestOddNames(t *testing.T) {
	s := newSite(t)
	var exchanges, queues, policies strings.Builder
	for _, name := range oddNames {
		fmt.Fprintf(&exchanges, "  %q: {type: direct}\n", name)
		fmt.Fprintf(&queues, "  %[1]q: {dead_letter: none, bindings: [{exchange: %[1]q, keys: [%[1]q]}]}\n", name)
		fmt.Fprintf(&policies, "  %q: {pattern: ^none$, definition: {max-length: 1}}\n", name)
	}
	s.apply("exchanges:\n" + exchanges.String() + "queues:\n" + queues.String() + "policies:\n" + policies.String())
	for _, name := range oddNames {
		s.publish(name, name, 1)
		s.awaitReady(name, 1)
	}
}

func TestApplyCreatesTheVHost(t *testing.T) {
	s := newSite(t)
	name := s.Name + "/new é+%"
	fresh := s.with(func(u *url.URL) { u.Path = "" }, nil)
	text := fmt.Sprintf("vhost: %q\nqueues: {q: {bindings: [{exchange: amq.topic, keys: [a]}]}}", name)
	require.Equal(t, "create vhost "+name, lines(fresh.plan(text))[0])

	t.Cleanup(func() { s.api(http.MethodDelete, "vhosts/"+url.PathEscape(name), nil) })
	first, second := fresh.shell(text).Start("apply"), fresh.shell(text).Start("apply")
	first.Wait().OK()
	second.Wait().OK()
	require.Empty(t, fresh.plan(text).Changes)
	require.Contains(t, s.api(http.MethodGet, "queues/"+url.PathEscape(name), nil), `"name":"q.dead"`)

	s.shell(text).Run("apply").Fails("names vhost", s.Name)
}

func TestApplyNamesTheObjectThatTheBrokerRefuses(t *testing.T) {
	s := newSite(t).as("management", `^(mine|amqproute\.).*`)
	s.apply(`queues: {mine: {}}`)
	_, err := s.reconciler(`queues: {theirs: {dead_letter: none}}`).Apply(t.Context(), reconcile.ApplyOptions{})
	require.ErrorContains(t, err, "create queue theirs")
	require.ErrorContains(t, err, "ACCESS_REFUSED")
}

func TestNoErrorShowsThePassword(t *testing.T) {
	s := newSite(t)
	const password = "hunter2"
	wrong := func(u *url.URL) { u.User = url.UserPassword("nobody", password) }
	sh := s.shell(`queues: {q: {}}`)
	for want, args := range map[string][]string{
		"check the password":        {"--management-url", s.with(nil, wrong).ManagementURL},
		"user name and password":    {"--url", s.with(wrong, nil).URL},
		"management URL is not":     {"--management-url", "http://me:123/" + password + "@localhost"},
		"percent-encoded":           {"--management-url", "http://me:" + password + "%@localhost"},
		"does not lead to RabbitMQ": {"--management-url", s.ManagementURL + "/elsewhere"},
	} {
		result := sh.Run(append([]string{"apply"}, args...)...).Fails(want)
		require.NotContains(t, result.Stderr+result.Stdout, password)
	}
}

func TestApplyCommand(t *testing.T) {
	sh := newSite(t).shell(everything)
	first := sh.Run("apply").OK("+ queue sms.retry.5s (quorum)", "+ binding tasks -> sms (key sms.*)", "helper exchanges", "Applied")
	require.NotContains(t, first.Stdout, "sms.dead.in")
	sh.Run("apply").OK("No changes")
	require.Equal(t, []reconcile.Change{}, clitest.JSON[reconcile.Plan](sh.Run("apply", "--json").OK()).Changes)
}
