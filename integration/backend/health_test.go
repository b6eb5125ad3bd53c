package backend_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/task"
)

func TestAClientIsUnhealthyWhileItCannotReceiveReplies(t *testing.T) {
	t.Parallel()
	vhost := newVHost(t)
	proxy := faultproxy.New(t, vhost.URL)
	client, err := task.NewClient(t.Context(), task.Config{URL: proxy.URL(), Topology: vhost.Topology, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close(context.Background())) })
	_, err = task.Define[int, int]("answer").Delay(t.Context(), client, 1)
	require.NoError(t, err)

	proxy.Refuse()
	proxy.Cut()
	testbed.Eventually(t, "Health names the replies", func() bool {
		err := client.Health()
		return err != nil && strings.Contains(err.Error(), "cannot receive results")
	})
	proxy.Resume()
	testbed.Eventually(t, "the client is healthy", func() bool { return client.Health() == nil })
}
