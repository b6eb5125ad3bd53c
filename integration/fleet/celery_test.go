package fleet_test

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/events"
)

// celeryAsks runs `celery inspect` or `celery control` on go@test.
func (s *scene) celeryAsks(group string, args ...string) string {
	s.Helper()
	return s.celery(append([]string{group, "-d", "go@test", "--timeout", "120"}, args...)...)
}

func TestCeleryInspectsAGoWorker(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test")
	s.roundTrip()
	held := s.holdMany(3)
	w.awaitHolding(2)
	s.until("the third task is fetched", func() bool { return s.stats("go@test").Queues["work"].Waiting == 1 })

	require.Contains(t, s.celeryAsks("inspect", "ping"), "pong")
	require.Contains(t, s.celeryAsks("inspect", "registered"), "* go.double\n    * go.fail\n    * go.hold")
	require.Contains(t, s.celeryAsks("inspect", "stats"), `"go.hold": 2`)
	require.Contains(t, s.celeryAsks("inspect", "active"), held[0].ID)
	require.Contains(t, s.celeryAsks("inspect", "active_queues"), `'routing_key': 'go.*'`)
	require.Contains(t, s.celeryAsks("inspect", "query_task", held[2].ID), "reserved")
	require.Contains(t, s.celeryAsks("inspect", "report"), "software: amqproute")
}

// Flower's page for a worker reads these replies, and fails on a missing key.
func TestAGoWorkersRepliesHaveTheKeysOfAPythonOnes(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test")
	_, log := s.pythonWorker("py@test", "-c", "1")
	require.Contains(t, log(), "mingle: sync with 1 nodes", "the Go worker answers hello")
	s.holdMany(3)
	w.awaitHolding(2)
	s.celery("call", "py.hold")

	type page struct {
		Stats              struct{ Broker, Total, Pool map[string]any }
		Queues             []map[string]any `json:"active_queues"`
		Active, Reserved   []map[string]any
		Scheduled, Revoked []any
		Registered         []string
		Conf               map[string]any
	}
	load := func(worker string, complete func(page) bool) (p page) {
		s.until(worker+" has its tasks", func() bool {
			require.NoError(t, json.Unmarshal([]byte(s.output(s.python("-m", "peer", "inspect", worker))), &p))
			return complete(p)
		})
		return p
	}
	ours := load("go@test", func(p page) bool { return len(p.Reserved) == 1 })
	theirs := load("py@test", func(p page) bool { return len(p.Active) == 1 })

	keys := func(object any) []string { return slices.Sorted(maps.Keys(object.(map[string]any))) }
	require.Equal(t, keys(theirs.Queues[0]), keys(ours.Queues[0]))
	require.Equal(t, keys(theirs.Queues[0]["exchange"]), keys(ours.Queues[0]["exchange"]))
	require.Equal(t, keys(theirs.Active[0]), keys(ours.Active[0]))
	require.Equal(t, keys(theirs.Active[0]), keys(ours.Reserved[0]))
	require.Equal(t, keys(theirs.Active[0]["delivery_info"]), keys(ours.Active[0]["delivery_info"]))
	require.Subset(t, theirs.Stats.Broker, ours.Stats.Broker)
	require.NotNil(t, ours.Scheduled)
	require.NotNil(t, ours.Revoked)
	require.Equal(t, "rpc://", ours.Conf["result_backend"])
}

func TestCeleryResizesAGoWorker(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test")
	s.holdMany(30)
	w.awaitHolding(2)

	require.Contains(t, s.celeryAsks("control", "pool_grow", "3"), "pool will grow")
	w.awaitHolding(5)
	require.Contains(t, s.celeryAsks("control", "pool_shrink", "4"), "pool will shrink")
	require.Equal(t, 1, s.stats("go@test").Pool.Concurrency)
	require.Contains(t, s.celeryAsks("control", "autoscale", "12", "3"), "autoscale now max=12 min=3")
	w.awaitHolding(12)

	require.Contains(t, s.celeryAsks("control", "add_consumer", "extra"), "add consumer extra")
	s.roundTrip(task.Queue("extra"))
	require.Contains(t, s.celeryAsks("control", "cancel_consumer", "extra"), "no longer consuming from extra")
	s.until("the queue has no consumer", func() bool { return s.consumers("extra") == 0 })
}

func TestCeleryLimitsRevokesAndStopsAGoWorker(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test")
	heard := s.listen(s.vhost.URL)

	require.Contains(t, s.celeryAsks("control", "enable_events"), "task events enabled")
	held := s.holdMany(3)
	w.awaitHolding(2)
	s.celeryAsks("control", "revoke", held[2].ID)
	s.celeryAsks("control", "terminate", "SIGTERM", held[0].ID, held[1].ID)
	for _, res := range held {
		require.ErrorIs(t, s.get(res), task.ErrRevoked)
	}
	require.True(t, heard.await(held[0].ID, events.TaskRevoked).Terminated)
	require.False(t, heard.await(held[2].ID, events.TaskRevoked).Terminated)
	require.Contains(t, s.celeryAsks("control", "disable_events"), "task events disabled")

	s.celeryAsks("control", "time_limit", "go.hold", "0.05")
	require.ErrorIs(t, s.get(s.holdMany(1)[0]), task.ErrTimeLimit)

	require.Contains(t, s.celeryAsks("control", "rate_limit", "go.double", "1/h"), "new rate limit set")
	s.roundTrip()
	throttled, err := double.Delay(t.Context(), s.client, 1)
	require.NoError(t, err)
	s.until("the second task is held back", func() bool { return s.stats("go@test").Queues["work"].Held == 1 })

	require.Contains(t, s.celeryAsks("control", "shutdown"), "shutting down")
	s.await("the worker stops", w.stopped)
	heard.await("go@test", events.WorkerOffline)
	require.Empty(t, heard.about(throttled.ID), "events were off")
}

func TestWeDriveAPythonWorker(t *testing.T) {
	s := newScene(t)
	heard := s.listen(s.vhost.URL)
	process, _ := s.pythonWorker("py@test", "-c", "1", "--without-mingle")
	run := func(args ...string) clitest.Result {
		return s.shell.Run(append(append([]string{"control"}, args...), "-d", "py@test", "--timeout", "2m")...)
	}
	call := func(args ...string) string { return strings.TrimSpace(s.celery(append([]string{"call"}, args...)...)) }

	run("ping").OK("py@test  pong")
	run("registered").OK("py.add", "py.hold")
	run("active_queues").OK("py@test  python")
	run("rate_limit", "py.fail", "48/d").OK("new rate limit set")
	run("registered").OK("py.fail [rate_limit=2/h]")
	run("rate_limit", "py.fail", "0").OK("rate limit disabled")
	run("rate_limit", "py.none", "1/s").Fails("py@test: unknown task")
	run("time_limit", "py.add", "1m").OK("time limits set")
	run("autoscale", "--min", "1", "--max", "2").Fails("Autoscale not enabled")

	run("add_consumer", "more").OK("add consumer more")
	s.until("it consumes the queue", func() bool { return strings.Contains(run("active_queues").Stdout, "more") })
	run("cancel_consumer", "more").OK("no longer consuming")
	s.until("it has left the queue", func() bool { return s.consumers("more") == 0 })

	run("enable_events").OK("task events enabled")
	added := call("py.add", "--args", "[1,2]")
	require.Equal(t, "3", heard.await(added, events.TaskSucceeded).Result)
	require.Equal(t, "python", heard.await(added, events.TaskSent).Queue)
	received := heard.await(added, events.TaskReceived)
	require.Equal(t, []string{"py@test", "py.add", "[1, 2]"}, []string{received.Hostname, received.Name, received.Args})
	require.WithinDuration(t, time.Now(), received.Time, 10*time.Minute)
	failed := heard.await(call("py.fail"), events.TaskFailed)
	require.Equal(t, "ValueError('bad')", failed.Exception)
	require.Contains(t, failed.Traceback, "peer.py")
	require.Equal(t, "py-celery", heard.await("py@test", events.WorkerHeartbeat).Worker.Software)

	held := call("py.hold")
	s.until("it runs the task", func() bool { return strings.Contains(run("active").Stdout, held+"  py.hold") })
	run("revoke", held, "--terminate").OK()
	require.True(t, heard.await(held, events.TaskRevoked).Terminated)
	run("revoked").OK(held)
	run("disable_events").OK("task events disabled")

	run("pool_grow").OK("pool will grow")
	s.until("it has two processes", func() bool { return s.stats("py@test").Pool.Concurrency == 2 })
	run("pool_shrink").OK("pool will shrink")
	run("stats").OK("py@test")
	require.EqualValues(t, 1, s.stats("py@test").Total["py.add"])

	run("shutdown").OK("told to shut down")
	s.await("the worker exits", process.Done())
}

func TestOneCommandReachesBothKindsOfWorker(t *testing.T) {
	s := newScene(t)
	s.worker("go@test")
	s.pythonWorker("py@test", "--autoscale", "2,1", "--without-mingle")
	s.shell.Run("control", "autoscale", "--min", "1", "--max", "3", "-d", "go@test,py@test", "--timeout", "2m").
		OK("go@test  autoscale now max=3 min=1", "py@test  autoscale now max=3 min=1")
	for _, worker := range []string{"go@test", "py@test"} {
		require.Equal(t, 3, s.stats(worker).Autoscaler.Max)
	}
	s.until("the pattern finds the Python worker", func() bool {
		replies, _ := s.control.Call(t.Context(), control.Ping(), control.Target{Pattern: "py@*"})
		require.False(t, slices.ContainsFunc(replies, func(r control.Reply) bool { return r.Worker != "py@test" }))
		return len(replies) == 1
	})
}

func TestCelerysStateFollowsAGoWorker(t *testing.T) {
	s := newScene(t)
	w := s.worker("go@test", withEvents)
	monitor := s.python("-m", "peer", "monitor")
	monitor.Env = append(monitor.Env, "TZ=UTC-9") // Celery shifts the times of events that name another zone
	_, read := s.start(monitor)

	var state struct {
		Workers map[string]struct {
			Alive     bool
			Software  string
			Processed int
		}
		Tasks map[string]struct {
			Name, State, Worker, Args, Result, Exception, Client string
			Retries                                              int
			Succeeded                                            float64
		}
	}
	awaitState := func(what string, done func() bool) {
		s.until(what, func() bool {
			lines := strings.Split(read(), "\n")
			return len(lines) > 1 && json.Unmarshal([]byte(lines[len(lines)-2]), &state) == nil && done()
		})
	}
	awaitState("the worker is seen", func() bool { return state.Workers["go@test"].Alive })
	require.Equal(t, "amqproute", state.Workers["go@test"].Software)

	config := s.config()
	config.Events = true
	s.client = s.newClient(config)
	done := s.roundTrip()
	failing, err := fail.Delay(t.Context(), s.client, none)
	require.NoError(t, err)
	require.NoError(t, s.ask("go@test", control.Revoke("unwanted")).Err())
	s.holdMany(1, task.ID("unwanted"))
	running := s.holdMany(1)[0]

	awaitState("each task has its state", func() bool {
		tasks := state.Tasks
		return tasks[done].State == "SUCCESS" && tasks[done].Client != "" && tasks[failing.ID].State == "FAILURE" &&
			tasks["unwanted"].State == "REVOKED" && tasks[running.ID].State == "STARTED" && state.Workers["go@test"].Processed == 4
	})
	success, failure := state.Tasks[done], state.Tasks[failing.ID]
	require.Equal(t, []string{"go.double", "go@test", "[21]", "42"}, []string{success.Name, success.Worker, success.Args, success.Result})
	require.WithinDuration(t, time.Now(), time.Unix(int64(success.Succeeded), 0), 10*time.Minute)
	host, _ := os.Hostname()
	require.Contains(t, success.Client, "@"+host)
	require.Contains(t, failure.Exception, "gateway down")

	w.Shutdown()
	awaitState("the worker is seen to leave", func() bool { return !state.Workers["go@test"].Alive })
}
