package messaging_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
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

const brief = 250 * time.Millisecond

// applyFile changes the vhost by another file, which the scene's publisher does not learn of.
func (s *scene) applyFile(file string, opts reconcile.ApplyOptions) {
	s.Helper()
	r, err := reconcile.New(reconcile.Config{URL: s.vhost.URL, ManagementURL: s.vhost.ManagementURL, Topology: parse(s.T, file), Logger: s.log})
	must(s, err)
	defer r.Close()
	_, err = r.Apply(s.Context(), opts)
	must(s, err)
}

func (s *scene) limitByPolicy(kind, pattern string, length int) {
	testbed.Manage(s, s.vhost.ManagementURL, http.MethodPut, kind+"/"+url.PathEscape(s.vhost.Name)+"/limit",
		fmt.Sprintf(`{"pattern": %q, "apply-to": "queues", "definition": {"max-length": %d}}`, pattern, length))
}

// overfill publishes until the queue refuses a message.
func (s *scene) overfill(m publisher.Message) {
	s.Helper()
	s.until("the queue is full", func() bool { return errors.Is(s.pub.Publish(s.Context(), m), publisher.ErrRejected) })
}

// foreignQueue declares a queue as a program without amqproute would.
func (s *scene) foreignQueue(name, exchange, key string, arguments amqp.Table) {
	s.Helper()
	s.channel(func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclare(name, true, false, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind(name, key, exchange, false, arguments)
	})
}

// bodies empties a queue, and returns its bodies.
func (s *scene) bodies(queue string) (bodies []string) {
	s.Helper()
	for range s.ready(queue) {
		bodies = append(bodies, string(s.take(queue).Body))
	}
	slices.Sort(bodies)
	return bodies
}

// The broker is the reference: each generated message is sent at once and with a
// delay, and both must reach the same queues, of which the file lists only some.
func TestADelayedMessageReachesTheQueuesThatAPromptOneDoes(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges:
  topic: {type: topic}
  direct: {type: direct, alternate: rest}
  rest: {type: fanout}
  headers: {type: headers, bindings: [{exchange: topic, keys: ["b.#"]}]}
queues:
  a: {bindings: [{exchange: topic, keys: ["a.*", "*.a"]}, {exchange: direct, keys: [a.a]}, {exchange: amq.topic, keys: ["#"]}]}
  b: {max_length: 10000, bindings: [{exchange: topic, keys: ["#"]}, {exchange: headers}]}
  c: {type: classic, bindings: [{exchange: rest}, {exchange: headers, headers: {colour: red}}]}
delayed_delivery: {max: 1s}`)
	s.foreignQueue("d", "topic", "*.b", nil)
	s.foreignQueue("e", "direct", "a.b", nil)
	s.foreignQueue("e", "direct", "b.c", nil)
	s.foreignQueue("e", "direct", "c.c", nil)
	s.foreignQueue("f", "headers", "", amqp.Table{"colour": "blue"})
	s.foreignQueue("g", "amq.topic", "a.#", nil)
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	key := func() string { return pick("a", "b", "c") + "." + pick("a", "b", "c") }
	messages := make([]publisher.Message, 150)
	for i := range messages {
		messages[i] = publisher.Message{
			Exchange: pick("topic", "topic", "direct", "headers", "amq.topic"), Key: key(), Body: []byte(strconv.Itoa(i)),
			Headers: map[string]any{"colour": pick("red", "blue", "green"), pick("CC", "BCC", "other"): []string{key()}},
		}
	}
	must(t, s.pub.PublishBatch(t.Context(), messages))
	prompt := map[string][]string{}
	for queue := range strings.SplitSeq("abcdefg", "") {
		if prompt[queue] = s.bodies(queue); len(prompt[queue]) == 0 {
			t.Fatalf("no message was made for queue %s", queue)
		}
	}
	for i := range messages {
		messages[i].Delay = time.Duration(1+random.IntN(3)) * brief
	}
	must(t, s.pub.PublishBatch(t.Context(), messages))
	for queue, want := range prompt {
		s.awaitReady(queue, len(want))
	}
	for queue, want := range prompt {
		equal(t, "messages in "+queue, fmt.Sprint(s.bodies(queue)), fmt.Sprint(want))
	}
	equal(t, "parked messages", s.ready(topology.DelayDeadQueue), 0)
}

func TestADelayedMessageIsRoutedWhenItIsDue(t *testing.T) {
	t.Parallel()
	const file = `
exchanges: {tasks: {type: topic}}
queues: {a: {bindings: [{exchange: tasks, keys: [%s]}]}, b: {bindings: [{exchange: tasks, keys: [%s]}]}}
routes: [{task: "#", exchange: tasks}]
delayed_delivery: {max: 1s}`
	s := stage(t, fmt.Sprintf(file, "moved, dropped, kept", "other"))
	// The publisher goes by the first file, as it would have before the change.
	s.applyFile(fmt.Sprintf(file, "kept", "moved"), reconcile.ApplyOptions{PruneBindings: true})
	const dropped = 40 // more than it takes to stall a queue
	for range dropped {
		s.publish(publisher.Message{Task: "dropped", Delay: brief})
	}
	s.publish(publisher.Message{Task: "moved", Delay: brief})
	s.publish(publisher.Message{Task: "kept", Delay: brief})
	equal(t, "the key in b", s.take("b").RoutingKey, "moved")
	equal(t, "the key in a", s.take("a").RoutingKey, "kept")
	s.awaitReady(topology.DelayDeadQueue, dropped)

	dead, err := deadletter.New(deadletter.Config{URL: s.url})
	must(t, err)
	must(t, dead.List(t.Context(), topology.DelayDeadQueue, deadletter.Filter{Limit: 1}, func(m *deadletter.Message) error {
		equal(t, "the reason", m.Error, `its queue or its binding to exchange "tasks" was gone when its delay ended`)
		return nil
	}))
	if n, err := dead.Replay(t.Context(), topology.DelayDeadQueue, deadletter.Filter{}); n != 0 || !errors.Is(err, deadletter.ErrUndeliverable) {
		t.Errorf("a replay with no binding: %d, %v", n, err)
	}
	s.foreignQueue("c", "tasks", "dropped", nil)
	n, err := dead.Replay(t.Context(), topology.DelayDeadQueue, deadletter.Filter{})
	must(t, err)
	equal(t, "replayed, arrived and left", fmt.Sprint(n, s.ready("c"), s.ready("a")+s.ready(topology.DelayDeadQueue)), fmt.Sprint(dropped, dropped, 0))
}

func TestAMessageWhoseDueQueueWasPrunedReachesItsOtherQueues(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	way, err := s.vhost.Topology.DelayedWay(brief, "tasks", "sms.code", nil)
	must(t, err)
	s.deleteQueue("sms")
	s.deleteQueue(way.DueQueue)
	s.channel(func(channel *amqp.Channel) error { // as one that is already in the ladder
		return channel.Publish(way.Entry, "sms.code", false, false, amqp.Publishing{Headers: way.Headers})
	})
	s.awaitReady("audit", 1)
	equal(t, "parked messages", s.ready(topology.DelayDeadQueue), 0)
}

func TestAFullQueueHoldsUpNoMessagesOfALimitedOneThatSharesSomeKeys(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges: {tasks: {type: topic}}
queues:
  roomy: {max_length: 1000, bindings: [{exchange: tasks, keys: [both, own]}]}
  small: {max_length: 1, type: classic, bindings: [{exchange: tasks, keys: [both]}]}
routes: [{task: "#", exchange: tasks}]
delayed_delivery: {max: 1s}`)
	var seen diary
	s.handle("roomy", seen.handler(nil))
	must(t, s.pub.PublishBatch(t.Context(), slices.Repeat([]publisher.Message{{Task: "both", Delay: brief}}, 50)))
	s.publish(publisher.Message{Task: "own", Delay: brief})
	s.until("its own message has come", func() bool {
		return slices.ContainsFunc(seen.all(), func(e entry) bool { return e.RoutingKey == "own" })
	})
}

func TestAFileWithNoQueuesDelaysMessagesForAnotherTeams(t *testing.T) {
	t.Parallel()
	s := stage(t, `
exchanges: {orders: {type: topic}}
queues: {billing: {bindings: [{exchange: orders, keys: ["order.*"]}]}}`)
	for i, exchange := range []string{"{type: topic, external: true}", "{type: topic}"} {
		file := "exchanges: {orders: " + exchange + "}\nroutes: [{task: order.*, exchange: orders}]\ndelayed_delivery: {max: 1s}"
		must(t, s.pub.SetTopology(parse(t, file)))
		s.applyFile(file, reconcile.ApplyOptions{})
		s.publish(publisher.Message{Task: "order.paid", Delay: brief})
		s.awaitReady("billing", i+1)
	}
	equal(t, "parked messages", s.ready(topology.DelayDeadQueue), 0)
}

func TestAQueueThatAPolicyFillsHoldsUpNoOthersDelays(t *testing.T) {
	t.Parallel()
	const file = `
exchanges: {tasks: {type: topic}}
queues: {small: {bindings: [{exchange: tasks, keys: [small]}]}, healthy: {bindings: [{exchange: tasks, keys: [healthy]}]}}
routes: [{task: "#", exchange: tasks}]
delayed_delivery: {max: 1s}
`
	for where, limit := range map[string]func(*scene){
		"in the file": func(s *scene) {
			s.applyFile(file+"policies: {limit: {pattern: small$, definition: {max-length: 1}}}", reconcile.ApplyOptions{})
		},
		"of an operator": func(s *scene) { s.limitByPolicy("operator-policies", "small", 1) },
	} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			s := stage(t, file)
			limit(s)
			s.overfill(publisher.Message{Task: "small"})
			const each = 50
			for range each {
				s.publish(publisher.Message{Task: "small", Delay: brief})
				s.publish(publisher.Message{Queue: "small", Delay: brief})
			}
			for range each {
				s.publish(publisher.Message{Task: "healthy", Delay: brief})
			}
			s.awaitReady("healthy", each)
		})
	}
}

func TestADelayedPublishNeedsThePermissionsOfAPromptOne(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	s.restrict(`{"configure": "^$", "write": "^(tasks|amqproute\\.delay\\.[0-9][^.]*)$", "read": "^$"}`)
	login, err := url.Parse(s.url)
	must(t, err)
	testbed.Manage(t, s.vhost.ManagementURL, http.MethodPut, "topic-permissions/"+url.PathEscape(s.vhost.Name)+"/"+login.User.Username(),
		`{"exchange": "tasks", "write": "^sms\\.code", "read": ".*"}`)
	messages := []publisher.Message{{Task: "sms.code1"}, {Task: "sms.advert"}, {Queue: "sms"}, {Task: "sms.code2"}, {Task: "audit"}}
	for i := range messages {
		messages[i].Delay = brief
	}
	failed, ok := errors.AsType[*publisher.BatchError](s.publisher(publisher.Config{}).PublishBatch(t.Context(), messages))
	if !ok {
		t.Fatal("no message was refused")
	}
	for i, refused := range []bool{false, true, true, false, true} {
		if err := failed.Errors[i]; refused != (err != nil) || refused && (!errors.Is(err, publisher.ErrRejected) || !strings.Contains(err.Error(), "ACCESS_REFUSED")) {
			t.Errorf("%+v: %v", messages[i], err)
		}
	}
	s.awaitReady("sms", 2)
	equal(t, "the keys", s.take("sms").RoutingKey+" "+s.take("sms").RoutingKey, "sms.code1 sms.code2")
	equal(t, "other messages", s.ready("sms"), 0)
}

func TestADelayedPublishToAMissingExchangeOrLevelFails(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	s.deleteQueue("amqproute.delay.8s")
	if err := s.pub.Publish(t.Context(), publisher.Message{Queue: "sms", Delay: 8 * time.Second}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("without the level's queue: %v", err)
	}
	s.channel(func(channel *amqp.Channel) error { return channel.ExchangeDelete("tasks", false, false) })
	if err := s.pub.Publish(t.Context(), publisher.Message{Task: "sms.code", Delay: brief}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("without the exchange: %v", err)
	}
	equal(t, "messages that came early", s.ready("sms"), 0)
}

func TestACCListThatWouldOutgrowAFrameDuringItsDelayIsRefused(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	m := publisher.Message{Task: "sms.code", Delay: 7750 * time.Millisecond, Headers: map[string]any{"CC": slices.Repeat([]string{strings.Repeat("k", 250)}, 100)}}
	if err := s.pub.Publish(t.Context(), m); !errors.Is(err, publisher.ErrTooLarge) {
		t.Errorf("with five waits: %v", err)
	}
	m.Delay = brief
	s.publish(m)
	equal(t, "the key", s.take("sms").RoutingKey, "sms.code")
}

func TestDelaysWorkOnAVHostWithoutDueQueues(t *testing.T) {
	t.Parallel()
	s := stage(t, delayFile)
	for _, q := range s.vhost.Topology.Objects().Queues {
		if topology.IsDueQueue(q.Name) {
			s.deleteQueue(q.Name)
		}
	}
	var seen diary
	s.handle("sms", seen.handler(func(context.Context, *consumer.Message) error {
		if seen.len() == 1 {
			return consumer.Snooze(brief)
		}
		return nil
	}))
	s.publish(publisher.Message{Task: "sms.code", Delay: brief})
	seen.await(s, 2)
	equal(t, "copies in audit, and parked", fmt.Sprint(s.ready("audit"), s.ready(topology.DelayDeadQueue)), "1 0")
}
