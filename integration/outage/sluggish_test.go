package outage_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

// freeze stops a quorum queue's process for three seconds, as a slow disk or a busy machine may.
func (d *desk) freeze(queue string) {
	d.Helper()
	_, err := d.node.Control(d.Context(), "eval", fmt.Sprintf(`
		{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		{Name, _} = amqqueue:get_pid(Q),
		sys:suspend(Name),
		spawn(fun() -> timer:sleep(3000), sys:resume(Name) end).`, queue))
	d.must(err)
}

func TestAQueueThatIsSlowToAnswer(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})

	t.Run("gets the last acks before the channel closes", func(t *testing.T) {
		const total = 60
		d := newDesk(t, node, "acks", fmt.Sprintf("concurrency: %d, prefetch: %[1]d", total))
		for i := range total {
			d.send("", strconv.Itoa(i))
		}
		turns := make(chan struct{})
		c, done := d.start(consumer.Config{Limit: total}, func(ctx context.Context, _ *consumer.Message) error {
			select {
			case <-turns:
			case <-ctx.Done():
			}
			return nil
		})
		d.until("all are running", func() bool { return len(c.Stats()) > 0 && c.Stats()[0].Running == total })
		turns <- struct{}{} // with its ack, the consumer cancels its subscription
		d.freeze("acks")
		for range total - 1 {
			turns <- struct{}{}
			time.Sleep(5 * time.Millisecond) // so that each has an ack of its own
		}
		d.must(<-done)
		d.send("", "next")
		if first, _, err := d.plain.Get("acks", true); string(first.Body) != "next" {
			t.Errorf("message %q is back in the queue (%v)", first.Body, err)
		}
	})

	t.Run("is not taken for empty", func(t *testing.T) {
		d := newDesk(t, node, "counts", "")
		d.queue = "counts.dead"
		d.send("", "parked")
		d.freeze(d.queue)
		if got := d.parked(); len(got) != 1 {
			t.Errorf("listed %q", got)
		}
	})
}
