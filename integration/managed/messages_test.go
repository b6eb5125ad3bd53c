package managed_test

import (
	"testing"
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
