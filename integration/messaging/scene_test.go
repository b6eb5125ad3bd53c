// Package messaging_test shows the publisher and the consumer on a real broker.
package messaging_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

// scene is a vhost with a topology, and a plain client to look at it with.
type scene struct {
	*testing.T
	vhost *brokertest.VHost
	url   string // what publishers and consumers connect to
	log   *slog.Logger
	plain *amqp.Connection
	pub   *publisher.Publisher
}

func parse(t *testing.T, file string) *topology.Topology {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte("version: 1\n"+file))
	must(t, err)
	return topo
}

func stage(t *testing.T, file string) *scene {
	t.Helper()
	vhost := brokertest.New(t, parse(t, file))
	plain, err := amqp.Dial(vhost.URL)
	must(t, err)
	t.Cleanup(func() { _ = plain.Close() })
	s := &scene{T: t, vhost: vhost, url: vhost.URL, plain: plain, log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	s.pub = s.publisher(publisher.Config{})
	return s
}

// work stages one queue, "work", with these settings, that gets every task.
func work(t *testing.T, settings string) *scene {
	t.Helper()
	return stage(t, workFile(settings))
}

func workFile(settings string) string {
	return fmt.Sprintf(`
exchanges: {tasks: {type: topic}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], %s}
routes: [{task: "#", exchange: tasks}]
`, settings)
}

// eachType runs a test on a quorum and on a classic queue.
func eachType(t *testing.T, settings string, test func(*scene)) {
	t.Parallel()
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(work(t, "type: "+kind+", "+settings))
		})
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// faulty puts a proxy before the publishers and consumers made from now on.
func (s *scene) faulty(query string) *faultproxy.Proxy {
	proxy := faultproxy.New(s, s.vhost.URL)
	s.url = proxy.URL() + query
	return proxy
}

func (s *scene) publisher(config publisher.Config) *publisher.Publisher {
	s.Helper()
	config.URL, config.Topology, config.Logger = s.url, s.vhost.Topology, s.log
	pub, err := publisher.New(s.Context(), config)
	must(s, err)
	s.Cleanup(func() { _ = pub.Close(context.Background()) })
	return pub
}

func (s *scene) publish(m publisher.Message) {
	s.Helper()
	must(s, s.pub.Publish(s.Context(), m))
}

func numbered(n int) []publisher.Message {
	messages := make([]publisher.Message, n)
	for i := range messages {
		messages[i] = publisher.Message{Task: "job", Body: []byte(strconv.Itoa(i))}
	}
	return messages
}

// fill publishes the bodies "0" to n-1.
func (s *scene) fill(n int) {
	s.Helper()
	must(s, s.pub.PublishBatch(s.Context(), numbered(n)))
}

func (s *scene) consumer(config consumer.Config) *consumer.Consumer {
	s.Helper()
	config.URL, config.Topology, config.Logger = s.url, s.vhost.Topology, s.log
	c, err := consumer.New(config)
	must(s, err)
	return c
}

// run starts a consumer and waits until it consumes. stop returns Run's result.
func (s *scene) run(c *consumer.Consumer) (stop func() error) {
	s.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-done })
	s.Cleanup(func() { _ = stop() })
	s.until("the consumer is running", func() bool { return c.Health() == nil || len(done) > 0 })
	if len(done) > 0 {
		s.Fatalf("Run returned %v", stop())
	}
	return stop
}

// handle runs a consumer on one queue.
func (s *scene) handle(queue string, handler consumer.Handler, opts ...consumer.Option) (*consumer.Consumer, func() error) {
	s.Helper()
	c := s.consumer(consumer.Config{})
	c.Handle(queue, handler, opts...)
	return c, s.run(c)
}

func (s *scene) until(what string, done func() bool) {
	s.Helper()
	testbed.Eventually(s, what, done)
}

func (s *scene) channel(f func(*amqp.Channel) error) {
	s.Helper()
	channel, err := s.plain.Channel()
	must(s, err)
	defer channel.Close()
	must(s, f(channel))
}

func (s *scene) ready(queue string) (n int) {
	s.Helper()
	s.channel(func(channel *amqp.Channel) error {
		q, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		n = q.Messages
		return err
	})
	return n
}

func (s *scene) awaitReady(queue string, n int) {
	s.Helper()
	s.until(fmt.Sprintf("%s holds %d messages", queue, n), func() bool { return s.ready(queue) == n })
}

// take waits for a message in a queue and removes it.
func (s *scene) take(queue string) (d amqp.Delivery) {
	s.Helper()
	s.channel(func(channel *amqp.Channel) (err error) {
		s.until("a message is in "+queue, func() (ok bool) {
			d, ok, err = channel.Get(queue, true)
			return ok || err != nil
		})
		return err
	})
	return d
}

func (s *scene) deleteQueue(queue string) {
	s.Helper()
	s.channel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(queue, false, false, false)
		return err
	})
}

// diary records what handlers saw.
type diary struct {
	mu      sync.Mutex
	entries []entry
}

type entry struct {
	*consumer.Message
	at time.Time
}

// handler records each message and then lets next, if any, decide.
func (d *diary) handler(next consumer.Handler) consumer.Handler {
	return func(ctx context.Context, m *consumer.Message) error {
		d.mu.Lock()
		seen := *m
		d.entries = append(d.entries, entry{&seen, time.Now()})
		d.mu.Unlock()
		if next == nil {
			return nil
		}
		return next(ctx, m)
	}
}

func (d *diary) all() []entry {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.entries)
}

func (d *diary) len() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.entries)
}

func (d *diary) await(s *scene, n int) []entry {
	s.Helper()
	s.until(fmt.Sprintf("handlers have run %d times", n), func() bool { return d.len() >= n })
	return d.all()
}

func (d *diary) distinct() int {
	bodies := map[string]bool{}
	for _, e := range d.all() {
		bodies[string(e.Body)] = true
	}
	return len(bodies)
}

// inOrder checks that the bodies are exactly "0" to n-1.
func (d *diary) inOrder(t testing.TB, n int) {
	t.Helper()
	entries := d.all()
	equal(t, "messages handled", len(entries), n)
	for i, e := range entries {
		if string(e.Body) != strconv.Itoa(i) {
			t.Fatalf("message %s came at place %d", e.Body, i)
		}
	}
}

// blocked is a handler that returns when the gate closes or its context ends.
func blocked(gate <-chan struct{}) consumer.Handler {
	return func(ctx context.Context, _ *consumer.Message) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func newGate(t testing.TB) (gate <-chan struct{}, open func()) {
	c := make(chan struct{})
	open = sync.OnceFunc(func() { close(c) })
	context.AfterFunc(t.Context(), open)
	return c, open
}
