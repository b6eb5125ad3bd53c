// Package frames_test shows what happens to messages that the client library
// alone could not carry: those with awkward headers, and those with priority 0.
package frames_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology"
)

// scene is a vhost with the queue "work", and a plain client that plays another team's.
type scene struct {
	*testing.T
	vhost   *brokertest.VHost
	shell   *clitest.Shell
	channel *amqp.Channel
	dead    *deadletter.Client
	url     string // what consumers connect to
}

func workFile(settings string) string {
	return fmt.Sprintf(`version: 1
exchanges: {tasks: {type: topic}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], %s}
routes: [{task: "#", exchange: tasks}]
`, settings)
}

func stage(t *testing.T, file string) *scene {
	t.Helper()
	t.Parallel()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	vhost := brokertest.New(t, topo)
	s := &scene{T: t, vhost: vhost, url: vhost.URL}
	s.shell = clitest.New(t, "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL)
	s.shell.Write("topology.yaml", file)
	conn, err := amqp.Dial(vhost.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s.channel, err = conn.Channel()
	require.NoError(t, err)
	require.NoError(t, s.channel.Confirm(false))
	s.dead, err = deadletter.New(deadletter.Config{URL: vhost.URL})
	require.NoError(t, err)
	return s
}

func (s *scene) send(exchange string, p amqp.Publishing) {
	s.Helper()
	confirm, err := s.channel.PublishWithDeferredConfirm(exchange, "job", false, false, p)
	require.NoError(s, err)
	require.True(s, confirm.Wait())
}

// post calls the management API, which has no frames and shows properties as they are.
func (s *scene) post(kind, object, action string, request, response any) {
	s.Helper()
	body, err := json.Marshal(request)
	require.NoError(s, err)
	address := strings.Join([]string{strings.TrimSuffix(s.vhost.ManagementURL, "/"), "api", kind, url.PathEscape(s.vhost.Name), object, action}, "/")
	answer, err := http.Post(address, "application/json", strings.NewReader(string(body)))
	require.NoError(s, err)
	defer answer.Body.Close()
	require.Equal(s, http.StatusOK, answer.StatusCode)
	require.NoError(s, json.NewDecoder(answer.Body).Decode(response))
}

func (s *scene) sendOverHTTP(exchange, body string, properties map[string]any) {
	s.Helper()
	var answer struct{ Routed bool }
	s.post("exchanges", exchange, "publish", map[string]any{
		"routing_key": "job", "payload": body, "payload_encoding": "string", "properties": properties,
	}, &answer)
	require.True(s, answer.Routed)
}

func (s *scene) awaitReady(queue string, n int) {
	s.Helper()
	testbed.Eventually(s, fmt.Sprintf("%s holds %d messages", queue, n), func() bool {
		q, err := move.Inspect(s.channel, queue)
		require.NoError(s, err)
		return q.Messages == n
	})
}

// inbox keeps what a consumer's handler got, by body.
type inbox struct {
	mu       sync.Mutex
	messages map[string]*consumer.Message
	order    []string
	stop     func()
}

// consume runs a consumer whose handler fails on every message but "good", if failure is not nil.
func (s *scene) consume(queue string, failure error) *inbox {
	s.Helper()
	in := &inbox{messages: map[string]*consumer.Message{}}
	c, err := consumer.New(consumer.Config{URL: s.url, Topology: s.vhost.Topology, Logger: slog.New(slog.NewTextHandler(s.Output(), nil))})
	require.NoError(s, err)
	c.Handle(queue, func(_ context.Context, m *consumer.Message) error {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.messages[string(m.Body)], in.order = m, append(in.order, string(m.Body))
		if string(m.Body) == "good" {
			return nil
		}
		return failure
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(ctx); err != nil {
			s.Errorf("Run: %v", err)
		}
	})
	in.stop = func() { cancel(); running.Wait() }
	s.Cleanup(in.stop)
	return in
}

// await waits for n different messages, and then stops the consumer.
func (in *inbox) await(s *scene, n int) map[string]*consumer.Message {
	s.Helper()
	testbed.Eventually(s, fmt.Sprintf("the handler has had %d messages", n), func() bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		return len(in.messages) >= n || s.Failed()
	})
	in.stop()
	return in.messages
}

// parked returns the dead letters of "work", by body.
func (s *scene) parked() map[string]*deadletter.Message {
	s.Helper()
	all := map[string]*deadletter.Message{}
	require.NoError(s, s.dead.List(s.Context(), "work", deadletter.Filter{}, func(m *deadletter.Message) error {
		all[string(m.Body)] = m
		return nil
	}))
	return all
}
