// Package outage_test shows the publisher, the consumer and the command on
// brokers of their own: ones that are killed, raise alarms, or demand TLS.
package outage_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const topologyFile = `
version: 1
exchanges: {tasks: {type: topic}}
queues:
  work: {bindings: [{exchange: tasks, keys: [job]}], retry: {delays: [100ms]}, concurrency: 4}
routes: [{task: job, exchange: tasks}]
`

// A scene is a broker with the topology applied, and a record of the clients' log.
type scene struct {
	*testing.T
	topology *topology.Topology

	mu      sync.Mutex
	log     strings.Builder
	handled map[string][]int // by body, the attempt of each successful run
}

func stage(t *testing.T, node *rabbitnode.Node) *scene {
	t.Helper()
	return stageFile(t, node, topologyFile)
}

func stageFile(t *testing.T, node *rabbitnode.Node, file string) *scene {
	t.Helper()
	s := &scene{T: t, handled: map[string][]int{}}
	var err error
	s.topology, err = topology.Parse("topology.yaml", []byte(file))
	s.must(err)
	r, err := reconcile.New(reconcile.Config{URL: node.URL(), ManagementURL: node.ManagementURL(), Topology: s.topology})
	s.must(err)
	defer r.Close()
	_, err = r.Apply(t.Context(), reconcile.ApplyOptions{})
	s.must(err)
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) until(what string, done func() bool) {
	s.Helper()
	testbed.Eventually(s, what, done)
}

// Write receives the clients' log.
func (s *scene) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.Write(p)
	return s.Output().Write(p)
}

func (s *scene) logged(text string) bool { return s.count(text) > 0 }

// count is how often the log holds text.
func (s *scene) count(text string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Count(s.log.String(), text)
}

func (s *scene) logger() *slog.Logger { return slog.New(slog.NewTextHandler(s, nil)) }

func (s *scene) publisher(config publisher.Config) *publisher.Publisher {
	s.Helper()
	config.Topology, config.Logger = s.topology, s.logger()
	pub, err := publisher.New(s.Context(), config)
	s.must(err)
	s.Cleanup(func() { _ = pub.Close(s.Context()) })
	return pub
}

func job(body string) publisher.Message { return publisher.Message{Task: "job", Body: []byte(body)} }

// consume runs a consumer until the test ends. handler may be nil.
func (s *scene) consume(config consumer.Config, handler consumer.Handler) *consumer.Consumer {
	s.Helper()
	config.Topology, config.Logger = s.topology, s.logger()
	c, err := consumer.New(config)
	s.must(err)
	c.Handle("work", func(ctx context.Context, m *consumer.Message) error {
		if handler != nil {
			if err := handler(ctx, m); err != nil {
				return err
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handled[string(m.Body)] = append(s.handled[string(m.Body)], m.Attempt)
		return nil
	})
	done := make(chan error, 1)
	go func() { done <- c.Run(s.Context()) }()
	s.Cleanup(func() {
		if err := <-done; err != nil {
			s.Errorf("Run: %v", err)
		}
	})
	s.until("the consumer runs", func() bool { return c.Health() == nil || len(done) > 0 })
	if len(done) > 0 {
		s.FailNow()
	}
	return c
}

// attempts returns the attempt numbers with which a body was handled.
func (s *scene) attempts(body string) []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handled[body]
}

func (s *scene) awaitHandled(bodies ...string) {
	s.Helper()
	for _, body := range bodies {
		s.until(fmt.Sprintf("%q is handled", body), func() bool { return len(s.attempts(body)) > 0 })
	}
}
