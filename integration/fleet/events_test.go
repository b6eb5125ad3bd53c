package fleet_test

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/events"
)

func (j *journal) story(id string) string {
	var stages []string
	for _, e := range j.about(id) {
		stages = append(stages, strings.TrimPrefix(string(e.Type), "task-"))
	}
	return strings.Join(stages, " ")
}

func TestEventsTellEachTasksStory(t *testing.T) {
	s := newScene(t)
	heard := s.listen(s.vhost.URL)
	s.worker("go@test")
	heard.await("go@test", events.WorkerOnline)
	require.Equal(t, 2*time.Second, heard.await("go@test", events.WorkerHeartbeat).Worker.Interval)

	unseen := s.roundTrip()
	require.Equal(t, "task events enabled", s.ask("go@test", control.EnableEvents()).OK())
	require.Equal(t, "task events already enabled", s.ask("go@test", control.EnableEvents()).OK())

	done := s.roundTrip(task.Header("argsrepr", "(hidden)"))
	require.Equal(t, "42", heard.await(done, events.TaskSucceeded).Result)
	require.Equal(t, "received started succeeded", heard.story(done))
	received := heard.about(done)[0]
	require.Equal(t, []string{"go.double", "work", "(hidden)"}, []string{received.Name, received.Queue, received.Args})
	require.NotContains(t, heard.story(unseen), "started")

	failing, err := fail.Delay(t.Context(), s.client, none)
	require.NoError(t, err)
	require.Contains(t, heard.await(failing.ID, events.TaskFailed).Exception, "gateway down")
	require.Equal(t, "received started retried received started failed", heard.story(failing.ID))
	require.Equal(t, 1, heard.about(failing.ID)[3].Retries)

	late := s.holdMany(1, task.Expires(time.Nanosecond))[0]
	require.True(t, heard.await(late.ID, events.TaskRevoked).Expired)
}

func TestEventsAreBatchedAndAllSentBeforeTheWorkerLeaves(t *testing.T) {
	s := newScene(t)
	heard := s.listen(s.vhost.URL)
	channel := s.channel()
	tap, err := channel.QueueDeclare("", false, true, true, false, nil)
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind(tap.Name, "task.multi", "celeryev", false, nil))

	const tasks = 2000
	_, err = double.DelayBatch(t.Context(), s.client, make([]int, tasks), task.IgnoreResult())
	require.NoError(t, err)
	w := s.worker("go@test", withEvents)
	heard.await("go@test", events.WorkerOnline)
	s.until("all have started", func() bool { return w.Registered()[0].Total == tasks && len(w.Active()) == 0 })
	w.Shutdown()
	require.EqualValues(t, tasks, heard.await("go@test", events.WorkerOffline).Worker.Processed)

	counts := map[events.Type]int{}
	heard.mu.Lock()
	for _, e := range heard.events {
		counts[e.Type]++
	}
	heard.mu.Unlock()
	require.Subset(t, counts, map[events.Type]int{events.TaskReceived: tasks, events.TaskStarted: tasks, events.TaskSucceeded: tasks})
	tap, err = channel.QueueDeclarePassive(tap.Name, false, true, true, false, nil)
	require.NoError(t, err)
	require.Positive(t, tap.Messages)
	require.Less(t, tap.Messages, tasks/2)
}

func TestAStalledBrokerNeverHoldsUpASender(t *testing.T) {
	s := newScene(t)
	heard := s.listen(s.vhost.URL)
	proxy := faultproxy.New(t, s.vhost.URL)
	var log logbook
	sender, err := events.NewSender(events.Config{URL: proxy.URL(), Logger: log.logger()}, "go@test", nil)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		sender.Run(ctx)
	}()
	s.until("the sender is up", func() bool { return sender.Health() == nil })

	flood := func() { // more than the backlog and the sockets hold
		proxy.Stall()
		e := events.Event{Type: events.TaskSucceeded, TaskID: "flood", Result: strings.Repeat("x", 1000)}
		for range 30_000 {
			sender.Send(&e)
		}
	}
	flood()
	proxy.Cut()
	proxy.Resume()
	s.until("events flow again", func() bool {
		sender.Send(&events.Event{Type: events.TaskStarted, TaskID: "after"})
		return len(heard.about("after")) > 0
	})
	require.Contains(t, log.String(), "dropped events")

	flood()
	stop()
	s.await("the sender stops", stopped)
}

func TestAReceiverSkipsRubbishAndReconnects(t *testing.T) {
	s := newScene(t)
	proxy := faultproxy.New(t, s.vhost.URL)
	heard := s.listen(proxy.URL())
	channel := s.channel()
	send := func(body string) {
		require.NoError(t, channel.Publish("celeryev", "task.started", false, false, amqp.Publishing{Body: []byte(body)}))
	}
	for range 100 { // more than its prefetch
		send("\x80\x04")
	}
	send(`{"type":"task-started","uuid":"before"}`)
	heard.await("before", events.TaskStarted)

	proxy.Refuse()
	proxy.Cut()
	s.until("the receiver knows it is cut off", func() bool { return heard.Health() != nil })
	proxy.Resume()
	s.until("the receiver is back", func() bool { return heard.Health() == nil })
	send(`{"type":"task-started","uuid":"after"}`)
	heard.await("after", events.TaskStarted)
}
