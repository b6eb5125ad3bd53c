package reconcile_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology/reconcile"
)

// answering returns the site behind a proxy that answers some paths of the
// management API itself, as another version of the broker would.
func (s *site) answering(answers map[string]http.HandlerFunc) *site {
	target, err := url.Parse(s.ManagementURL)
	require.NoError(s.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for path, answer := range answers {
			if strings.HasPrefix(r.URL.Path, "/api/"+path) {
				answer(w, r)
				return
			}
		}
		forward.ServeHTTP(w, r)
	}))
	s.t.Cleanup(proxy.Close)
	return s.with(nil, func(u *url.URL) { u.Host = proxy.Listener.Addr().String() })
}

func saying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

func denying(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }

// requireUnsupported requires that plan and apply both refuse, with the reason.
func (s *site) requireUnsupported(text, reason string) {
	s.t.Helper()
	require.Contains(s.t, strings.Join(s.plan(text).Unsupported(), "\n"), reason)
	s.refuse(text, reconcile.ApplyOptions{}, reason)
}

func withPolicy(definition string) string {
	return "exchanges: {x: {type: topic}}\npolicies: {p: {pattern: ^none$, definition: {" + definition + "}}}"
}

func TestMirroringIsRefusedFromVersion4(t *testing.T) {
	s := newSite(t)
	text := withPolicy("ha-mode: all")
	live, err := s.reconciler("").Read(t.Context())
	require.NoError(t, err)
	if strings.HasPrefix(live.BrokerVersion, "3.") {
		s.apply(text)
		return
	}
	s.requireUnsupported(text, "use quorum queues")
	s.as("management", "^$").shell(text).Run("plan").Fails("policy p: the broker is version "+live.BrokerVersion, "ha- keys")
}

func TestWhatNeedsAnAbsentPluginIsRefused(t *testing.T) {
	s := newSite(t)
	federated := withPolicy("federation-upstream-set: all, max-length: 5")
	s.requireUnsupported(federated, "no policy key federation-upstream-set: remove it, or enable the plugin rabbitmq_federation")
	s.requireUnsupported(withPolicy("max-lenght: 5"), "no policy key max-lenght")
	require.Equal(t, []string{"not verified: policy p: federation-upstream-set needs the plugin rabbitmq_federation"},
		s.as("management", "^$").plan(federated).Warnings)

	const random = "exchanges: {x: {type: topic}, dice: {type: x-random}}"
	s.requireUnsupported(random, "no exchange type x-random: enable the plugin rabbitmq_random_exchange")
	s.refuse(random, reconcile.ApplyOptions{AMQPOnly: true}, "exchange dice: the broker refuses these settings")
}

func TestPoliciesNeedTheirTagBeforeAnythingIsMade(t *testing.T) {
	newSite(t).as("management", ".*").refuse(withPolicy("max-length: 5"), reconcile.ApplyOptions{}, "policymaker tag")
}

func TestArgumentThatOnlyTheBrokerRefusesIsTriedFirst(t *testing.T) {
	newSite(t).refuse(`
exchanges: {x: {type: topic}}
queues: {q: {type: classic, arguments: {x-queue-mode: sleepy}, ignore: [refused-setting]}}`, reconcile.ApplyOptions{}, "queue q: the broker refuses these settings")
}

func TestRefusalsOfVersion43(t *testing.T) {
	direct := newSite(t)
	version := saying(`{"rabbitmq_version": "4.3.5"}`)
	s := direct.answering(map[string]http.HandlerFunc{"overview": version, "deprecated-features": saying(`[]`)})
	const transient = "type: classic, durable: false"
	for settings, reason := range map[string]string{
		transient: "not durable",
		"type: classic, arguments: {x-queue-version: 1}":                   "x-queue-version 1",
		"type: classic, arguments: {x-queue-master-locator: client-local}": "x-queue-master-locator",
		"type: classic, arguments: {x-delayed-retry-min: 5}":               "x-delayed-retry-min",
	} {
		s.requireUnsupported(queueWith(settings), reason)
	}
	s.requireUnsupported(`queues: {q: {bindings: [{exchange: amq.topic, keys: ["#.a.#.b.#"]}]}}`, "more than two #")

	t.Log("a long timeout adds no argument that a classic queue would refuse")
	s.apply("queues: {slow: {type: classic, dead_letter: none, timeout: 1h}}")
	require.NotContains(t, s.live().Queues[0].Arguments, "x-consumer-timeout")

	t.Log("the broker's configuration decides on a deprecated feature")
	state := func(state string) *site {
		features := saying(`[{"name": "transient_nonexcl_queues", "state": "` + state + `"}]`)
		return direct.answering(map[string]http.HandlerFunc{"overview": version, "deprecated-features": features})
	}
	state("denied").requireUnsupported(queueWith(transient), "denies queues that are not durable")
	state("permitted").apply(queueWith(transient))
	require.Empty(t, s.plan(queueWith(transient)).Unsupported(), "a queue that exists needs no declaring")
}

func TestVHostsQueueLimitIsKnownBeforehand(t *testing.T) {
	s := newSite(t)
	s.api(http.MethodPut, "vhost-limits/{}/max-queues", map[string]int{"value": 3})
	s.requireUnsupported("queues: {a: {}, b: {}}", "max-queues is 3, and it has 0; the file needs 4 more")
	s.apply("queues: {a: {}}")
}

// denyingExtras is the site on a broker that keeps all but the lists of objects for administrators.
func (s *site) denyingExtras() *site {
	return s.answering(map[string]http.HandlerFunc{"overview": denying, "health": denying, "vhost-limits": denying, "deprecated-features": denying})
}

func TestEndpointsThatAnswerOnlyAdministrators(t *testing.T) {
	s := newSite(t).denyingExtras()
	s.apply(queueWith("type: classic"))
	s.publish("amq.topic", "a", 3)
	s.applyWith(queueWith("type: classic, ttl: 1h"), migrate)
	s.awaitReady("q", 3)

	s = s.answering(map[string]http.HandlerFunc{"operator-policies": denying})
	require.Contains(t, s.apply(queueWith("type: classic, ttl: 1h")).Warnings[0], "not verified: operator policies")
	s.refuse(queueWith("type: classic"), migrate, "may not read the operator policies")
}

func TestQueueThatIsDownIsNeitherCountedNorChanged(t *testing.T) {
	s := newSite(t)
	s.apply("queues: {q: {type: classic, dead_letter: none}, old: {type: classic, dead_letter: none}}")
	const down = `"type": "classic", "durable": true, "state": "down", "messages": 0`
	s = s.answering(map[string]http.HandlerFunc{"queues": saying(`[{"name": "q", ` + down + `}, {"name": "old", ` + down + `}]`)})
	const after = "owns: [old]\nqueues: {q: {dead_letter: none}}"
	plan := s.plan(after)
	for _, c := range []reconcile.Change{plan.Changes[0], plan.Extra[0]} {
		require.Nil(t, c.Messages)
		require.Contains(t, c.Refusal+c.Note, "gives no counts")
	}
	rows, err := s.reconciler(after).Status(t.Context())
	require.NoError(t, err)
	require.Subset(t, rows[0].Unknown, []reconcile.Figure{reconcile.FigureReady, reconcile.FigureUnacked, reconcile.FigureConsumers})
}
