package messaging_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/publisher"
)

const delayFile = `
exchanges: {tasks: {type: topic}}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}]}
  audit: {type: classic, bindings: [{exchange: tasks, keys: ["sms.*", "audit"]}]}
  gone: {bindings: [{exchange: tasks, keys: [gone]}]}
  full: {max_length: 1, bindings: [{exchange: tasks, keys: [full]}]}
routes: [{task: "#", exchange: tasks}]
delayed_delivery: {max: 1m}
`

func TestADelayedMessageArrivesLikeAnImmediateOneAndNeverEarly(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	var sms diary
	s.handle("sms", sms.handler(nil))
	s.publish(publisher.Message{Task: "sms.last", Delay: time.Minute})
	began := time.Now()
	delays := []time.Duration{1750 * time.Millisecond, time.Millisecond, 1001 * time.Millisecond, 500 * time.Millisecond}
	for _, delay := range delays {
		s.publish(publisher.Message{Task: "sms.code", Delay: delay, Expiry: time.Hour, Headers: map[string]any{"delay": delay.String()}})
	}
	for _, e := range sms.await(s, len(delays)) {
		equal(t, "address and headers", fmt.Sprint(e.Exchange, " ", e.RoutingKey, " ", len(e.Headers)), "tasks sms.code 1")
		delay, err := time.ParseDuration(fmt.Sprint(e.Headers["delay"]))
		must(t, err)
		if waited := e.at.Sub(began); waited < delay {
			t.Errorf("a delay of %s ended after %s", delay, waited)
		}
	}
	s.awaitReady("audit", len(delays))
	equal(t, "messages on an unbound queue", s.ready("gone"), 0)
}

func TestAnImpossibleDelayFailsAtTheCall(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	if err := s.pub.Publish(t.Context(), publisher.Message{Task: "fax", Delay: time.Second}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("no queue: %v", err)
	}
	if err := s.pub.Publish(t.Context(), publisher.Message{Task: "audit", Delay: time.Hour}); !strings.Contains(fmt.Sprint(err), "delayed_delivery.max") {
		t.Errorf("too long: %v", err)
	}
}

func TestUndeliverableDelayedMessagesStallNoOthers(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	s.deleteQueue("gone")
	const each = 50 // 32 stuck messages stall a queue that dead-letters at least once
	for range each {
		s.publish(publisher.Message{Task: "gone", Delay: 250 * time.Millisecond})
		s.publish(publisher.Message{Task: "full", Delay: 250 * time.Millisecond})
	}
	s.publish(publisher.Message{Task: "audit", Delay: 250 * time.Millisecond})
	s.awaitReady("audit", 1)
	s.awaitReady("amqproute.delay.dead", each)
}
