//go:build unix

package chaos_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

// envWorker, if set, holds a role as JSON and turns this binary into that worker.
const envWorker = "CHAOS_WORKER"

type role struct {
	Consumer bool
	Index    int
	Ledger   string
	URL      string
	Topology string
	// Rate is a publisher's messages per second.
	Rate int
	// AckFirst makes a consumer commit the classic mistake.
	AckFirst bool
}

// ackFirstPrefetch is the prefetch of a consumer that acks first. Once it holds
// more messages than that, the broker has had some of their acks.
const ackFirstPrefetch = 50

func TestMain(m *testing.M) {
	if text := os.Getenv(envWorker); text != "" {
		fmt.Fprintln(os.Stderr, "the worker ended:", work(text))
		os.Exit(1)
	}
	m.Run()
}

// work runs until the process is killed, or returns why it could not.
func work(text string) error {
	var r role
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return err
	}
	l, err := openLedger(r.Ledger)
	if err != nil {
		return err
	}
	topo, err := topology.Parse("topology.yaml", []byte(r.Topology))
	if err != nil {
		return err
	}
	if r.Consumer {
		go l.consumers[r.Index].answerMeasures()
		return r.consume(l, topo)
	}
	go l.publishers[r.Index].answerMeasures()
	return r.publish(l, topo)
}

func (w *worker) answerMeasures() {
	for range time.Tick(50 * time.Millisecond) {
		if w.measure.Load() {
			runtime.GC()
			runtime.GC() // the second empties the pools
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			w.heap.Store(int64(stats.HeapAlloc))
			w.goroutines.Store(int64(runtime.NumGoroutine()))
			w.measure.Store(false)
		}
	}
}

// Some messages take the longer ways through the broker.
func isDelayed(n int64) bool  { return n%499 == 1 }
func failsOnce(n int64) bool  { return n%101 == 2 }
func isHopeless(n int64) bool { return n%4999 == 3 }

func bodyOf(n int64) []byte { return fmt.Appendf(nil, "%0256d", n) }

func numberOf(body []byte) (int64, error) {
	n, err := strconv.ParseInt(string(body), 10, 64)
	if err != nil || len(body) != 256 || n >= capacity {
		return 0, fmt.Errorf("a damaged body: %q", body)
	}
	return n, nil
}

// publish sends at a steady rate, like an application with an outbox table: it
// sends a message again only if the publish failed, or if the process died
// before it learnt the outcome. The only failure it expects is a full queue.
func (r role) publish(l *ledger, topo *topology.Topology) error {
	ctx, me := context.Background(), &l.publishers[r.Index]
	pub, err := publisher.New(ctx, publisher.Config{URL: r.URL, Topology: topo})
	if err != nil {
		return err
	}
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			err := pub.Health()
			me.blocked.Store(err != nil && strings.Contains(err.Error(), "memory"))
		}
	}()

	o := outbox{ledger: l, me: me, index: r.Index}
	for i := range me.numbered.Load() {
		if n := number(r.Index, i); !l.messages[n].confirmed.Load() {
			o.again = append(o.again, n)
		}
	}
	const ticksPerSecond = 100
	for tick := time.Tick(time.Second / ticksPerSecond); ; <-tick {
		if err := o.settle(ctx); err != nil {
			return err
		}
		for range r.Rate / ticksPerSecond {
			if err := o.sendNext(ctx, pub); err != nil {
				return err
			}
		}
	}
}

// An outbox is what a publishing process has yet to see confirmed.
type outbox struct {
	*ledger
	me       *worker
	index    int
	again    []int64
	inFlight []flight
}

type flight struct {
	*publisher.Pending
	number int64
}

func (o *outbox) sendNext(ctx context.Context, pub *publisher.Publisher) error {
	var n int64
	switch {
	case len(o.again) > 0:
		n, o.again = o.again[0], o.again[1:]
	case o.finish.Load():
		return nil
	default:
		n = number(o.index, o.me.numbered.Add(1)-1)
	}
	m := publisher.Message{Task: "job", Body: bodyOf(n)}
	if isDelayed(n) {
		m.Delay = 750 * time.Millisecond
	}
	pending, err := pub.PublishAsync(ctx, m)
	o.inFlight = append(o.inFlight, flight{pending, n})
	return err
}

// settle writes down the outcomes that have come.
func (o *outbox) settle(ctx context.Context) error {
	var waiting []flight
	for _, f := range o.inFlight {
		select {
		case <-f.Done():
		default:
			waiting = append(waiting, f)
			continue
		}
		switch err := f.Wait(ctx); {
		case err == nil:
			o.messages[f.number].confirmed.Store(true)
			o.me.done.Add(1)
		case errors.Is(err, publisher.ErrRejected):
			o.me.rejected.Add(1)
			o.again = append(o.again, f.number)
		default:
			return fmt.Errorf("message %d: %w", f.number, err)
		}
	}
	o.inFlight = waiting
	return nil
}

func (r role) consume(l *ledger, topo *topology.Topology) error {
	me := &l.consumers[r.Index]
	handle := func(_ context.Context, m *consumer.Message) error {
		if me.paused.Load() {
			me.holding.Add(1)
			for me.paused.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			me.holding.Add(-1)
		}
		n, err := numberOf(m.Body)
		switch {
		case err != nil:
			return consumer.Permanent(err)
		case r.AckFirst: // it has no way left to fail a message
		case isHopeless(n):
			return errors.New("this one always fails")
		case failsOnce(n) && m.Attempt == 1:
			return errors.New("this one fails once")
		}
		l.messages[n].handled.Add(1)
		me.done.Add(1)
		return nil
	}

	c, err := consumer.New(consumer.Config{URL: r.URL, Topology: topo})
	if err != nil {
		return err
	}
	if r.AckFirst {
		c.Handle(queue, func(ctx context.Context, m *consumer.Message) error {
			go func() { _ = handle(ctx, m) }()
			return nil
		}, consumer.Prefetch(ackFirstPrefetch))
	} else {
		c.Handle(queue, handle)
	}
	return c.Run(context.Background())
}
