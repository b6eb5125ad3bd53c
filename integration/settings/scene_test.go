// Package settings_test holds amqproute to the settings that a real broker puts
// in force from arguments, policies, operator policies and defaults.
package settings_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

type object = map[string]any

// scene is an empty vhost, with a raw client and a shell.
type scene struct {
	*brokertest.VHost
	t  *testing.T
	ch *amqp.Channel
}

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	s := &scene{VHost: brokertest.New(t, nil), t: t}
	conn, err := amqp.Dial(s.URL)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	s.ch, err = conn.Channel()
	require.NoError(t, err)
	require.NoError(t, s.ch.Confirm(false))
	return s
}

func (s *scene) shell() *clitest.Shell {
	return clitest.New(s.t, "AMQPROUTE_URL="+s.URL, "AMQPROUTE_MANAGEMENT_URL="+s.ManagementURL)
}

// manage calls the API, with {} in the path standing for the vhost.
func (s *scene) manage(method, path string, body object) {
	s.t.Helper()
	text, err := json.Marshal(body)
	require.NoError(s.t, err)
	testbed.Manage(s.t, s.ManagementURL, method, strings.ReplaceAll(path, "{}", url.PathEscape(s.Name)), string(text))
}

// policy adds one of kind "policies" or "operator-policies".
func (s *scene) policy(kind, name, pattern string, definition object) {
	s.t.Helper()
	s.manage(http.MethodPut, kind+"/{}/"+name, object{"pattern": pattern, "apply-to": "queues", "definition": definition})
}

func (s *scene) queue(name string, arguments object) {
	s.t.Helper()
	_, err := s.ch.QueueDeclare(name, true, false, false, false, arguments)
	require.NoError(s.t, err)
}

func (s *scene) exchange(name, kind string) {
	s.t.Helper()
	require.NoError(s.t, s.ch.ExchangeDeclare(name, kind, true, false, false, false, nil))
}

func (s *scene) bind(exchange, key, queue string) {
	s.t.Helper()
	require.NoError(s.t, s.ch.QueueBind(queue, key, exchange, false, nil))
}

// publish reports whether the broker took the message.
func (s *scene) publish(exchange, key, id string) bool {
	s.t.Helper()
	confirm, err := s.ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{MessageId: id, DeliveryMode: amqp.Persistent})
	require.NoError(s.t, err)
	return confirm.Wait()
}

func (s *scene) ready(queue string) int {
	s.t.Helper()
	state, err := s.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(s.t, err)
	return state.Messages
}

// take waits for a message, and leaves it unacked.
func (s *scene) take(queue string) (d amqp.Delivery) {
	s.t.Helper()
	testbed.Eventually(s.t, queue+" has a message", func() (ok bool) {
		var err error
		d, ok, err = s.ch.Get(queue, false)
		require.NoError(s.t, err)
		return ok
	})
	return d
}

func (s *scene) reconciler() *reconcile.Reconciler {
	s.t.Helper()
	r, err := reconcile.New(reconcile.Config{URL: s.URL, ManagementURL: s.ManagementURL})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { r.Close() })
	return r
}

func (s *scene) read() *reconcile.Live {
	s.t.Helper()
	live, err := s.reconciler().Read(s.t.Context())
	require.NoError(s.t, err)
	return live
}

func (s *scene) status() map[string]reconcile.QueueStatus {
	s.t.Helper()
	rows, err := s.reconciler().Status(s.t.Context())
	require.NoError(s.t, err)
	named := map[string]reconcile.QueueStatus{}
	for _, row := range rows {
		named[row.Name] = row
	}
	return named
}
