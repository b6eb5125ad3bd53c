package messaging_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

const everyExchange = `
exchanges:
  tasks: {type: topic}
  reports: {type: direct, alternate: strays}
  strays: {type: fanout}
  regions: {type: headers}
  broadcast: {type: fanout, bindings: [{exchange: tasks, keys: [cache.flush]}]}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}]}
  pdf: {bindings: [{exchange: reports, keys: [pdf]}]}
  stray: {bindings: [{exchange: strays}]}
  eu: {bindings: [{exchange: regions, match: all, headers: {region: eu, tier: 1}}]}
  cache: {bindings: [{exchange: broadcast}]}
  other: {}
  tiny: {type: classic, max_length: 1, bindings: [{exchange: tasks, keys: [tiny]}]}
routes:
  - {task: "sms.#", exchange: tasks}
  - {task: cache.flush, exchange: tasks}
  - {task: "report.*", exchange: reports, key: pdf}
  - {task: "misc.#", queue: other}
`

func TestPublishReachesQueuesThroughEachExchangeType(t *testing.T) {
	t.Parallel()
	s := stage(t, everyExchange)
	for _, tc := range []struct {
		message    publisher.Message
		queue, key string
	}{
		{publisher.Message{Task: "sms.code"}, "sms", "sms.code"},
		{publisher.Message{Task: "report.sales"}, "pdf", "pdf"},
		{publisher.Message{Task: "cache.flush"}, "cache", "cache.flush"},
		{publisher.Message{Task: "misc.a.b"}, "other", "misc.a.b"},
		{publisher.Message{Exchange: "reports", Key: "csv"}, "stray", "csv"},
		{publisher.Message{Exchange: "regions", Headers: map[string]any{"region": "eu", "tier": 1}}, "eu", ""},
		{publisher.Message{Exchange: "tasks", Key: "x", Headers: map[string]any{"BCC": []string{"sms.cc"}}}, "sms", "x"},
		{publisher.Message{Queue: "pdf", Task: "sms.code"}, "pdf", "sms.code"},
	} {
		s.publish(tc.message)
		d := s.take(tc.queue)
		equal(t, "key in "+tc.queue, d.RoutingKey, tc.key)
		equal(t, "delivery mode", d.DeliveryMode, amqp.Persistent)
		if d.MessageId == "" {
			t.Error("the message has no id")
		}
	}
	for _, q := range s.vhost.Topology.Queues {
		equal(t, "strays in "+q.Name, s.ready(q.Name), 0)
	}
}

func TestEachFailureIsDistinctAndLeavesTheConnectionUp(t *testing.T) {
	t.Parallel()
	s := stage(t, everyExchange)
	proxy := s.faulty("")
	pub := s.publisher(publisher.Config{})
	must(t, pub.Publish(t.Context(), publisher.Message{Exchange: "tasks", Key: "tiny"}))

	long := strings.Repeat("k", 256)
	withHeader := func(name string, value any) publisher.Message {
		return publisher.Message{Task: "sms.code", Headers: map[string]any{name: value}}
	}
	kinds := []error{publisher.ErrNoRoute, publisher.ErrUnroutable, publisher.ErrRejected, publisher.ErrTooLarge, publisher.ErrInvalid, publisher.ErrUnknown}
	for name, tc := range map[string]struct {
		message publisher.Message
		want    error
	}{
		"no route":         {publisher.Message{Task: "fax.send"}, publisher.ErrNoRoute},
		"no binding":       {publisher.Message{Task: "sms.too.deep"}, publisher.ErrUnroutable},
		"missing exchange": {publisher.Message{Exchange: "nowhere"}, publisher.ErrUnroutable},
		"full queue":       {publisher.Message{Exchange: "tasks", Key: "tiny"}, publisher.ErrRejected},
		"long key":         {publisher.Message{Exchange: "tasks", Key: long}, publisher.ErrTooLarge},
		"long id":          {publisher.Message{Task: "sms.code", ID: long}, publisher.ErrTooLarge},
		"long header name": {withHeader(long, 1), publisher.ErrTooLarge},
		"large header":     {withHeader("a", strings.Repeat("v", 200_000)), publisher.ErrTooLarge},
		"large body":       {publisher.Message{Task: "sms.code", Body: make([]byte, 129<<20)}, publisher.ErrTooLarge},
		"odd header":       {withHeader("a", struct{}{}), publisher.ErrInvalid},
		"reserved header":  {withHeader("amqproute-attempts", 9), publisher.ErrInvalid},
		"CC as a string":   {withHeader("CC", "sms.x"), publisher.ErrInvalid},
		"no destination":   {publisher.Message{Key: "sms"}, publisher.ErrInvalid},
		"no delay ladder":  {publisher.Message{Task: "sms.code", Delay: time.Second}, publisher.ErrInvalid},
	} {
		err := pub.Publish(t.Context(), tc.message)
		for _, kind := range kinds {
			if errors.Is(err, kind) != errors.Is(tc.want, kind) {
				t.Errorf("%s: got %v, want only %v", name, err, tc.want)
			}
		}
		must(t, pub.Publish(t.Context(), publisher.Message{Task: "sms.code", Body: []byte(name)}))
		equal(t, "the next message", string(s.take("sms").Body), name)
	}
	equal(t, "connections made", proxy.Accepted(), 1)
}

func TestReturnsAreMatchedInAFullPipeline(t *testing.T) {
	t.Parallel()
	s := stage(t, everyExchange)
	// All alike but for the header that routes them.
	messages := make([]publisher.Message, 3000)
	for i := range messages {
		messages[i] = publisher.Message{Exchange: "regions", ID: "same", Headers: map[string]any{"region": "eu", "tier": i % 3}}
	}
	batch, ok := errors.AsType[*publisher.BatchError](s.pub.PublishBatch(t.Context(), messages))
	if !ok {
		t.Fatal("the batch did not fail")
	}
	for i, err := range batch.Errors {
		if routed := i%3 == 1; routed && err != nil || !routed && !errors.Is(err, publisher.ErrUnroutable) {
			t.Fatalf("message %d: %v", i, err)
		}
	}
	s.awaitReady("eu", 1000)
}

func TestOneBadMessageFailsAloneAndDoublesNoOther(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	messages := numbered(2000)
	messages[700].Exchange, messages[1400].Exchange = "nowhere", "nowhere"
	batch, _ := errors.AsType[*publisher.BatchError](s.pub.PublishBatch(t.Context(), messages))
	if batch == nil || len(batch.Unwrap()) != 2 || batch.Errors[700] == nil || batch.Errors[1400] == nil {
		t.Fatalf("got %v, want the two bad messages to fail", batch)
	}
	s.awaitReady("work", 1998)
}

func TestAnExchangeDeletedUnderLoadFailsOnlyItsMessages(t *testing.T) {
	t.Parallel()
	s := stage(t, everyExchange)
	s.publish(publisher.Message{Task: "report.a"})
	s.channel(func(channel *amqp.Channel) error { return channel.ExchangeDelete("reports", false, false) })
	messages := numbered(600)
	for i := range messages {
		messages[i].Task = "sms.code"
	}
	messages[300].Task = "report.a"
	batch, _ := errors.AsType[*publisher.BatchError](s.pub.PublishBatch(t.Context(), messages))
	if batch == nil || len(batch.Unwrap()) != 1 || !errors.Is(batch.Errors[300], publisher.ErrUnroutable) {
		t.Fatalf("got %v, want message 300 alone to fail", batch)
	}
	var seen diary
	s.handle("sms", seen.handler(nil))
	s.until("all the others have arrived", func() bool { return seen.distinct() == 599 })
}

func TestTheCallerMayReuseItsBuffers(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	var body []byte
	headers := map[string]any{}
	for i := range 500 {
		body, headers["n"] = strconv.AppendInt(body[:0], int64(i), 10), i<<40
		_, err := s.pub.PublishAsync(t.Context(), publisher.Message{Task: "job", Body: body, Headers: headers})
		must(t, err)
	}
	must(t, s.pub.Close(t.Context()))
	if err := s.pub.Publish(t.Context(), publisher.Message{Task: "job"}); !errors.Is(err, publisher.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	var seen diary
	s.handle("work", seen.handler(nil))
	for i, e := range seen.await(s, 500) {
		equal(t, "header", e.Headers["n"], any(int64(i)<<40))
	}
	seen.inOrder(t, 500)
}

func TestLargeBodiesArriveWholeWhileTheirCopiesAreUsedAgain(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	pub := s.publisher(publisher.Config{MaxPending: 8})
	bodyOf := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1000+i*i%3000) }
	var body []byte
	for i := range 300 {
		body = append(body[:0], bodyOf(i)...)
		_, err := pub.PublishAsync(t.Context(), publisher.Message{Task: "job", Body: body})
		must(t, err)
	}
	must(t, pub.Close(t.Context()))
	var seen diary
	s.handle("work", seen.handler(nil))
	for i, e := range seen.await(s, 300) {
		if !bytes.Equal(e.Body, bodyOf(i)) {
			t.Fatalf("message %d arrived changed", i)
		}
	}
}

func TestTheWindowIsBoundedInMessagesAndBytes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		config publisher.Config
		body   int
	}{
		"messages": {publisher.Config{MaxPending: 5}, 1},
		"bytes":    {publisher.Config{MaxPendingBytes: 55_000}, 10_000},
	} {
		t.Run(name, func(t *testing.T) {
			s := work(t, "")
			proxy := s.faulty("")
			pub, m := s.publisher(tc.config), publisher.Message{Task: "job", Body: make([]byte, tc.body)}
			proxy.Stall()
			for range 5 {
				_, err := pub.PublishAsync(t.Context(), m)
				must(t, err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if _, err := pub.PublishAsync(ctx, m); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, publisher.ErrUnknown) {
				t.Errorf("the sixth message: %v", err)
			}
			proxy.Resume()
			must(t, pub.Close(t.Context()))
			s.awaitReady("work", 5)
		})
	}
}

func TestAWindowTooLargeToSetAsideIsRefused(t *testing.T) {
	t.Parallel()
	_, err := publisher.New(t.Context(), publisher.Config{MaxPending: 1 << 30})
	if err == nil || !strings.Contains(err.Error(), "MaxPending") {
		t.Errorf("got %v", err)
	}
}

func TestUnconfirmedMessagesAreResentUnderTheSameID(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("")
	pub := s.publisher(publisher.Config{})
	proxy.StallReplies()
	pending, err := pub.PublishAsync(t.Context(), publisher.Message{Task: "job"})
	must(t, err)
	first := s.take("work")
	proxy.Cut()
	proxy.Resume()
	must(t, pending.Wait(t.Context()))
	equal(t, "id of the second copy", s.take("work").MessageId, first.MessageId)
}

func TestNothingIsLostWhileLinksAreCut(t *testing.T) {
	eachType(t, "concurrency: 4", func(s *scene) {
		const callers, each = 16, 150
		proxy := s.faulty("")
		pub := s.publisher(publisher.Config{})
		var seen diary
		s.handle("work", seen.handler(func(_ context.Context, m *consumer.Message) error {
			if strings.HasSuffix(string(m.Body), "-70") && !m.Redelivered && m.Body[0] < '4' {
				proxy.Cut()
			}
			return nil
		}))
		var group sync.WaitGroup
		for caller := range callers {
			group.Go(func() {
				for i := range each {
					if err := pub.Publish(s.Context(), publisher.Message{Task: "job", Body: fmt.Appendf(nil, "%d-%d", caller, i)}); err != nil {
						s.Error(err)
					}
					if caller == 0 && i%40 == 0 {
						proxy.Cut()
					}
				}
			})
		}
		group.Wait()
		s.until("every message was handled", func() bool { return seen.distinct() == callers*each })
		equal(s, "parked", s.ready("work.dead"), 0)
	})
}

func TestCallsReturnOnTimeOnASilentLink(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("")
	pub := s.publisher(publisher.Config{})
	proxy.Stall()
	big := publisher.Message{Task: "job", Body: make([]byte, 15<<20)} // more than the sockets take
	pending, err := pub.PublishAsync(t.Context(), big)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := pub.Publish(ctx, big); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "silent") {
		t.Errorf("Publish: %v", err)
	}
	if err := pub.Close(ctx); !errors.Is(err, publisher.ErrUnknown) {
		t.Errorf("Close: %v", err)
	}
	if err := pending.Wait(t.Context()); !errors.Is(err, publisher.ErrUnknown) {
		t.Errorf("Wait: %v", err)
	}
}

func TestAMessageGivenUpDuringAnOutageIsNeverSent(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("")
	pub := s.publisher(publisher.Config{})
	proxy.Refuse()
	proxy.Cut()
	s.until("it has tried to reconnect", func() bool { return proxy.Accepted() > 1 && pub.Health() != nil })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := pub.Publish(ctx, publisher.Message{Task: "job", Body: []byte("late")})
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, publisher.ErrUnknown) || !strings.Contains(err.Error(), "not connected") {
		t.Errorf("got %v", err)
	}
	proxy.Resume()
	must(t, pub.Publish(t.Context(), publisher.Message{Task: "job", Body: []byte("next")}))
	equal(t, "first message", string(s.take("work").Body), "next")
	must(t, pub.Health())
}

func TestHeartbeatsFindAHalfOpenLink(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	proxy := s.faulty("?heartbeat=2")
	pub := s.publisher(publisher.Config{})
	var seen diary
	s.handle("work", seen.handler(nil))
	proxy.HalfOpen()
	must(t, pub.Publish(t.Context(), publisher.Message{Task: "job"}))
	seen.await(s, 1)
}

func TestARefusedLoginFailsAtTheStartWithoutThePassword(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	wrongPassword, err := url.Parse(s.url)
	must(t, err)
	wrongVHost := *wrongPassword
	wrongVHost.Path, wrongVHost.RawPath = "/no-such-vhost", ""
	wrongPassword.User = url.UserPassword(wrongPassword.User.Username(), "s3cret")
	for want, u := range map[string]*url.URL{"password": wrongPassword, "no-such-vhost": &wrongVHost} {
		c, err := consumer.New(consumer.Config{URL: u.String()})
		must(t, err)
		c.Handle("work", new(diary).handler(nil))
		consuming := make(chan error, 1)
		go func() { consuming <- c.Run(t.Context()) }()
		_, err = publisher.New(t.Context(), publisher.Config{URL: u.String()})
		for _, err := range []error{err, <-consuming} {
			if !errors.Is(err, publisher.ErrAccess) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s: %v", want, err)
			}
		}
	}
}

func TestHooksSeeEveryOutcome(t *testing.T) {
	t.Parallel()
	s := stage(t, everyExchange)
	outcomes := make(chan error, 3)
	pub := s.publisher(publisher.Config{Hooks: []publisher.Hook{func(_ context.Context, m *publisher.Message) func(error) {
		m.Headers = map[string]any{"stamp": m.Task}
		return func(err error) { outcomes <- err }
	}}})
	for task, want := range map[string]error{"sms.code": nil, "sms.a.b": publisher.ErrUnroutable, "fax": publisher.ErrNoRoute} {
		_ = pub.Publish(t.Context(), publisher.Message{Task: task})
		if got := <-outcomes; !errors.Is(got, want) {
			t.Errorf("%s: the hook got %v, want %v", task, got, want)
		}
	}
	equal(t, "the hook's header", s.take("sms").Headers["stamp"], any("sms.code"))
}
