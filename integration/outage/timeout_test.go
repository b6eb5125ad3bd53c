package outage_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

// A desk is a queue of its own on a shared node.
type desk struct {
	*scene
	node    *rabbitnode.Node
	queue   string
	plain   *amqp.Channel
	runs    atomic.Int32  // of slow
	release chan struct{} // each value, or its closing, ends one of them
}

func newDesk(t *testing.T, node *rabbitnode.Node, queue, settings string) *desk {
	t.Helper()
	d := &desk{scene: stageFile(t, node, fmt.Sprintf("version: 1\nqueues: {%s: {%s}}", queue, settings)), node: node, queue: queue, release: make(chan struct{}, 1)}
	conn, err := amqp.Dial(node.URL())
	d.must(err)
	t.Cleanup(func() { _ = conn.Close() })
	d.plain, err = conn.Channel()
	d.must(err)
	d.must(d.plain.Confirm(false))
	return d
}

func (d *desk) send(id, body string) {
	d.Helper()
	confirm, err := d.plain.PublishWithDeferredConfirm("", d.queue, true, false, amqp.Publishing{MessageId: id, Body: []byte(body)})
	d.must(err)
	confirm.Wait()
}

// start runs a consumer until the test ends.
func (d *desk) start(config consumer.Config, handler consumer.Handler) (c *consumer.Consumer, done <-chan error) {
	d.Helper()
	config.URL, config.Topology, config.Logger = d.node.URL(), d.topology, d.logger()
	c, err := consumer.New(config)
	d.must(err)
	c.Handle(d.queue, handler)
	result := make(chan error, 1)
	go func() { result <- c.Run(d.Context()); close(result) }()
	d.Cleanup(func() { <-result })
	return c, result
}

func (d *desk) parked() (all []string) {
	d.Helper()
	client, err := deadletter.New(deadletter.Config{URL: d.node.URL()})
	d.must(err)
	d.must(client.List(d.Context(), d.queue, deadletter.Filter{}, func(m *deadletter.Message) error {
		all = append(all, fmt.Sprintf("%s after %d: %s", m.Reason, m.Attempts, m.Error))
		return nil
	}))
	return all
}

// slow is a handler that lasts until it is released.
func (d *desk) slow(result error) consumer.Handler {
	return func(_ context.Context, m *consumer.Message) error {
		if string(m.Body) != "slow" {
			return nil
		}
		d.runs.Add(1)
		select {
		case <-d.release:
		case <-d.Context().Done():
		}
		return result
	}
}

// timeOut has the broker's consumer timeout close so many more channels under a run of slow.
// The timeout is short only meanwhile, so that no ack has to beat it.
func (d *desk) timeOut(run int32, channels int) {
	d.Helper()
	d.until("the handler runs", func() bool { return d.runs.Load() >= run })
	const closed = "timed out"
	policy, enough := "policies/%2F/"+d.queue, d.count(closed)+channels
	testbed.Manage(d, d.node.ManagementURL(), http.MethodPut, policy,
		fmt.Sprintf(`{"pattern": "^%s$", "apply-to": "queues", "definition": {"consumer-timeout": 1000}}`, d.queue))
	d.until("the channels are closed", func() bool { return d.count(closed) >= enough })
	testbed.Manage(d, d.node.ManagementURL(), http.MethodDelete, policy, "")
}

// acks counts the messages with that body that were acked.
func acks(body string, n *atomic.Int32) consumer.Config {
	return consumer.Config{Hooks: []consumer.Hook{func(_ context.Context, m *consumer.Message, o consumer.Outcome) {
		if o.Action == consumer.Acked && string(m.Body) == body {
			n.Add(1)
		}
	}}}
}

func TestHandlersThatOutlastTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{
		Intervals: map[string]time.Duration{"channel_tick_interval": 200 * time.Millisecond},
	})
	for name, c := range map[string]struct{ settings, id string }{
		"quorum": {"", "m1"}, "classic": {"type: classic", ""}, "concurrent": {"concurrency: 4", "m1"},
	} {
		t.Run("a success counts: "+name, func(t *testing.T) {
			d := newDesk(t, node, name, c.settings)
			d.send(c.id, "slow")
			_, done := d.start(consumer.Config{Limit: 1}, d.slow(nil))
			d.timeOut(1, 2)
			close(d.release)
			d.until("Run has returned", func() bool { return len(done) > 0 || d.runs.Load() > 1 })
			d.send("", "next")
			var next amqp.Delivery
			d.until("the queue has a message", func() (ok bool) { next, ok, _ = d.plain.Get(name, true); return ok })
			if parked := d.parked(); d.runs.Load() != 1 || string(next.Body) != "next" || parked != nil {
				t.Errorf("%d runs, %q is first in the queue, and parked are %q", d.runs.Load(), next.Body, parked)
			}
		})
	}

	t.Run("a failure counts", func(t *testing.T) {
		d := newDesk(t, node, "failing", "retry: {delays: [10ms]}")
		d.send("m1", "slow")
		c, _ := d.start(consumer.Config{}, d.slow(errors.New("boom")))
		for run := range int32(2) {
			d.timeOut(run+1, 1)
			d.release <- struct{}{}
		}
		d.until("it is parked", func() bool { return d.logged("giving up") && d.parked() != nil || d.runs.Load() > 2 })
		if got := fmt.Sprint(d.parked()); got != "[failed after 2: boom]" || d.runs.Load() != 2 {
			t.Errorf("after %d runs, parked are %s", d.runs.Load(), got)
		}
		d.until("the consumer is healthy", func() bool { return c.Health() == nil })
	})

	t.Run("two consumers", func(t *testing.T) {
		d := newDesk(t, node, "shared", "")
		var acked atomic.Int32
		for range 2 {
			d.start(acks("slow", &acked), d.slow(nil))
		}
		d.send("m1", "slow")
		for d.runs.Load() < 2 { // it may come back to the same consumer
			d.timeOut(1, 1)
		}
		d.timeOut(2, 1)
		close(d.release)
		d.until("it is acked", func() bool { return acked.Load() > 0 || d.runs.Load() > 2 })
		if d.runs.Load() > 2 {
			t.Errorf("%d runs", d.runs.Load())
		}
	})

	t.Run("a delivery limit drops nothing meanwhile", func(t *testing.T) {
		d := newDesk(t, node, "unguarded", "dead_letter: none, delivery_limit: 4, prefetch: 2")
		var acked atomic.Int32
		d.send("m1", "slow")
		d.send("m2", "behind")
		d.start(acks("behind", &acked), d.slow(nil))
		d.timeOut(1, 6)
		close(d.release)
		d.until("the one behind is acked", func() bool { return acked.Load() > 0 })
		if d.runs.Load() != 1 {
			t.Errorf("%d runs", d.runs.Load())
		}
	})
}
