package messaging_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
)

func TestStreams(t *testing.T) {
	t.Parallel()
	s := work(t, "type: stream")
	s.fill(300)
	var tail, fresh diary
	s.handle("work", tail.handler(nil), consumer.From(consumer.Offset(290)))
	equal(t, "first from an offset", fmt.Sprintf("%s %d", tail.await(s, 10)[0].Body, tail.all()[0].Offset), "290 290")

	// A failure is retried in place, and a lost link resumes where it was.
	proxy := s.faulty("")
	var done diary
	var cut atomic.Bool
	s.handle("work", func(ctx context.Context, m *consumer.Message) error {
		if m.Offset == 5 && m.Attempt == 1 && !cut.Load() {
			return errBoom
		}
		if m.Offset == 150 && !cut.Swap(true) {
			proxy.Cut()
		}
		return done.handler(nil)(ctx, m)
	})
	s.until("all are handled", func() bool { return done.distinct() == 300 })
	equal(t, "the sixth", fmt.Sprint(done.all()[5].Offset, done.all()[5].Attempt), "5 2")
	if done.len() > 300+70 {
		t.Errorf("it started over: %d runs", done.len())
	}

	s.handle("work", fresh.handler(nil), consumer.From(consumer.Next()))
	s.publish(publisher.Message{Task: "new"})
	equal(t, "first from next", fresh.await(s, 1)[0].Task, "new")
}

// withoutFile runs a consumer that has no topology.
func (s *scene) withoutFile(handler consumer.Handler) (stop func() error) {
	s.Helper()
	c, err := consumer.New(consumer.Config{URL: s.url, Logger: s.log})
	must(s, err)
	c.Handle("work", handler)
	return s.run(c)
}

func TestAStreamThatNoFileNamesResumesAfterAnOutage(t *testing.T) {
	t.Parallel()
	s := work(t, "type: stream")
	proxy := s.faulty("")
	var seen diary
	s.withoutFile(seen.handler(nil))
	s.publish(publisher.Message{Task: "job", Body: []byte("before")})
	seen.await(s, 1)
	proxy.Refuse()
	proxy.Cut()
	s.fill(3)
	proxy.Resume()
	s.until("those sent meanwhile are handled", func() bool { return seen.distinct() == 4 })
}

func TestALeftoverOffsetMakesNoQueueAStream(t *testing.T) {
	eachType(t, "", func(s *scene) {
		s.publish(publisher.Message{Task: "job", Headers: map[string]any{"x-stream-offset": 7}})
		var seen diary
		stop := s.withoutFile(seen.handler(failing))
		seen.await(s, 1)
		must(s, stop())
		s.awaitReady("work", 1)
	})
}
