package messaging_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology/reconcile"
)

var errBoom = errors.New("boom")

func failing(context.Context, *consumer.Message) error { return errBoom }

func (s *scene) apply() {
	s.Helper()
	r, err := reconcile.New(reconcile.Config{URL: s.vhost.URL, ManagementURL: s.vhost.ManagementURL, Topology: s.vhost.Topology})
	must(s, err)
	defer r.Close()
	_, err = r.Apply(s.Context(), reconcile.ApplyOptions{})
	must(s, err)
}

func (s *scene) parked(queue, reason, text string, attempts int64) amqp.Delivery {
	s.Helper()
	d := s.take(queue)
	equal(s, "reason", d.Headers["amqproute-reason"], any(reason))
	equal(s, "attempts", d.Headers["amqproute-attempts"], any(attempts))
	if got := fmt.Sprint(d.Headers["amqproute-error"]); !strings.Contains(got, text) {
		s.Errorf("error: got %q, want it to hold %q", got, text)
	}
	return d
}

func TestAFailureIsRetriedOnItsOwnQueueAndThenParked(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges: {tasks: {type: topic}}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}], retry: {delays: [100ms, 300ms]}}
  audit: {type: classic, bindings: [{exchange: tasks, keys: ["#"]}]}
routes: [{task: send, exchange: tasks, key: sms.code}]
`)
	var sms, audit diary
	c := s.consumer(consumer.Config{})
	c.Handle("audit", audit.handler(nil))
	c.Handle("sms", sms.handler(failing))
	stop := s.run(c)
	headers := map[string]any{"tenant": "acme", "CC": []any{"copy"}}
	s.publish(publisher.Message{Task: "send", ID: "m1", Body: []byte("hi"), Headers: headers, ContentType: "text/plain"})

	d := s.parked("sms.dead", "failed", "boom", 3)
	equal(t, "origin", fmt.Sprint(d.Headers["amqproute-exchange"], " ", d.Headers["amqproute-queue"], " ", d.RoutingKey), "tasks sms sms.code")
	equal(t, "content", fmt.Sprintf("%s %s %s", d.Body, d.MessageId, d.Headers["tenant"]), "hi m1 acme")
	must(t, stop())

	attempts := sms.all()
	equal(t, "attempts", len(attempts), 3)
	for i, e := range attempts {
		equal(t, "attempt", e.Attempt, i+1)
		equal(t, "address", strings.Join([]string{e.Exchange, e.RoutingKey, e.Task, e.ID, e.ContentType}, " "), "tasks sms.code send m1 text/plain")
		if !reflect.DeepEqual(e.Headers, headers) {
			t.Errorf("attempt %d has headers %v", e.Attempt, e.Headers)
		}
		if i > 0 && e.at.Sub(attempts[i-1].at) < s.vhost.Topology.Queues[0].Retry.Delay(i) {
			t.Errorf("attempt %d came early", e.Attempt)
		}
	}
	equal(t, "deliveries to the other queue", audit.len()+s.ready("audit"), 1)
	equal(t, "left in the queue", s.ready("sms"), 0)
}

func TestALongDelayDoesNotHoldUpAShortOne(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [50ms, 1h]}")
	var seen diary
	s.handle("work", seen.handler(failing))
	s.publish(publisher.Message{Task: "first"})
	s.awaitReady("work.retry.1h", 1)
	s.publish(publisher.Message{Task: "second"})
	last := seen.await(s, 4)[3]
	equal(t, "the fourth run", fmt.Sprint(last.Task, last.Attempt, last.LastError), "second2boom")
}

func TestEveryWayOfFailingEndsInTheDeadQueue(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [10ms]}, timeout: 50ms")
	cases := map[string]struct {
		handler      consumer.Handler
		reason, text string
		attempts     int64
	}{
		"panic":  {func(context.Context, *consumer.Message) error { panic("oh no") }, "failed", "panic: oh no", 2},
		"goexit": {func(context.Context, *consumer.Message) error { runtime.Goexit(); return nil }, "failed", "Goexit", 2},
		"permanent": {func(context.Context, *consumer.Message) error {
			return fmt.Errorf("wrapped: %w", consumer.Permanent(errBoom))
		}, "permanent", "wrapped: boom", 1},
		"nil pointer": {func(context.Context, *consumer.Message) error { return (*fs.PathError)(nil) }, "failed", "nil pointer", 2},
		"timeout":     {blocked(nil), "failed", "timed out after 50ms", 2},
		"huge error": {func(context.Context, *consumer.Message) error {
			return errors.New("a" + strings.Repeat("é", 1<<17))
		}, "failed", "éé", 2},
		"not JSON": {consumer.JSON(func(context.Context, *consumer.Message, struct{}) error { return nil }), "permanent", "not the expected JSON", 1},
		"own limit": {func(_ context.Context, m *consumer.Message) error {
			m.MaxAttempts = 4
			clear(m.Body)
			return consumer.RetryAfter(errBoom, time.Millisecond)
		}, "failed", "boom", 4},
	}
	s.handle("work", func(ctx context.Context, m *consumer.Message) error { return cases[m.Task].handler(ctx, m) })
	for name, tc := range cases {
		s.publish(publisher.Message{Task: name, Body: []byte(name)})
		equal(t, "body", string(s.parked("work.dead", tc.reason, tc.text, tc.attempts).Body), name)
	}
}

func TestSnoozeCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]string{
		"in a retry queue": workFile("retry: {delays: [200ms]}"),
		"in the ladder":    workFile("") + "delayed_delivery: {max: 1s}",
		"in the worker":    workFile("dead_letter: none"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := stage(t, file)
			var seen diary
			s.handle("work", seen.handler(func(_ context.Context, m *consumer.Message) error {
				if m.Headers["naps"] == int64(3) {
					return nil
				}
				m.SetHeader("naps", seen.len())
				return consumer.Snooze(200 * time.Millisecond)
			}))
			s.publish(publisher.Message{Task: "job"})
			runs := seen.await(s, 4)
			for i, e := range runs[1:] {
				equal(t, "attempt and origin", fmt.Sprint(e.Attempt, e.Exchange), "1tasks")
				if e.at.Sub(runs[i].at) < 200*time.Millisecond {
					t.Error("it woke early")
				}
			}
		})
	}
}

func TestWithNowhereToParkAMessageIsHeldAndRenewed(t *testing.T) {
	t.Parallel()
	// A requeue would use up the delivery limit, and the short consumer timeout forces renewals.
	s := work(t, "dead_letter: none, delivery_limit: 1, arguments: {x-consumer-timeout: 1000}")
	must(t, s.pub.PublishBatch(t.Context(), []publisher.Message{{Task: "bad"}, {Task: "good"}}))
	var seen diary
	_, stop := s.handle("work", seen.handler(func(_ context.Context, m *consumer.Message) error {
		if m.Task == "bad" {
			return consumer.Permanent(errBoom)
		}
		return nil
	}))
	runs := seen.await(s, 4)
	must(t, stop())
	equal(t, "the second run", runs[1].Task, "good")
	equal(t, "the fourth run", fmt.Sprint(runs[3].Task, runs[3].Attempt, runs[3].Exchange), "bad3tasks")
	if gap := runs[3].at.Sub(runs[2].at); gap < 2*time.Second {
		t.Errorf("the pause was only %s", gap)
	}
	d := s.take("work")
	if attempts, _ := d.Headers["amqproute-attempts"].(int64); attempts < 2 {
		t.Errorf("it was not published again: headers %v", d.Headers)
	}
}

func TestRestartsDoNotUseUpAnUnguardedDeliveryLimit(t *testing.T) {
	t.Parallel()
	s := work(t, "dead_letter: none, delivery_limit: 4")
	s.publish(publisher.Message{Task: "job"})
	for range 8 {
		var seen diary
		_, stop := s.handle("work", seen.handler(failing))
		seen.await(s, 1)
		must(t, stop())
	}
	s.awaitReady("work", 1)
}

func TestAMessageIsHeldWhileItsDeadQueueIsMissing(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [100ms]}")
	s.deleteQueue("work.dead")
	s.deleteQueue("work.retry.100ms")
	var seen diary
	var parks atomic.Int32
	c, _ := s.handle("work", seen.handler(failing), consumer.BeforePark(func(context.Context, *consumer.Message, consumer.Outcome) error {
		if parks.Add(1) == 1 {
			return errBoom
		}
		return nil
	}))
	s.publish(publisher.Message{Task: "job"})
	s.until("its copy has failed", func() bool { return parks.Load() >= 2 && c.Stats()[0].Held == 1 })
	s.apply()
	s.parked("work.dead", "failed", "boom", 2)
	equal(t, "handler runs", seen.len(), 2)
	equal(t, "calls of BeforePark", parks.Load(), 2)
}

func TestTheOriginalIsNotAckedBeforeItsCopyIsConfirmed(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("")
	c := s.consumer(consumer.Config{ShutdownTimeout: time.Millisecond})
	c.Handle("work", func(context.Context, *consumer.Message) error {
		proxy.StallReplies()
		return errBoom
	})
	stop := s.run(c)
	s.publish(publisher.Message{Task: "job"})
	s.awaitReady("work.dead", 1)
	must(t, stop())
	proxy.Cut()
	s.awaitReady("work", 1)
}

func TestParkingFollowsACustomDeadLetterExchange(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges: {tasks: {type: topic}, failures: {type: direct}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], dead_letter: {exchange: failures, key: failed}}
  morgue: {bindings: [{exchange: failures, keys: [failed]}]}
`)
	var morgue diary
	s.handle("work", failing)
	s.publish(publisher.Message{Exchange: "tasks", Key: "job"})
	equal(t, "the first key", s.parked("morgue", "failed", "boom", 1).Headers["amqproute-routing-key"], any("job"))
	s.handle("morgue", morgue.handler(nil))
	s.publish(publisher.Message{Exchange: "tasks", Key: "job"})
	equal(t, "attempt on the other queue", morgue.await(s, 1)[0].Attempt, 1)
}

func TestAnExpiredMessageIsParkedUnhandled(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [2s]}")
	s.publish(publisher.Message{Task: "in the queue", Expiry: time.Millisecond})
	equal(t, "the broker's reason", s.take("work.dead").Headers["x-first-death-reason"], any("expired"))

	var seen diary
	s.handle("work", seen.handler(failing))
	s.publish(publisher.Message{Task: "in a retry queue", Expiry: 1900 * time.Millisecond})
	d := s.take("work.dead")
	equal(t, "expiration of the parked copy", d.Expiration, "")
	if seen.len() > 1 || d.Headers["amqproute-reason"] != "expired" && d.Headers["x-first-death-reason"] != "expired" {
		t.Errorf("after %d runs it was parked with %v", seen.len(), d.Headers)
	}
}

const morgueFile = `
exchanges: {tasks: {type: topic}, failures: {type: fanout}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], dead_letter: {exchange: failures}}
  morgue: {bindings: [{exchange: failures}], dead_letter: none, retry: {delays: [10ms]}}
`

func TestAConsumerOfADeadLetterQueueGetsExpiredMessages(t *testing.T) {
	t.Parallel()
	s := stage(t, morgueFile)
	s.publish(publisher.Message{Exchange: "tasks", Expiry: time.Millisecond})
	s.awaitReady("morgue", 1)
	s.handle("morgue", failing)
	s.parked("morgue.dead", "failed", "boom", 2)
}

func TestAnExpiredMessageFollowsADeadLetterExchangeThatTheFileDoesNotShow(t *testing.T) {
	t.Parallel()
	s := stage(t, morgueFile+"delayed_delivery: {max: 1s}")
	s.publish(publisher.Message{Exchange: "tasks", Key: "late", Delay: time.Millisecond, Expiry: time.Millisecond})
	c, err := consumer.New(consumer.Config{URL: s.url, Logger: s.log})
	must(t, err)
	c.Handle("work", blocked(nil))
	s.run(c)
	equal(t, "dead-lettered", s.take("morgue").RoutingKey, "late")
}

func TestAForeignMessageSurvivesItsRetries(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [300ms]}")
	var seen diary
	s.handle("work", seen.handler(failing))
	s.channel(func(channel *amqp.Channel) error {
		return channel.Publish("", "work", true, false, amqp.Publishing{
			Expiration: "600000", Body: []byte{0xff, 0}, AppId: "billing",
			Headers: amqp.Table{"n": int16(7), "amqproute-attempts": "many"},
		})
	})
	d := s.parked("work.dead", "failed", "boom", 2)
	equal(t, "copy", fmt.Sprintf("%x %s %T %q %d", d.Body, d.AppId, d.Headers["n"], d.Expiration, d.DeliveryMode), `ff00 billing int16 "" 2`)
	equal(t, "exchange on the retry", seen.all()[1].Exchange, "")
}

func TestTheTimeoutOptionOverridesTheFile(t *testing.T) {
	t.Parallel()
	s := work(t, "timeout: 10m")
	s.handle("work", blocked(nil), consumer.Timeout(20*time.Millisecond))
	s.fill(1)
	s.parked("work.dead", "failed", "timed out after 20ms", 1)
}

func TestAMessageTooLargeToCopyIsParkedByTheBroker(t *testing.T) {
	eachType(t, "retry: {delays: [10ms]}", func(s *scene) {
		var seen diary
		s.handle("work", seen.handler(func(context.Context, *consumer.Message) error { return errors.New(strings.Repeat("e", 4000)) }))
		s.channel(func(channel *amqp.Channel) error {
			return channel.Publish("", "work", true, false, amqp.Publishing{Headers: amqp.Table{"trail": strings.Repeat("x", 126<<10)}})
		})
		equal(s, "the broker's reason", s.take("work.dead").Headers["x-first-death-reason"], any("rejected"))
		equal(s, "handler runs", seen.len(), 2)
	})
}
