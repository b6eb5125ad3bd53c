// Package managed_test runs the main paths on one node that is set up like a
// provider's, after Amazon MQ: a policy limits every queue, the numbers of
// exchanges and of consumers on a channel are capped, and no metrics are collected.
package managed_test

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/internal/testbed/throwaway"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const (
	// exchangeLimit counts the exchanges of all vhosts, and leaves room for the parallel tests.
	exchangeLimit = 500

	// providerPolicy is put in every vhost, under the name providerPolicyName.
	providerPolicyName = "provider-default"
	providerPolicy     = `{"pattern": ".*", "apply-to": "queues", "priority": 0,
		"definition": {"max-length": 8000000, "overflow": "reject-publish"}}`
)

// providerNode starts the node on first use. It ends with the test binary.
var providerNode = sync.OnceValues(func() (*rabbitnode.Cluster, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	return rabbitnode.Start(ctx, 1, rabbitnode.Options{Plugins: []string{"rabbitmq_consistent_hash_exchange"}, Config: fmt.Sprintf(`
cluster_exchange_limit = %d
consumer_max_per_channel = 10
management_agent.disable_metrics_collector = true
`, exchangeLimit)})
})

// These tests spend their time waiting for the broker, so many can run at once.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	m.Run()
}

// A site is a vhost on the provider's node, with the provider's policy and nothing else.
type site struct {
	*throwaway.VHost
	t     *testing.T
	alone bool
}

// newSite makes the test parallel, and gives it a vhost.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return openSite(t)
}

// newSiteAlone gives a vhost to a test that must have the node to itself. That
// test must not call t.Parallel.
func newSiteAlone(t *testing.T) *site {
	t.Helper()
	s := openSite(t)
	s.alone = true
	return s
}

func openSite(t *testing.T) *site {
	t.Helper()
	rabbitnode.Need(t)
	cluster, err := providerNode()
	require.NoError(t, err)
	node := cluster.Nodes[0]
	broker := throwaway.Broker{URL: node.URL(), ManagementURL: node.ManagementURL(), Source: "the provider's node"}
	vhost, err := broker.CreateVHost(t.Context(), "managed-"+strings.ToLower(rand.Text()[:10]))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, vhost.Delete(context.Background())) })
	s := &site{VHost: vhost, t: t}
	s.manage(http.MethodPut, "policies/{}/"+providerPolicyName, providerPolicy)
	return s
}

// manage calls the management API as the administrator. In path, {} stands for the vhost.
func (s *site) manage(method, path, body string) {
	s.t.Helper()
	testbed.Manage(s.t, s.ManagementURL, method, strings.ReplaceAll(path, "{}", s.Name), body)
}

// leaveRoomForExchanges declares exchanges until the node takes only so many more.
// The limit is the whole node's, so the site must come from newSiteAlone.
func (s *site) leaveRoomForExchanges(room int) {
	s.t.Helper()
	require.True(s.t, s.alone, "use newSiteAlone: the exchange limit would fail the parallel tests")
	var names []string
	for ch := s.channel(); ; {
		name := "filler." + rand.Text()
		if err := ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
			require.ErrorContains(s.t, err, "limit")
			break
		}
		names = append(names, name)
	}
	ch := s.channel()
	for _, name := range names[:room] {
		require.NoError(s.t, ch.ExchangeDelete(name, false, false))
	}
}

// file completes a topology that a test writes without its version.
func file(text string) string { return "version: 1\n" + text + "\n" }

func (s *site) topology(text string) *topology.Topology {
	s.t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file(text)))
	require.NoError(s.t, err)
	return topo
}

func (s *site) reconciler(text string) *reconcile.Reconciler {
	s.t.Helper()
	r, err := reconcile.New(reconcile.Config{URL: s.URL, ManagementURL: s.ManagementURL, Topology: s.topology(text), Logger: s.logger()})
	require.NoError(s.t, err)
	s.t.Cleanup(r.Close)
	return r
}

// apply must succeed, and returns the topology for publishers and consumers.
func (s *site) apply(text string) *topology.Topology {
	s.t.Helper()
	topo := s.topology(text)
	require.NoError(s.t, s.Apply(s.t.Context(), topo))
	return topo
}

// logger writes to the test's output.
func (s *site) logger() *slog.Logger { return slog.New(slog.NewTextHandler(s.t.Output(), nil)) }

// shell runs the command against the site, in a folder that holds the topology.
func (s *site) shell(text string) *clitest.Shell {
	sh := clitest.New(s.t, "AMQPROUTE_URL="+s.URL, "AMQPROUTE_MANAGEMENT_URL="+s.ManagementURL)
	if text != "" {
		sh.Write("topology.yaml", file(text))
	}
	return sh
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

// ready counts a queue's ready messages.
func (s *site) ready(queue string) int {
	s.t.Helper()
	ch := s.channel()
	q, err := move.Inspect(ch, queue)
	require.NoError(s.t, err)
	return q.Messages
}

// awaitReady waits until a queue has exactly n ready messages.
func (s *site) awaitReady(queue string, n int) {
	s.t.Helper()
	ch := s.channel()
	testbed.Eventually(s.t, fmt.Sprintf("%s holds %d messages", queue, n), func() bool {
		q, err := move.Inspect(ch, queue)
		require.NoError(s.t, err)
		return q.Messages == n
	})
}
