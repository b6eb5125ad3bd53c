package managed_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task"
)

const shop = `
exchanges: {shop: {type: topic}}
queues:
  orders: {bindings: [{exchange: shop, keys: [order.*]}], retry: {delays: [100ms]}}
routes: [{task: order.*, exchange: shop}]
delayed_delivery: {max: 4s}
`

func TestMessageIsDelayedRetriedParkedAndReplayed(t *testing.T) {
	s := newSite(t)
	sh := s.shell(shop)
	sh.Run("plan", "--exit-code").Exits(2)
	sh.Run("apply").OK()
	sh.Run("plan", "--exit-code").OK()

	sh.Run("publish", "order.placed", "--body", "prompt").OK()
	sh.Run("publish", "order.placed", "--body", "delayed", "--delay", "1s").OK()
	sh.Run("consume", "orders", "--count", "4", "--", "sh", "-c", "echo attempt $AMQPROUTE_ATTEMPT of $(cat); exit 1").
		OK("attempt 2 of prompt", "attempt 2 of delayed")
	s.awaitReady("orders.dead", 2)

	sh.Run("dead", "list", "orders").OK("prompt", "delayed")
	sh.Run("dead", "replay", "orders").OK()
	sh.Run("consume", "orders", "--count", "2").OK("prompt", "delayed")
	s.awaitReady("orders.dead", 0)
}

func TestTaskIsRetriedAndAnswered(t *testing.T) {
	s := newSite(t)
	config := task.Config{URL: s.URL, Topology: s.apply(shop), Logger: s.logger()}
	double := task.Define[int, int]("order.double")
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	require.NoError(t, err)
	var runs atomic.Int32
	double.Handle(worker, func(_ context.Context, n int) (int, error) {
		if runs.Add(1) == 1 {
			return 0, errors.New("try again")
		}
		return 2 * n, nil
	})
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, worker.Run(ctx)) })
	defer running.Wait()
	defer stop()

	client, err := task.NewClient(ctx, config)
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close(ctx)) }()
	result, err := double.Delay(ctx, client, 21)
	require.NoError(t, err)
	doubled, err := result.Get(ctx)
	require.NoError(t, err)
	require.Equal(t, 42, doubled)
	require.EqualValues(t, 2, runs.Load())
}
