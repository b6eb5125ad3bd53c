package messaging_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// The broker by itself would offer these retries again after three minutes,
// which is longer than a test waits for anything.
func TestARetryThatFindsItsQueueFullComesOnceThereIsRoom(t *testing.T) {
	t.Parallel()
	const retry, limit = "retry: {delays: [2s], max_retries: 100}, prefetch: 1", ", max_length: 200"
	for name, c := range map[string]struct {
		file    string
		onlyOn  string // the kind of policy that limits the queue without the file
		failure error
	}{
		"quorum":               {file: workFile(retry + limit), failure: errors.New("later")},
		"classic":              {file: workFile(retry + limit + ", type: classic"), failure: errors.New("later")},
		"a policy in the file": {file: workFile(retry) + "policies: {p: {pattern: ^work$, definition: {max-length: 200}}}", failure: errors.New("later")},
		"an operator policy":   {file: workFile(retry), onlyOn: "operator-policies", failure: errors.New("later")},
		"a snooze":             {file: workFile(retry+limit) + "delayed_delivery: {max: 3s}", failure: consumer.Snooze(3 * time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := stage(t, c.file)
			if c.onlyOn != "" {
				s.limitByPolicy(c.onlyOn, "^work$", 200)
				s.applyFile(c.file, reconcile.ApplyOptions{})
			}
			const retries = 100 // a full quorum queue still takes the first few from a new channel
			s.fill(retries)
			var failed, retried diary
			_, stop := s.handle("work", failed.handler(func(context.Context, *consumer.Message) error { return c.failure }), consumer.Prefetch(retries))
			s.until("each has failed", func() bool { return failed.distinct() == retries })
			must(t, stop())
			s.until("the queue is full", func() bool {
				return errors.Is(s.pub.PublishBatch(t.Context(), slices.Repeat([]publisher.Message{{Task: "filler"}}, 50)), publisher.ErrRejected)
			})

			room, makeRoom := newGate(t)
			running := s.consumer(consumer.Config{})
			running.Handle("work", func(ctx context.Context, m *consumer.Message) error {
				if err := blocked(room)(ctx, m); err != nil || m.RoutingKey != "job" {
					return err
				}
				return retried.handler(nil)(ctx, m)
			})
			var stopped sync.WaitGroup
			t.Cleanup(stopped.Wait)
			stopped.Go(func() { _ = running.Run(t.Context()) })
			s.until("Health names the relay queue", func() bool { return strings.Contains(fmt.Sprint(running.Health()), "work.retry.due") })
			makeRoom()
			for _, e := range retried.await(s, retries) {
				equal(t, "the address", e.Exchange+" "+e.RoutingKey, "tasks job")
			}
			s.until("the consumer is healthy", func() bool { return running.Health() == nil })
			equal(t, "retries and distinct ones", [2]int{retried.len(), retried.distinct()}, [2]int{retries, retries})
		})
	}
}

func TestAConsumerThatMayNotReadTheRelayQueueStillRetries(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [10ms]}, max_length: 100")
	s.fill(1)
	s.restrict(`{"configure": "^$", "write": "^work\\.", "read": "^work$"}`)
	var seen diary
	s.handle("work", seen.handler(failing))
	s.awaitReady("work.dead", 1)
	equal(t, "attempts", seen.len(), 2)
}

func TestRetriesThatFellDueWithNoConsumerComeAtTheNextStart(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [2s]}, max_length: 100")
	s.fill(1)
	var seen diary
	_, stop := s.handle("work", seen.handler(failing))
	s.awaitReady(topology.Relayed("work.retry.2s"), 1)
	must(t, stop())
	s.awaitReady(topology.RelayQueue("work"), 1)
	s.handle("work", seen.handler(nil))
	if attempts := seen.await(s, 2); attempts[1].Attempt != 2 || attempts[1].at.Sub(attempts[0].at) < 2*time.Second {
		t.Errorf("attempt %d came after %s", attempts[1].Attempt, attempts[1].at.Sub(attempts[0].at))
	}
}

func TestARelayIsPrunedUnderSteadyRetries(t *testing.T) {
	t.Parallel()
	s := work(t, "retry: {delays: [1s], max_retries: 1000}")
	s.limitByPolicy("policies", "^work$", 100)
	file := workFile("retry: {delays: [1s], max_retries: 1000}")
	s.applyFile(file, reconcile.ApplyOptions{})
	s.fill(5)
	var seen diary
	s.handle("work", seen.handler(failing))
	s.until("the retries use the relay", func() bool { return s.ready(topology.Relayed("work.retry.1s")) > 0 })
	testbed.Manage(t, s.vhost.ManagementURL, http.MethodDelete, "policies/"+url.PathEscape(s.vhost.Name)+"/limit", "")
	s.until("the relay is gone", func() bool { // a run may find a message passing the relay queue
		s.applyFile(file, reconcile.ApplyOptions{Prune: true})
		channel, err := s.plain.Channel()
		must(t, err)
		defer channel.Close()
		_, err = channel.QueueDeclarePassive(topology.RelayQueue("work"), true, false, false, false, nil)
		return err != nil
	})
	before := seen.len()
	s.until("all five are still retried", func() bool { return (&diary{entries: seen.all()[before:]}).distinct() == 5 })
}
