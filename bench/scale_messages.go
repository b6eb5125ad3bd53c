package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/observe/otelhook"
	"github.com/amqproute/amqproute/observe/promhook"
	"github.com/amqproute/amqproute/publisher"
)

const messagesFile = `
delayed_delivery: {max: 1s}
queues:
  work: {}
  flaky: {concurrency: 16, retry: {delays: [10ms]}}
  log: {type: stream}
routes: [{task: "work.#", queue: work}, {task: flaky, queue: flaky}, {task: log, queue: log}]
`

var messageScenes = []scene{{"messages: n, published and consumed", 10, 2_000, []step{
	inVHost(messagesFile),
	withPublisher,
	call("PublishBatch, 30 headers and a long key", sending(publisher.Message{Task: "work" + longWords, Headers: manyHeaders(30)})),
	call("Consumer.Run, JSON, hooks and middleware", func(s *stage) error {
		handle := otelhook.New(otelhook.Config{}).Middleware(consumer.JSON(func(context.Context, *consumer.Message, struct{ User int }) error { return nil }))
		return s.consume(consumer.Config{Limit: s.n, Hooks: []consumer.Hook{promhook.New().Handled}}, handle, "work")
	}),
	call("PublishBatch, delayed by 250 ms", sending(publisher.Message{Task: "work", Delay: 250 * time.Millisecond})),
	cliEach("consume work --count $n", "\n").as("amqproute consume, as they fall due"),
	call("PublishBatch, to a stream", sending(publisher.Message{Task: "log"})),
	cliEach("consume log --count $n", "\n").as("amqproute consume, a stream"),
	invocation{line: "publish flaky --lines -H a=1 -H b:=[2]", stdin: "line $i"}.step(),
	call("Consumer.Run, retrying each", func(s *stage) error {
		return s.consume(consumer.Config{Limit: 2 * s.n}, func(_ context.Context, m *consumer.Message) error {
			if m.Attempt == 1 {
				return errors.New("not yet")
			}
			return nil
		}, "flaky")
	}),
	given(sending(publisher.Message{Task: "flaky"})),
	call("Consumer.Run, snoozing each by 250 ms", func(s *stage) error {
		var snoozed sync.Map
		return s.consume(consumer.Config{Limit: 2 * s.n}, func(_ context.Context, m *consumer.Message) error {
			if _, again := snoozed.LoadOrStore(m.ID, true); !again {
				return consumer.Snooze(250 * time.Millisecond)
			}
			return nil
		}, "flaky")
	}),
}}, {"messages: n, parked", 10, 2_000, []step{
	inVHost(messagesFile),
	withPublisher,
	withMailServer,
	cli("dead mail --test", ""),
	given(sending(publisher.Message{Task: "work"})),
	call("Consumer.Run, parking each", parkAll),
	cli("dead list work --count 10", "refused").as("amqproute dead list --count 10, at first"),
	cliEach("dead list work --json", "\n"),
	cliEach("dead list work", "\n"),
	cli("dead list work --count 10", "refused"),
	onDead("Client.Count, by error", (*deadletter.Client).Count),
	withMonitor,
	page("/dead?queue=work", "refused"),
	request(http.MethodPost, "/api/dead/replay", `{"queue": "work", "all": true}`, "$n"),
	invocation{line: "dead mail --interval 1s", until: func(s *stage) error {
		return cmp.Or(s.until(s.mailerWatches), parkAll(s), gotMail(2)(s))
	}}.step(),
	cli("dead replay work --key work.#", ""),
	given(parkAll),
	onDead("Client.Purge, by error", (*deadletter.Client).Purge),
	given(sending(publisher.Message{Task: "work"})),
	given(parkAll),
	cli("dead purge work --yes", ""),
	given(sending(publisher.Message{Task: "work"})),
	given(parkAll),
	request(http.MethodPost, "/api/dead/discard", `{"queue": "work", "all": true}`, "$n"),
}}, {"messages: n, one at a time", 2, 100, []step{
	inVHost(messagesFile),
	withPublisher,
	call("Publish", func(s *stage) error {
		return s.times(func(int) error {
			return s.publisher.Publish(s.ctx, publisher.Message{Task: "work", Body: []byte("done\n")})
		})
	}),
	cliEach("consume work --count $n -- cat", "done"),
}}, {"messages: one, with n headers and n KiB", 1, 300, []step{
	inVHost(messagesFile),
	invocation{line: "publish work --header=name$i=value", stdin: "$i" + strings.Repeat("x", 1020)}.step(),
	call("Consumer.Run, parking it", func(s *stage) error { return s.consume(consumer.Config{Limit: 1}, refuse, "work") }),
	cli("dead list work --json", "name$n"),
	cli("dead replay work", ""),
	cli("consume work --count 1", "name$n"),
}}}

// withPublisher connects one that has the metrics and tracing hooks.
var withPublisher = given(func(s *stage) (err error) {
	hooks := []publisher.Hook{promhook.New().Publishing, otelhook.New(otelhook.Config{}).Publishing}
	if s.publisher, err = publisher.New(s.ctx, publisher.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Hooks: hooks}); err == nil {
		s.Cleanup(func() error { return s.publisher.Close(s.ctx) })
	}
	return err
})

func manyHeaders(count int) map[string]any {
	headers := map[string]any{}
	for i := range count {
		headers[fmt.Sprint("header", i)] = "value"
	}
	return headers
}

// sending publishes n messages like m, each with a body of its own.
func sending(m publisher.Message) func(*stage) error {
	return func(s *stage) error {
		batch := make([]publisher.Message, s.n)
		for i := range batch {
			batch[i] = m
			batch[i].Body = fmt.Appendf(nil, `{"User": %d}`, i)
		}
		return s.publisher.PublishBatch(s.ctx, batch)
	}
}

// consume runs a consumer up to the limit in config.
func (s *stage) consume(config consumer.Config, handler consumer.Handler, queues ...string) error {
	config.URL, config.Topology, config.Logger = s.vhost.URL, s.vhost.Topology, silent
	c, err := consumer.New(config)
	if err != nil {
		return err
	}
	for _, queue := range queues {
		c.Handle(queue, handler)
	}
	s.check(c.Run(s.ctx))
	return context.Cause(s.ctx)
}

func succeed(context.Context, *consumer.Message) error { return nil }

// refuse fails each message with an error of its own.
func refuse(_ context.Context, m *consumer.Message) error {
	return consumer.Permanent(fmt.Errorf("refused %.20s", m.Body))
}

func parkAll(s *stage) error {
	return cmp.Or(s.consume(consumer.Config{Limit: s.n}, refuse, "work"), s.holds("work.dead", s.n))
}

// onDead times a call that selects all n parked messages by their error.
func onDead(name string, do func(*deadletter.Client, context.Context, string, deadletter.Filter) (int, error)) step {
	return call(name, func(s *stage) error {
		client, err := deadletter.New(deadletter.Config{URL: s.vhost.URL})
		if err != nil {
			return err
		}
		count, err := do(client, s.ctx, "work", deadletter.Filter{Error: "refused"})
		return atLeast(s.n, count, err)
	})
}

// mailerWatches reports whether the dead queue's inlet has a second binding, which is a mailer's.
func (s *stage) mailerWatches() (bool, error) {
	var bindings []struct{}
	err := harness.GetJSON(s.ctx, s.vhost.ManagementURL+"/api/exchanges/"+s.vhost.Name+"/work.dead.in/bindings/source", &bindings)
	return len(bindings) > 1, err
}
