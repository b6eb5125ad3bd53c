package routing_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"testing/fstest"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/topology"
)

// Check must refuse a queue argument exactly when the broker would.
func TestRefusedSettingsAreTheBrokers(t *testing.T) {
	t.Parallel()
	settings := []struct {
		name  string
		value any
	}{
		{"x-message-ttl", int64(0)}, {"x-message-ttl", int64(-1)}, {"x-message-ttl", "5"}, {"x-message-ttl", int64(315_360_000_001)},
		{"x-expires", int64(600_000)}, {"x-expires", int64(0)},
		{"x-max-length", int64(5)}, {"x-max-length", 1.5}, {"x-max-length-bytes", int64(5_000_000)},
		{"x-overflow", "drop-head"}, {"x-overflow", "other"},
		{"x-single-active-consumer", true}, {"x-single-active-consumer", "other"},
		{"x-dead-letter-exchange", "x"}, {"x-dead-letter-routing-key", "k"}, {"x-dead-letter-strategy", "at-most-once"},
		{"x-delivery-limit", int64(5)}, {"x-max-priority", int64(5)}, {"x-max-priority", int64(256)},
		{"x-consumer-timeout", int64(600_000)}, {"x-queue-leader-locator", "balanced"}, {"x-queue-leader-locator", "other"},
		{"x-queue-version", int64(2)}, {"x-queue-mode", "lazy"}, {"x-queue-master-locator", "client-local"},
		{"x-quorum-initial-group-size", int64(1)}, {"x-quorum-target-group-size", int64(1)},
		{"x-max-in-memory-length", int64(5)}, {"x-max-in-memory-bytes", int64(5)},
		{"x-max-age", "7D"}, {"x-max-age", "7d"}, {"x-stream-max-segment-size-bytes", int64(5_000_000)},
		{"x-stream-filter-size-bytes", int64(32)}, {"x-initial-cluster-size", int64(1)}, {"x-own", "any"},
	}
	for _, queueType := range []string{"quorum", "classic", "stream"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			conn := dial(t, brokertest.New(t, nil))
			options := topology.CheckOptions{BrokerVersion: fmt.Sprint(conn.Properties["version"])}
			for i, s := range settings {
				arguments := object{"x-queue-type": queueType, s.name: s.value}
				file := must(json.Marshal(object{"queues": object{"q": object{"type": queueType, "dead_letter": "none", "arguments": arguments}}}))(t)
				report := must(topology.CheckFS(fstest.MapFS{"q.json": {Data: file}}, options, "q.json"))(t)
				_, theirs := channel(t, conn).QueueDeclare(fmt.Sprint("q", i), true, false, false, false, arguments)
				if e, ok := errors.AsType[*amqp.Error](theirs); theirs != nil && (!ok || e.Code != amqp.PreconditionFailed) {
					t.Fatalf("%s = %v: %v", s.name, s.value, theirs)
				}
				if (report.Errors == 0) != (theirs == nil) {
					t.Errorf("%s = %v: the broker says %v, and check %v", s.name, s.value, theirs, report.Problems)
				}
			}
		})
	}
}
