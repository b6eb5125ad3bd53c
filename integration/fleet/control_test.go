package fleet_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
)

func (s *scene) consumers(queue string) int {
	channel := s.channel()
	defer channel.Close()
	q, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
	require.NoError(s, err)
	return q.Consumers
}

func TestTheCommandDrivesGoWorkers(t *testing.T) {
	s := newScene(t)
	s.shell.Run("control", "ping").Fails("no worker is listening")
	a, b := s.worker("a@test"), s.worker("b@test", onQueue("elastic"))
	run := func(args ...string) clitest.Result {
		return s.shell.Run(append(append([]string{"control"}, args...), "-d", "a@test", "-d", "b@test", "--timeout", "2m")...)
	}

	run("ping").OK("WORKER  REPLY\na@test  pong\nb@test  pong\n")
	run("stats").OK("work     2 ", "elastic  2 (2 to 64)")
	type line struct {
		Worker string
		Reply  []string
	}
	names := []string{"go.double", "go.fail", "go.hold"}
	require.Equal(t, []line{{"a@test", names}, {"b@test", names}}, clitest.Lines[line](run("registered", "--json").OK()))

	s.holdMany(1, task.ID("red\x1b[31m"))
	a.awaitHolding(1)
	run("active").OK(`a@test  red\x1b[31m  go.hold`, "b@test  -")

	partly := run("pool_grow", "2", "--queue", "work").Fails(`b@test: queue "work" is not being consumed`)
	require.Contains(t, partly.Stdout, "a@test  pool will grow: max=4 min=4 on work")
	run("add_consumer", "nowhere").Fails(`the topology has no queue "nowhere"`)
	run("rate_limit", "go.none", "1/s").Fails(`no task "go.none"`)
	s.shell.Run("control", "ping", "-d", "c@test", "--timeout", "50ms").Fails("no reply from c@test")

	s.until("shutdown asks about both workers", func() bool {
		return strings.Contains(s.shell.Run("control", "shutdown").Fails().Stderr, "2 workers (a@test, b@test)?")
	})
	s.shell.Run("control", "shutdown", "-d", "b@test", "--timeout", "2m").OK("b@test")
	s.await("b stops", b.stopped)
	require.Equal(t, "pong", s.ask("a@test", control.Ping()).OK())
}

func TestTheCommandRefusesMistakes(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, "AMQPROUTE_URL=invalid") // a command that got as far as the URL would name it
	for line, problem := range map[string]string{
		"shutdown,--worker,":          "must not be empty",
		"shutdown,--yes,--pattern,":   "must not be empty",
		"pool_grow,--queue,":          "must not be empty",
		"pool_grow,many":              "whole number",
		"autoscale,--min,4,--max,2":   "no lower",
		"rate_limit,go.double,speedy": "is not a rate",
		"time_limit,go.double,soon":   "is not a duration",
		"revoke":                      "missing ID",
	} {
		sh.Run(strings.Split("control,"+line, ",")...).Fails(problem)
	}
}

func TestMalformedCommandsLeaveAWorkerAtWork(t *testing.T) {
	s := newScene(t)
	var log logbook
	s.worker("go@test", func(c *task.WorkerConfig) { c.Logger = log.logger() })
	channel := s.channel()
	require.NoError(t, channel.Confirm(false))
	long := strings.Repeat("x", 1<<18)
	for _, body := range []string{
		"", "null", "[]", "{", "\x80\x04", strings.Repeat("[", 1<<20), `{"method":7}`, `{"method":"` + long + `"}`,
		`{"method":"shutdown","destination":"other@test"}`,
		`{"method":"shutdown","pattern":"(","matcher":"pcre"}`,
		`{"method":"autoscale","arguments":{"max":-1}}`,
		`{"method":"pool_shrink","arguments":{"n":99}}`,
		`{"method":"add_consumer","arguments":{"queue":"` + long + `"}}`,
		`{"method":"rate_limit","arguments":{"task_name":"go.double","rate_limit":"NaN/s"}}`,
		`{"method":"ping","reply_to":{"exchange":"missing","routing_key":"k"}}`,
		`{"method":"ping","reply_to":{"exchange":"","routing_key":"extra"}}`,
		`{"method":"ping","reply_to":{"exchange":"reply.celery.pidbox","routing_key":"` + long + `"}}`,
		`{"method":"ping","ticket":"` + long + `","reply_to":{"exchange":"reply.celery.pidbox","routing_key":"k"}}`,
	} {
		confirmation, err := channel.PublishWithDeferredConfirm("celery.pidbox", "", false, false, amqp.Publishing{Body: []byte(body)})
		require.NoError(t, err)
		require.True(t, confirmation.Wait())
	}
	require.Equal(t, 2, s.stats("go@test").Pool.Concurrency)
	require.Contains(t, log.String(), "malformed")
	require.NotContains(t, log.String(), "unavailable", "the control connection held")
	require.Less(t, len(log.String()), len(long))
	s.roundTrip()
	extra, err := channel.QueueDeclarePassive("extra", false, false, false, false, nil)
	require.NoError(t, err)
	require.Zero(t, extra.Messages, "no reply went into a task queue")
}

func TestControlSurvivesALostConnection(t *testing.T) {
	s := newScene(t)
	proxy := faultproxy.New(t, s.vhost.URL)
	s.worker("go@test", func(c *task.WorkerConfig) { c.URL = proxy.URL() })
	var err error
	s.control, err = control.NewClient(control.Config{URL: proxy.URL()})
	require.NoError(t, err)
	defer s.control.Close()

	// After HalfOpen the broker still holds the worker's exclusive queue.
	for _, fault := range []func(){proxy.Cut, proxy.HalfOpen} {
		s.ask("go@test", control.Ping())
		fault()
		s.until("the worker answers again", func() bool { return s.answers("go@test") })
	}

	proxy.Stall()
	defer proxy.Resume()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = s.control.Call(ctx, control.Ping(), control.Target{Wait: time.Hour})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	s := newScene(t)
	s.worker("go@test")
	var calls sync.WaitGroup
	for id := range strings.SplitSeq("abcdefgh", "") {
		calls.Go(func() {
			replies, err := s.control.Call(t.Context(), control.Revoke(id), control.Target{Workers: []string{"go@test"}, Wait: patience})
			if assert.NoError(t, err) && assert.Len(t, replies, 1) {
				assert.Equal(t, "task "+id+" flagged as revoked", replies[0].OK())
			}
		})
	}
	calls.Wait()
}

func TestAStoppingWorkerCanStillBeSteered(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test", func(c *task.WorkerConfig) { c.ShutdownTimeout = time.Hour })
	held := s.holdMany(1)[0]
	w.awaitHolding(1)
	require.NoError(t, s.ask("go@test", control.Shutdown()).Err())
	require.Contains(t, string(s.ask("go@test", control.Active()).Value), held.ID)
	require.NoError(t, s.control.Send(t.Context(), control.Terminate(held.ID), control.Target{}))
	s.await("the worker stops", w.stopped)
	require.ErrorIs(t, s.get(held), task.ErrRevoked)
}

func TestCancellingABusyQueueLosesNothing(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test")
	held := s.holdMany(6)
	w.awaitHolding(2)
	require.NoError(t, s.ask("go@test", control.CancelConsumer("work")).Err())
	require.JSONEq(t, "[]", string(s.ask("go@test", control.ActiveQueues()).Value))
	require.NoError(t, s.ask("go@test", control.AddConsumer("work")).Err())
	close(w.release)
	for _, res := range held {
		require.NoError(t, s.get(res))
	}
	require.EqualValues(t, 6, s.stats("go@test").Total["go.hold"])
}

func TestAWorkerCanBeDeaf(t *testing.T) {
	s := newScene(t)
	s.launch("go@test", func(c *task.WorkerConfig) { c.NoRemoteControl = true })
	s.roundTrip()
	require.ErrorIs(t, s.control.Send(t.Context(), control.Shutdown(), control.Target{}), control.ErrNoWorkers)
}

// An exchange of another kind makes every declaration fail, as a missing permission would.
func TestTasksRunWithoutControlOrEvents(t *testing.T) {
	s := newScene(t)
	channel := s.channel()
	for _, exchange := range []string{"celery.pidbox", "celeryev"} {
		require.NoError(t, channel.ExchangeDeclare(exchange, amqp.ExchangeHeaders, true, false, false, false, nil))
	}
	w := s.launch("go@test", withEvents)
	s.roundTrip()
	require.ErrorContains(t, w.Health(), "remote control")
	require.NoError(t, channel.ExchangeDelete("celery.pidbox", false, false))
	s.until("the worker answers", func() bool { return s.answers("go@test") })
}

func TestFleetQueuesAreExclusiveAndNoDrift(t *testing.T) {
	s := newScene(t)
	s.worker("go@test")
	s.listen(s.vhost.URL)
	api, err := management.New(management.Options{URL: s.vhost.ManagementURL})
	require.NoError(t, err)
	queues, err := api.Queues(t.Context(), s.vhost.Name)
	require.NoError(t, err)
	var exclusive []bool
	for _, q := range queues {
		if strings.Contains(q.Name, "celery") {
			exclusive = append(exclusive, q.Exclusive)
		}
	}
	require.Equal(t, []bool{true, true}, exclusive)

	s.shell.Write("topology.yaml", file+"owns: ['*']\n")
	s.shell.Run("plan", "--exit-code", "--management-url", s.vhost.ManagementURL).OK()
}
