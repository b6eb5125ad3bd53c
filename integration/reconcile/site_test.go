// Package reconcile_test runs plan, apply and status against a real broker.
package reconcile_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// These tests spend their time waiting for the broker's counts, so many can run at once.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "24"); err != nil {
		panic(err)
	}
	m.Run()
}

// A site is a vhost with the means to change it and look at it from outside.
type site struct {
	*brokertest.VHost
	t *testing.T
}

// newSite makes the test parallel, and gives it an empty vhost.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return &site{VHost: brokertest.New(t, nil), t: t}
}

// file completes a topology that a test writes without its version.
func file(text string) string { return "version: 1\n" + text + "\n" }

func (s *site) reconciler(text string) *reconcile.Reconciler {
	s.t.Helper()
	config := reconcile.Config{URL: s.URL, ManagementURL: s.ManagementURL, Logger: slog.New(slog.DiscardHandler)}
	var err error
	if text != "" {
		config.Topology, err = topology.Parse("topology.yaml", []byte(file(text)))
		require.NoError(s.t, err)
	}
	r, err := reconcile.New(config)
	require.NoError(s.t, err)
	s.t.Cleanup(r.Close)
	return r
}

// apply must succeed and leave nothing to plan.
func (s *site) apply(text string) *reconcile.Plan {
	s.t.Helper()
	return s.applyWith(text, reconcile.ApplyOptions{})
}

func (s *site) applyWith(text string, opts reconcile.ApplyOptions) *reconcile.Plan {
	s.t.Helper()
	done, err := s.reconciler(text).Apply(s.t.Context(), opts)
	require.NoError(s.t, err)
	left := s.plan(text)
	require.False(s.t, left.Drifted(), "the plan after an apply: %v", left.Changes)
	return done
}

// refuse requires that an apply fails with each text in its error, having changed nothing.
func (s *site) refuse(text string, opts reconcile.ApplyOptions, reasons ...string) {
	s.t.Helper()
	before := s.live()
	_, err := s.reconciler(text).Apply(s.t.Context(), opts)
	require.ErrorIs(s.t, err, reconcile.ErrRefused)
	for _, reason := range reasons {
		require.ErrorContains(s.t, err, reason)
	}
	require.Equal(s.t, before, s.live())
}

func (s *site) plan(text string) *reconcile.Plan {
	s.t.Helper()
	plan, err := s.reconciler(text).Plan(s.t.Context())
	require.NoError(s.t, err)
	return plan
}

func lines(plan *reconcile.Plan) []string {
	var lines []string
	for _, c := range plan.Changes {
		lines = append(lines, c.String())
	}
	return lines
}

func (s *site) live() topology.Objects {
	s.t.Helper()
	live, err := s.reconciler("").Read(s.t.Context())
	require.NoError(s.t, err)
	// A consumer's marks come and go as it runs.
	live.Objects.Exchanges = slices.DeleteFunc(live.Objects.Exchanges, func(e topology.ExchangeObject) bool {
		return strings.Contains(e.Name, ".crash.") && e.Internal
	})
	return live.Objects
}

// shell runs the command against the site, in a folder that holds the topology.
func (s *site) shell(text string) *clitest.Shell {
	sh := clitest.New(s.t, "AMQPROUTE_URL="+s.URL, "AMQPROUTE_MANAGEMENT_URL="+s.ManagementURL)
	if text != "" {
		sh.Write("topology.yaml", file(text))
	}
	return sh
}

// api calls the management API as the administrator. In path, {} stands for the vhost.
func (s *site) api(method, path string, body any) string {
	s.t.Helper()
	var payload bytes.Buffer
	if body != nil {
		require.NoError(s.t, json.NewEncoder(&payload).Encode(body))
	}
	target := s.ManagementURL + "/api/" + strings.ReplaceAll(path, "{}", url.PathEscape(s.Name))
	request, err := http.NewRequestWithContext(context.Background(), method, target, &payload)
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	require.Less(s.t, response.StatusCode, 300, "%s %s: %s", method, path, answer)
	return string(answer)
}

// as returns the site as a new user sees it, who has the tag and may use the names that match.
func (s *site) as(tag, names string) *site {
	s.t.Helper()
	user, password := s.Name+"-"+tag, rand.Text()
	s.api(http.MethodPut, "users/"+user, map[string]string{"password": password, "tags": tag})
	s.t.Cleanup(func() { s.api(http.MethodDelete, "users/"+user, nil) })
	s.api(http.MethodPut, "permissions/{}/"+user, map[string]string{"configure": names, "write": names, "read": names})
	login := url.UserPassword(user, password)
	return s.with(func(u *url.URL) { u.User = login }, func(u *url.URL) { u.User = login })
}

// with returns the site under changed addresses.
func (s *site) with(editAMQP, editManagement func(*url.URL)) *site {
	edited := func(address string, edit func(*url.URL)) string {
		u, err := url.Parse(address)
		require.NoError(s.t, err)
		if edit != nil {
			edit(u)
		}
		return u.String()
	}
	return &site{t: s.t, VHost: &brokertest.VHost{
		Name: s.Name, URL: edited(s.URL, editAMQP), ManagementURL: edited(s.ManagementURL, editManagement),
	}}
}

// channel opens a confirming channel on a connection of its own.
func (s *site) channel() *amqp.Channel {
	s.t.Helper()
	return testbed.Channel(s.t, s.URL)
}

// publish sends n persistent messages and waits for their confirms.
func (s *site) publish(exchange, key string, n int) {
	s.t.Helper()
	testbed.Publish(s.t, s.URL, exchange, key, n)
}

// ready counts a queue's ready messages, also if a busy queue is slow to answer.
func (s *site) ready(queue string) int {
	s.t.Helper()
	q, err := move.Inspect(s.channel(), queue)
	require.NoError(s.t, err)
	return q.Messages
}

// awaitReady waits until a queue has exactly n ready messages.
func (s *site) awaitReady(queue string, n int) {
	s.t.Helper()
	ch := s.channel()
	testbed.Eventually(s.t, queue+" holds its messages", func() bool {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		require.NoError(s.t, err)
		return q.Messages == n
	})
}

// declare makes a durable queue as another program would, bound to amq.topic by the keys.
func (s *site) declare(queue string, arguments amqp.Table, keys ...string) {
	s.t.Helper()
	ch := s.channel()
	_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
	require.NoError(s.t, err)
	for _, key := range keys {
		require.NoError(s.t, ch.QueueBind(queue, key, "amq.topic", false, nil))
	}
}

// names lists the vhost's objects as in "queue q", "exchange x", "policy p" and "x -> q key".
func (s *site) names() []string {
	s.t.Helper()
	var names []string
	live := s.live()
	for _, e := range live.Exchanges {
		names = append(names, "exchange "+e.Name)
	}
	for _, q := range live.Queues {
		names = append(names, "queue "+q.Name)
	}
	for _, b := range live.Bindings {
		names = append(names, strings.TrimSpace(b.Source+" -> "+b.Destination+" "+b.Key))
	}
	for _, p := range live.Policies {
		names = append(names, "policy "+p.Name)
	}
	return names
}

// requireTidy requires that no migration has left anything behind.
func (s *site) requireTidy() {
	s.t.Helper()
	require.Empty(s.t, slices.DeleteFunc(s.names(), func(name string) bool { return !strings.Contains(name, "amqproute.migrate.") }))
}
