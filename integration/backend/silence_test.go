// Package backend_test holds the waits for a result, and the settings that are
// copied from Celery, to a real Redis and to real Celery.
package backend_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

const (
	file = `
queues: {jobs: {type: classic}}
routes: [{task: "#", queue: jobs}]
`
	resultKey = "celery-task-meta-awaited"
	success   = `{"status": "SUCCESS", "result": 42, "task_id": "awaited"}`
)

func newVHost(t *testing.T) *brokertest.VHost {
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	return brokertest.New(t, topo)
}

func connect(t *testing.T, url string) *redis.Client {
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// startGet begins to wait for the task "awaited". finish requires that to end with its result.
func startGet(t *testing.T, results string) (finish func()) {
	vhost := newVHost(t)
	client, err := task.NewClient(t.Context(), task.Config{
		URL: vhost.URL, Topology: vhost.Topology, Results: results, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close(context.Background())) })
	var value int
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var err error
		value, err = task.Define[int, int]("answer").Result(client, "awaited").Get(ctx)
		done <- err
	}()
	return func() {
		require.NoError(t, <-done)
		require.Equal(t, 42, value)
	}
}

func awaitSubscriber(t *testing.T, direct *redis.Client) {
	t.Helper()
	testbed.Eventually(t, "the caller has subscribed", func() bool {
		return direct.PubSubNumSub(t.Context(), resultKey).Val()[resultKey] == 1
	})
}

func TestGetReplacesConnectionsThatAFirewallHasForgotten(t *testing.T) {
	t.Parallel()
	server := testbed.NewRedis(t)
	direct, proxy := connect(t, server.URL), faultproxy.New(t, server.URL)
	finish := startGet(t, proxy.URL())
	awaitSubscriber(t, direct)
	subscriber := func() string {
		list, _ := direct.Do(t.Context(), "CLIENT", "LIST", "TYPE", "pubsub").Text()
		id, _, _ := strings.Cut(list, " ")
		return id
	}
	old := subscriber()

	proxy.HalfOpen()
	testbed.Eventually(t, "another connection has subscribed", func() bool {
		now := subscriber()
		return now != "" && now != old
	})
	require.NoError(t, direct.Set(t.Context(), resultKey, success, 0).Err())
	finish()
}

// A replica that has caught up after a failover, or a proxy, has the key and sends no message.
func TestGetFindsAResultThatNobodyAnnounced(t *testing.T) {
	t.Parallel()
	server := testbed.NewRedis(t)
	direct := connect(t, server.URL)
	finish := startGet(t, server.URL)
	awaitSubscriber(t, direct)
	awaitReads(t, direct, 4)
	require.NoError(t, direct.Set(t.Context(), resultKey, success, 0).Err())
	finish()
}

func TestGetWorksForAUserWhoMayNotSubscribe(t *testing.T) {
	t.Parallel()
	server := testbed.NewRedis(t)
	direct := connect(t, server.URL)
	require.NoError(t, direct.Do(t.Context(), "ACL", "SETUSER", "caller", "on", ">pw", "~*", "+@all", "resetchannels").Err())
	finish := startGet(t, strings.Replace(server.URL, "//", "//caller:pw@", 1))
	awaitReads(t, direct, 3)
	require.NoError(t, direct.Set(t.Context(), resultKey, success, 0).Err())
	finish()
}

// awaitReads waits until the absent result has been looked for n times, which is more than a Get does at its start.
func awaitReads(t *testing.T, direct *redis.Client, n int) {
	t.Helper()
	testbed.Eventually(t, "the result is read again", func() bool {
		misses, _ := strconv.Atoi(direct.InfoMap(t.Context(), "stats").Item("Stats", "keyspace_misses"))
		return misses >= n
	})
}
