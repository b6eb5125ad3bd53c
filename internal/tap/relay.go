package tap

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/wire"
)

// The broker refuses a publish if any queue that it reaches does. A policy can
// make the queue of notices refuse when it is full, whatever its arguments say,
// and the parking would then be repeated, with one more dead copy each time.
//
// So the copies reach a relay first: a queue that is never full, because its
// messages expire at once. It dead-letters them into the queue of notices, and
// asks for no confirm there. The price is that a notice can be lost if a node
// fails in that instant, or while the queue of notices has no leader.

// relay returns the name of that queue, and of the exchange after it.
func (t *Tap) relay() string { return shorten(t.name + ".tap-relay") }

func (t *Tap) relayArguments() amqp.Table {
	return amqp.Table{
		"x-queue-type": "quorum", "x-expires": unusedFor.Milliseconds(), "x-message-ttl": int64(0),
		"x-dead-letter-exchange": t.relay(), "x-dead-letter-strategy": "at-most-once",
	}
}

// Unwrap makes a notice look like the message in the dead queue, by removing the
// traces of the relay. It reads only the tap's name, so any goroutine may call it.
func (t *Tap) Unwrap(notice *amqp.Delivery) {
	wire.Restore(notice)
	for queue, death := range wire.Deaths(notice) {
		if queue != t.relay() {
			notice.Headers["x-last-death-queue"] = queue
			break
		}
		notice.Exchange, _ = death["exchange"].(string)
		if keys, _ := death["routing-keys"].([]any); len(keys) > 0 { // a policy may have replaced the key
			notice.RoutingKey, _ = keys[0].(string)
		}
		delete(notice.Headers, "x-last-death-queue")
	}
	if deaths, ok := notice.Headers["x-death"].([]any); ok {
		notice.Headers["x-death"] = slices.DeleteFunc(deaths, func(entry any) bool {
			death, _ := entry.(amqp.Table)
			return death["queue"] == t.relay()
		})
	}
}
