package settings_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// withPolicyDeadLetters declares work, whose dead letters a policy sends to failed.
func (s *scene) withPolicyDeadLetters(pattern string) {
	s.exchange("dlx", "direct")
	s.policy("policies", "dead", pattern, object{"dead-letter-exchange": "dlx", "dead-letter-routing-key": "failed"})
	s.queue("failed", nil)
	s.bind("dlx", "failed", "failed")
	s.queue("work", object{"x-queue-type": "quorum"})
}

func TestConsumeParksWhereAPolicySendsDeadLetters(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]string{
		"exported":           "",
		"no file":            "",
		"only on the broker": "queues: {work: {dead_letter: policy}}",
		"external":           "queues: {work: {external: true}}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.withPolicyDeadLetters("^work$")
			sh := s.shell()
			if name == "exported" {
				file = sh.Run("export").OK("work: {dead_letter: policy}").Stdout
			}
			if file != "" {
				sh.Write("topology.yaml", file)
				sh.Run("plan", "--exit-code").OK("No changes")
			}
			s.publish("", "work", "one")
			sh.Run("consume", "work", "--count", "1", "--", "sh", "-c", "exit 65").OK()

			require.Zero(t, s.ready("work"))
			require.Equal(t, 1, s.status()["work"].Dead)
			require.Contains(t, sh.Run("status").OK().Stderr, "DEAD of work counts all the messages in the dead-letter queue failed")
			d := s.take("failed")
			require.Equal(t, "one", d.MessageId)
			require.Equal(t, "permanent", d.Headers["amqproute-reason"])
		})
	}
}

func TestAMessageThatCannotBeParkedIsKept(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(s *scene, config *consumer.Config) (queue string){
		"no dead-letter exchange": func(s *scene, _ *consumer.Config) string { s.queue("work", nil); return "work" },
		"one that leads back":     func(s *scene, _ *consumer.Config) string { s.withPolicyDeadLetters(""); return "failed" },
		"an API that refuses": func(s *scene, config *consumer.Config) string {
			s.withPolicyDeadLetters("^work$")
			config.ManagementURL += "/absent"
			return "work"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			var actions []consumer.Action
			config := consumer.Config{
				URL: s.URL, ManagementURL: s.ManagementURL, Limit: 1, Logger: slog.New(slog.DiscardHandler),
				Hooks: []consumer.Hook{func(_ context.Context, _ *consumer.Message, o consumer.Outcome) { actions = append(actions, o.Action) }},
			}
			queue := prepare(s, &config)
			s.publish("", queue, "one")
			c, err := consumer.New(config)
			require.NoError(t, err)
			c.Handle(queue, func(context.Context, *consumer.Message) error { return consumer.Permanent(errors.New("no")) })
			require.NoError(t, c.Run(t.Context()))
			require.Equal(t, []consumer.Action{consumer.Retried}, actions)
			require.Equal(t, "one", s.take(queue).MessageId)
		})
	}
}

func TestRestartsDoNotBringAMessageToAPolicysDeliveryLimit(t *testing.T) {
	s := newScene(t)
	s.policy("operator-policies", "limits", "", object{"delivery-limit": 3})
	s.queue("work", object{"x-queue-type": "quorum"})
	s.publish("", "work", "one")
	for range 8 {
		ctx, stop := context.WithCancel(t.Context())
		c, err := consumer.New(consumer.Config{URL: s.URL, ManagementURL: s.ManagementURL, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		var ran atomic.Bool
		c.Handle("work", func(context.Context, *consumer.Message) error { ran.Store(true); return consumer.Requeue })
		done := make(chan error, 1)
		go func() { done <- c.Run(ctx) }()
		testbed.Eventually(t, "the message was delivered", ran.Load)
		stop()
		require.NoError(t, <-done)
	}
}

func TestStatusFollowsDeadLetters(t *testing.T) {
	s := newScene(t)
	deadLetterTo := func(exchange string) object { return object{"x-dead-letter-exchange": exchange} }
	fill := func(queue string, n int, arguments object) {
		s.queue(queue, arguments)
		for range n {
			s.publish("", queue, "")
		}
	}
	s.exchange("by-key", "topic")
	s.exchange("copies", "fanout")
	s.exchange("by-header", "headers")
	fill("created", 1, nil)
	fill("cancelled", 2, nil)
	fill("unrelated", 4, nil)
	fill("orders", 0, deadLetterTo("by-key"))
	s.bind("amq.topic", "order.*", "orders")
	for key, queue := range map[string]string{"order.created": "created", "*.cancelled": "cancelled", "user.#": "unrelated"} {
		s.bind("by-key", key, queue)
	}
	fill("copied", 0, deadLetterTo("copies"))
	s.bind("copies", "", "created")
	s.bind("copies", "", "cancelled")
	fill("sorted", 0, deadLetterTo("by-header"))
	require.NoError(t, s.ch.QueueBind("unrelated", "", "by-header", false, amqp.Table{"x-match": "all-with-x", "x-first-death-queue": "sorted"}))
	fill("looping", 1, object{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "pause"})
	fill("pause", 3, object{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "looping", "x-message-ttl": int64(3_600_000)})

	got := s.status()
	require.Equal(t, 3, got["orders"].Dead)
	require.Equal(t, reconcile.QueueStatus{Name: "copied", Dead: 2, DeadQueues: map[string]int{"cancelled": 2}}, got["copied"])
	require.Equal(t, reconcile.QueueStatus{Name: "sorted", Dead: 4, DeadQueues: map[string]int{"unrelated": 4}}, got["sorted"])
	require.Equal(t, reconcile.QueueStatus{Name: "looping", Ready: 1, Retrying: 3}, got["looping"])
	require.Equal(t, reconcile.QueueStatus{Name: "pause", Ready: 3}, got["pause"])
	require.Equal(t, 7, reconcile.TotalDead(slices.Collect(maps.Values(got))))
}

// RabbitMQ 4.3 counts a delayed retry in a queue's total, and neither as ready nor
// as unacked. A proxy gives that answer in its place.
func TestStatusShowsTheBrokersDelayedRetriesAsRetrying(t *testing.T) {
	s := newScene(t)
	s.queue("delaying", object{"x-queue-type": "quorum"})
	s.queue("plain", object{"x-queue-type": "quorum"})
	target, err := url.Parse(s.ManagementURL)
	require.NoError(t, err)
	const counts = `"type": "quorum", "messages": 3, "messages_ready": 0, "messages_unacknowledged": 0`
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/api/queues/"):
			_, _ = w.Write([]byte(`[{"name": "delaying", ` + counts + `}, {"name": "plain", ` + counts + `}]`))
		case strings.HasPrefix(r.URL.Path, "/api/policies/"):
			_, _ = w.Write([]byte(`[{"name": "p", "pattern": "delaying", "apply-to": "queues", "definition": {"delayed-retry-type": "all"}}]`))
		default:
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	vhost := *s.VHost
	vhost.ManagementURL = proxy.URL
	s.VHost = &vhost
	require.Equal(t, map[string]reconcile.QueueStatus{"delaying": {Name: "delaying", Retrying: 3}, "plain": {Name: "plain", Dead: 3}}, s.status())
}
