package managed_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/tap"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

// keepRunning runs a consumer or a worker until the test ends.
func (s *site) keepRunning(run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(s.t.Context()); err != nil {
			s.t.Errorf("Run: %v", err)
		}
	})
	s.t.Cleanup(running.Wait)
}

// handleAll consumes a queue, and counts the runs of its handler.
func (s *site) handleAll(topo *topology.Topology, queue string, result error) *atomic.Int64 {
	c, err := consumer.New(consumer.Config{URL: s.URL, Topology: topo, Logger: s.logger()})
	require.NoError(s.t, err)
	var runs atomic.Int64
	c.Handle(queue, func(context.Context, *consumer.Message) error {
		runs.Add(1)
		return result
	})
	s.keepRunning(c.Run)
	return &runs
}

func TestRedeliveredMessagesRunAtTheExchangeLimit(t *testing.T) {
	const n = 5
	s := newSiteAlone(t)
	topo := s.apply("queues: {classic: {type: classic}, quorum: {}}")
	queues := []string{"classic", "quorum"}
	for _, queue := range queues {
		s.publish("", queue, n)
		for range 11 { // often enough to make them suspects
			s.awaitReady(queue, n)
			ch := s.channel()
			for range n {
				_, _, err := ch.Get(queue, false)
				require.NoError(t, err)
			}
			require.NoError(t, ch.Close())
		}
	}
	s.leaveRoomForExchanges(0)
	for _, queue := range queues {
		runs := s.handleAll(topo, queue, nil)
		testbed.Eventually(t, "all are handled or parked", func() bool { return int(runs.Load())+s.ready(queue+".dead") >= n })
		require.Zero(t, s.ready(queue+".dead"))
	}
}

// The one free place goes to the queue's own mark, and leaves none for the message's.
func TestACrashLoopEndsAtTheExchangeLimit(t *testing.T) {
	const jobs = "queues: {jobs: {type: classic, concurrency: 2}}"
	s := newSiteAlone(t)
	s.apply(jobs)
	s.publish("", "jobs", 1)
	s.leaveRoomForExchanges(1)
	sh := s.shell(jobs)
	for crashes := 0; s.ready("jobs.dead") == 0; crashes++ {
		require.Less(t, crashes, 25)
		sh.Run("consume", "jobs", "--idle", "1s", "--", "sh", "-c", "kill -9 $PPID")
	}
	sh.Run("dead", "list", "jobs").OK("crashed")
}

func TestAFullTapNeitherHoldsUpNorRepeatsAParking(t *testing.T) {
	const limit, rounds = 20, 3
	s := newSite(t)
	topo := s.apply("queues: {jobs: {}}")
	s.manage(http.MethodPut, "policies/{}/small-taps",
		fmt.Sprintf(`{"pattern": "^amqproute\\.tasks\\.", "apply-to": "queues", "priority": 1,
			"definition": {"max-length": %d, "overflow": "reject-publish"}}`, limit))

	// An earlier release has left its tap, in which the exchange led straight to the notices.
	ch, conn := s.channel(), s.connect()
	const notices = "amqproute.tasks.jobs"
	_, err := tap.New(conn, notices).Renew("jobs.dead")
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind(notices, "", notices, false, nil))
	_, err = tap.New(conn, notices).Renew("jobs.dead")
	require.NoError(t, err)

	runs := s.handleAll(topo, "jobs", consumer.Permanent(errors.New("no")))
	for parked := 1; parked <= rounds*limit; parked++ {
		s.publish("", "jobs", 1)
		s.awaitReady("jobs.dead", parked)
	}
	require.EqualValues(t, rounds*limit, runs.Load())
	s.publish("jobs.dead.in", "", 1) // which is confirmed only if no queue refuses it
	waiting, err := move.Inspect(ch, notices)
	require.NoError(t, err)
	require.GreaterOrEqual(t, waiting.Messages, limit)
}

func TestAQuietTapDoesNotExpireWhileItIsRenewed(t *testing.T) {
	s := newSite(t)
	s.apply("queues: {jobs: {}}")
	s.manage(http.MethodPut, "policies/{}/brief", `{"pattern": "^amqproute\\.mail\\.", "priority": 1, "definition": {"expires": 4000}}`)
	conn := s.connect()
	renew := func() {
		_, err := tap.New(conn, "amqproute.mail.quiet").Renew("jobs.dead")
		require.NoError(t, err)
	}
	renew()
	// This queue is younger than the tap's, and goes for lack of use. A tap that went too would be declared anew, without the binding.
	ch := s.channel()
	require.NoError(t, ch.QueueBind("amqproute.mail.quiet", "", "amq.fanout", false, nil))
	_, err := ch.QueueDeclare("amqproute.mail.unused", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	require.NoError(t, err)
	testbed.Eventually(t, "the unused queue has expired", func() bool {
		renew()
		_, err := ch.QueueDeclarePassive("amqproute.mail.unused", true, false, false, false, nil)
		return broker.HasCode(err, amqp.NotFound)
	})
	s.publish("amq.fanout", "", 1)
	require.Equal(t, 1, s.ready("amqproute.mail.quiet"))
}

func (s *site) connect() *broker.Conn {
	dialer, err := broker.NewDialer(broker.Options{URL: s.URL})
	require.NoError(s.t, err)
	conn, err := dialer.Dial(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	return conn
}

func (s *site) worker(topo *topology.Topology, config task.WorkerConfig) *task.Worker {
	config.Config = task.Config{URL: s.URL, Topology: topo, Results: task.ResultsDisabled, Logger: s.logger()}
	w, err := task.NewWorker(config)
	require.NoError(s.t, err)
	task.Define[int, int]("job").Handle(w, func(context.Context, int) (int, error) { return 0, nil })
	s.keepRunning(w.Run)
	return w
}

func TestAWorkerWatchesMoreDeadQueuesThanAChannelHasConsumers(t *testing.T) {
	s := newSite(t)
	var queues []string
	for i := range 11 {
		queues = append(queues, fmt.Sprint("q", i))
	}
	var failed sync.Map
	w := s.worker(s.apply("queues: {"+strings.Join(queues, ": {}, ")+": {}}"), task.WorkerConfig{
		Queues: queues, OnFailure: func(_ context.Context, r *protocol.Request, _ error) { failed.Store(r.ID, true) },
	})
	testbed.Eventually(t, "the worker is healthy", func() bool { return w.Health() == nil })

	ch := s.channel()
	for _, queue := range queues {
		require.NoError(t, w.Unsubscribe(t.Context(), queue))
		// The broker's record makes this one's headers larger than a frame.
		headers := amqp.Table{"task": "job", "id": queue, "trail": strings.Repeat("x", 130_900)}
		require.NoError(t, ch.Publish("", queue, false, false, amqp.Publishing{Headers: headers, Expiration: "1"}))
	}
	for _, queue := range queues {
		testbed.Eventually(t, "the task that expired on "+queue+" has failed", func() bool {
			_, ok := failed.Load(queue)
			return ok
		})
	}
}

func TestAWorkerIsUnhealthyWithoutItsWatchOnDeadLetters(t *testing.T) {
	s := newSiteAlone(t)
	topo := s.apply("queues: {jobs: {}}")
	s.leaveRoomForExchanges(0)
	w := s.worker(topo, task.WorkerConfig{Queues: []string{"jobs"}})
	testbed.Eventually(t, "Health names the watch, remote control and the events", func() bool {
		text := fmt.Sprint(w.Health())
		return strings.Contains(text, "the watch on dead letters") && strings.Contains(text, "remote control") &&
			strings.Contains(text, "event sender") && strings.Count(text, "limit of") == 3
	})
}
