package messaging_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

func TestOrderHoldsThroughResizesAndRestarts(t *testing.T) {
	eachType(t, "concurrency: 1", func(s *scene) {
		const total = 6000
		s.fill(total)
		var seen diary
		for _, until := range []int{1500, 1600, 4000, total} {
			ctx, cancel := context.WithCancel(s.Context())
			c := s.consumer(consumer.Config{})
			c.Handle("work", seen.handler(func(context.Context, *consumer.Message) error {
				if seen.len() >= until {
					cancel()
				}
				return nil
			}))
			must(s, c.Run(ctx))
			cancel()
			s.awaitReady("work", total-seen.len())
		}
		seen.inOrder(s, total)
	})
}

// trickle publishes numbered messages a few at a time, so that a consumer finds
// the queue empty and yet has some on their way. stop returns how many there were.
func (s *scene) trickle() (stop func() int) {
	ctx, cancel := context.WithCancel(s.Context())
	sent := 0
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for round := 0; ctx.Err() == nil; round++ {
			var batch []publisher.Message
			for range 3 {
				batch = append(batch, publisher.Message{Task: "job", Body: []byte(strconv.Itoa(sent))})
				sent++
			}
			if err := s.pub.PublishBatch(context.WithoutCancel(ctx), batch); err != nil {
				s.Error(err)
				return
			}
			time.Sleep(time.Duration(round%7) * time.Millisecond)
		}
	})
	stop = sync.OnceValue(func() int { cancel(); feeder.Wait(); return sent })
	s.Cleanup(func() { stop() })
	return stop
}

func TestOrderHoldsWhenThePrefetchChangesAsMessagesArrive(t *testing.T) {
	eachType(t, "prefetch: 500", func(s *scene) {
		var seen diary
		c, _ := s.handle("work", seen.handler(nil))
		stop := s.trickle()
		for prefetch := 499; prefetch > 470; prefetch-- {
			must(s, c.SetTopology(parse(s.T, workFile(fmt.Sprintf("type: %s, prefetch: %d", s.vhost.Topology.Queues[0].Type, prefetch)))))
			s.until("the prefetch has changed", func() bool { return c.Stats()[0].Prefetch == prefetch })
		}
		total := stop()
		seen.await(s, total)
		seen.inOrder(s, total)
	})
}

func TestOrderHoldsUpToALimitAsMessagesArrive(t *testing.T) {
	eachType(t, "prefetch: 500", func(s *scene) {
		const limit = 60
		var seen diary
		s.trickle()
		ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
		defer cancel()
		files := []*topology.Topology{nil, s.vhost.Topology, nil, s.vhost.Topology}
		for _, file := range files {
			c, err := consumer.New(consumer.Config{URL: s.url, Topology: file, Logger: s.log, Limit: limit})
			must(s, err)
			c.Handle("work", seen.handler(nil), consumer.Prefetch(500))
			must(s, c.Run(ctx))
		}
		seen.inOrder(s, limit*len(files))
	})
}

func TestAnExternalAutoDeleteQueueSurvivesASmallerPrefetch(t *testing.T) {
	t.Parallel()
	s := work(t, "type: classic, auto_delete: true")
	file := func(prefetch int) *topology.Topology {
		return parse(t, fmt.Sprintf("queues: {work: {external: true, prefetch: %d}}", prefetch))
	}
	var seen diary
	c, err := consumer.New(consumer.Config{URL: s.url, Topology: file(50), Logger: s.log})
	must(t, err)
	c.Handle("work", seen.handler(nil))
	s.run(c)
	must(t, c.SetTopology(file(40)))
	time.Sleep(200 * time.Millisecond) // for it to act while the queue is empty, if it would
	s.until("the prefetch has changed", func() bool {
		s.fill(100)
		return c.Stats()[0].Prefetch == 40
	})
	must(t, c.Health())
}

func TestOrderHoldsThroughAStopAsMessagesArrive(t *testing.T) {
	eachType(t, "prefetch: 2000", func(s *scene) {
		var seen diary
		stop := s.trickle()
		for range 5 {
			ctx, cancel := context.WithCancel(s.Context())
			c := s.consumer(consumer.Config{})
			c.Handle("work", seen.handler(blocked(ctx.Done())))
			done := make(chan error, 1)
			go func() { done <- c.Run(ctx) }()
			s.until("messages wait behind the handler", func() bool { return len(c.Waiting()) > 10 })
			cancel()
			must(s, <-done)
		}
		total := stop()
		s.handle("work", seen.handler(nil))
		seen.await(s, total)
		seen.inOrder(s, total)
	})
}

func TestASingleActiveConsumerFinishesBeforeTheNextTakesOver(t *testing.T) {
	eachType(t, "single_active_consumer: true", func(s *scene) {
		const total = 300
		s.fill(total)
		gate, open := newGate(s)
		var seen diary
		first, stop := s.handle("work", seen.handler(func(ctx context.Context, m *consumer.Message) error {
			if string(m.Body) == "100" {
				return blocked(gate)(ctx, m)
			}
			return nil
		}))
		seen.await(s, 101)
		s.handle("work", seen.handler(nil))
		stopped := make(chan error, 1)
		go func() { stopped <- stop() }()
		s.until("the first is stopping", func() bool { return first.Health() != nil })
		time.Sleep(200 * time.Millisecond) // for the next one to get ahead, if it could
		equal(s, "handled while the first still works", seen.len(), 101)
		open()
		must(s, <-stopped)
		seen.await(s, total)
		seen.inOrder(s, total)
	})
}
