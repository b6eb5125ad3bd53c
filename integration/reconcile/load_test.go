package reconcile_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

// loaded is a topology with every way into a queue: two bindings, a route,
// retries and delays. Its one verb takes the queue's settings.
const loaded = `
exchanges: {tasks: {type: topic}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["job.*", "#.urgent"]}], retry: {delays: [300ms]}, prefetch: 20, concurrency: 2, %s}
routes:
  - {task: "job.*", exchange: tasks}
  - {task: direct, queue: work}
delayed_delivery: {max: 500ms}`

// A load publishes to the queue work and consumes it, and keeps account.
type load struct {
	*site
	pub                *publisher.Publisher
	stopPublishing     func()
	mu                 sync.Mutex
	confirmed, handled map[string]int
}

// startLoad publishes a backlog and then goes on publishing. The consumer fails
// every tenth message once, and starts only when consume is closed.
func (s *site) startLoad(text string, consume <-chan struct{}) *load {
	t := s.t
	topo, err := topology.Parse("topology.yaml", []byte(file(text)))
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	l := &load{site: s, confirmed: map[string]int{}, handled: map[string]int{}}
	l.pub, err = publisher.New(t.Context(), publisher.Config{URL: s.URL, Topology: topo, Logger: quiet})
	require.NoError(t, err)
	c, err := consumer.New(consumer.Config{URL: s.URL, Topology: topo, Logger: quiet})
	require.NoError(t, err)
	c.Handle("work", l.handle)

	const backlog = 150
	var sending, consuming sync.WaitGroup
	for n := range backlog {
		sending.Go(func() { l.send(n) })
	}
	sending.Wait()
	stop := make(chan struct{})
	sending.Go(func() {
		for n := backlog; ; n++ {
			select {
			case <-stop:
				return
			case <-time.After(40 * time.Millisecond):
				l.send(n)
			}
		}
	})
	consuming.Go(func() {
		select {
		case <-consume:
			assert.NoError(t, c.Run(t.Context()))
		case <-t.Context().Done():
		}
	})
	l.stopPublishing = sync.OnceFunc(func() { close(stop); sending.Wait() })
	t.Cleanup(func() {
		l.stopPublishing()
		consuming.Wait()
		assert.NoError(t, l.pub.Close(context.Background()))
	})
	return l
}

func (l *load) send(n int) {
	message := publisher.Message{Task: []string{"job.plain", "job.urgent", "direct"}[n%3], ID: strconv.Itoa(n)}
	if n%7 == 0 {
		message.Delay = 500 * time.Millisecond
	}
	if assert.NoError(l.t, l.pub.Publish(context.Background(), message), "a migration must not fail a publish") {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.confirmed[message.ID]++
	}
}

func (l *load) handle(_ context.Context, m *consumer.Message) error {
	if n, _ := strconv.Atoi(m.ID); n%10 == 0 && m.Attempt == 1 {
		return errors.New("try again")
	}
	time.Sleep(20 * time.Millisecond) // so that the consumer holds messages
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handled[m.ID]++
	return nil
}

// requireNoneLost stops publishing, and waits until every confirmed message is handled.
func (l *load) requireNoneLost() {
	l.t.Helper()
	l.stopPublishing()
	var duplicates int
	testbed.Eventually(l.t, "every confirmed message is handled", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		duplicates = 0
		for id := range l.confirmed {
			if l.handled[id] == 0 {
				return false
			}
			duplicates += l.handled[id] - 1
		}
		return true
	})
	l.t.Logf("%d messages, none lost, %d duplicates", len(l.confirmed), duplicates)
}
