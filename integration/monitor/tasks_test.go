package monitor_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/task"
)

var (
	echo    = task.Define[string, string]("sms.echo")
	refuse  = task.Define[string, string]("sms.refuse")
	hang    = task.Define[string, string]("sms.hang")
	quietly = slog.New(slog.DiscardHandler)
)

// goWorker runs a worker that sends no task events until it is asked. The
// channel closes when it has stopped.
func (s *site) goWorker(node string) (*task.Worker, *task.Client, <-chan struct{}) {
	config := task.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Logger: quietly}
	worker := must(task.NewWorker(task.WorkerConfig{Config: config, Node: node}))
	echo.Handle(worker, func(_ context.Context, text string) (string, error) { return text, nil })
	refuse.Handle(worker, func(_ context.Context, text string) (string, error) { return "", errors.New(text) })
	hang.Handle(worker, func(ctx context.Context, _ string) (string, error) {
		<-ctx.Done()
		return "", ctx.Err()
	})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := worker.Run(s.Context()); err != nil {
			s.Error(err)
		}
	}()
	client := must(task.NewClient(s.Context(), config))
	s.Cleanup(func() {
		_ = client.Close(context.Background())
		<-stopped
	})
	return worker, client, stopped
}

// awaitEvents sends tasks until the monitor hears of one from start to end.
func (s *site) awaitEvents(name string, send func()) {
	s.Helper()
	testbed.Eventually(s.T, "the monitor hears of "+name, func() bool {
		send()
		return get[struct{ Total int }](s, "/api/tasks?state=succeeded&name="+name).Total > 0
	})
}

func TestGoTasksInTheBrowser(t *testing.T) {
	s := newSite(t, shop).start()
	_, client, _ := s.goWorker("go@test")
	s.awaitEvents("sms.echo", func() { must(echo.Delay(t.Context(), client, "warm-up")) })
	must(echo.Delay(t.Context(), client, markup, task.ID("good-one")))
	must(refuse.Delay(t.Context(), client, markup, task.ID("bad-one")))
	s.await("/api/task?id=bad-one", `"name":"sms.refuse","state":"failed"`, `"worker":"go@test"`)
	s.await("/metrics", `amqproute_tasks_total{outcome="failed",task="sms.refuse"} 1`, `amqproute_tasks_total{outcome="retried",task="sms.refuse"} 1`,
		`amqproute_task_runtime_seconds_count{task="sms.echo"}`, `amqproute_worker_online{worker="go@test"} 1`)

	b := s.browse().open("/tasks")
	b.see("#kinds", "sms.echo")
	b.wantSound()
	b.search("REFUSE")
	b.until(`[...document.querySelectorAll("#recent tbody tr")].map(e => e.id) + "" === "task-bad-one"`)
	b.activate("#recent a", "sms.refuse")
	b.see("#error h3", markup)
	b.until(`[...document.querySelectorAll(".timeline .dot")].map(e => e.textContent).sort() + "" === "failed,received,received,retrying,started,started"`)
	b.wantSound()
	b.activate("#error a", "Dead letters of sms")
	b.see(".group h3", markup)

	b.open("/tasks?q=good-o").activate("#recent a", "sms.echo")
	b.see("#result pre", "img id=injected")
	b.wantSound()

	hanging := must(hang.Delay(t.Context(), client, "", task.ID("long-one")))
	b.open("/worker?name=go@test").activate("#inside a", "sms.hang")
	b.activate("button", "Terminate")
	b.activate("dialog[open] button", "Terminate")
	b.see(".heading .badge", "revoked")
	if _, err := hanging.Get(t.Context()); !errors.Is(err, task.ErrRevoked) {
		t.Errorf("the caller got %v", err)
	}
}

func TestSteeringAGoWorker(t *testing.T) {
	s := newSite(t, shop).start()
	worker, _, stopped := s.goWorker("<b>go</b>@test")
	b := s.browse().open("/workers")
	b.activate("tbody a", "<b>go</b>@test")
	b.see(".heading", "concurrency 2")
	b.wantSound()

	b.fill("#pool input", "3\r")
	b.see(".heading", "concurrency 5")
	b.see(".toast.good", "pool will grow")
	b.fill("#rate [name=task]", "sms.echo\tsoon\r")
	b.see(".toast.bad", "a rate such as 10/m")
	b.fill("#rate [name=rate]", "30/m\r")
	b.see(".toast.good", "rate limit")
	if got := worker.Registered()[0]; got.RateLimit.Count != 30 {
		t.Errorf("got %+v", got)
	}
	b.fill("#consume input", "absent\r")
	b.see(".toast.bad", "absent")
	b.fill("#consume input", "mail\r")
	b.see(".toast.good", "mail")
	s.await("/api/queue?name=mail", `"consumers":1`)
	b.activate("#queue-mail button", "Stop")
	b.activate("dialog[open] button", "Stop")
	b.see(".toast.good", "no longer")
	s.await("/api/queue?name=mail", `"consumers":0`)

	s.want(s.send("/api/control", `{"command":"shutdown"}`), http.StatusBadRequest, "either")
	s.want(s.send("/api/control", `{"command":"explode","all":true}`), http.StatusBadRequest, "command takes one of")
	s.want(s.send("/api/control", `{"command":"ping","worker":"absent@test"}`), http.StatusGatewayTimeout, "no reply")

	b.activate("button", "Shut down")
	b.activate("dialog[open] button", "Shut down")
	b.see(".heading .badge", "stopped")
	<-stopped
}

func TestAReadOnlyMonitorLeavesWorkersAlone(t *testing.T) {
	s := newSite(t, shop).start("--read-only")
	_, client, _ := s.goWorker("go@test")
	// Each heartbeat comes seconds after the one before, and after any task event.
	for _, heard := range []string{"first", "second", "third"} {
		before := get[struct{ Summary struct{ Events int } }](s, "/api/tasks").Summary.Events
		must(must(echo.Delay(t.Context(), client, heard)).Get(t.Context()))
		testbed.Eventually(t, "the "+heard+" event is heard", func() bool {
			return get[struct{ Summary struct{ Events int } }](s, "/api/tasks").Summary.Events > before
		})
	}
	s.want(s.send("/api/tasks", ""), http.StatusOK, `{"tasks":[]`)
}

func TestAPythonWorker(t *testing.T) {
	s := newSite(t, shop).start()
	celery := exec.Command(testbed.Python(t), "-B", "-m", "celery", "-A", "shop", "worker", "-n", "py@test", "-c", "1", "--without-mingle", "--without-gossip")
	celery.Dir, celery.Env = "testdata", append(os.Environ(), "AMQPROUTE_URL="+s.vhost.URL, "C_FORCE_ROOT=1")
	t.Cleanup(must(child.Start(celery)).Kill)
	s.await("/api/worker?name=py@test", `"software":"py-celery"`, `"registered":["py.divide"]`, `"queues":[{"name":"python"`)

	client := must(task.NewClient(t.Context(), task.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Results: task.ResultsDisabled}))
	defer func() { _ = client.Close(t.Context()) }()
	divide := func(a, b int) string {
		return must(client.Send(t.Context(), "py.divide", []any{a, b}, nil, task.Exchange("python", "python"))).ID
	}
	s.awaitEvents("py.divide", func() { divide(1, 1) })
	s.await("/api/task?id="+divide(7, 2), `"state":"succeeded"`, `"worker":"py@test"`, `"result":"3.5"`)
	broken := divide(1, 0)
	s.await("/api/task?id="+broken, `"state":"failed"`)

	b := s.browse().open("/task?id=" + broken)
	b.see("#error h3", "ZeroDivisionError")
	b.see("#error pre", "return a / b")
	b.activate(".facts a", "py@test")
	b.see(".heading", "Python, Celery 5.6")
	b.fill("#autoscale [name=min]", "1\t4\r")
	b.see(".toast.bad", "Autoscale not enabled")
	b.activate("#pool button", "Grow")
	b.see(".toast.good", "pool will grow")
}

func TestSchedules(t *testing.T) {
	s, redis := newSite(t, shop), testbed.NewRedis(t)
	s.shell.Env = append(s.shell.Env, "AMQPROUTE_RESULTS="+redis.URL)
	s.shell.Run("schedule", "add", "<i>often</i>", "cache.flush", "--every", "1h").OK()
	b := s.start().browse().open("/schedules")
	b.see("tr", "<i>often</i>")
	b.see("#schedule-nightly", "03:00:00 CE")
	b.wantSound()

	b.activate("#schedule-nightly button", "Pause")
	b.see(".toast", "Paused nightly")
	b.see("#schedule-nightly", "paused")
	if list := s.shell.Run("schedule", "list").OK().Stdout; !strings.Contains(list, "paused") {
		t.Errorf("the command lists:\n%s", list)
	}
	b.activate("#schedule-nightly button", "Resume")
	b.see("#schedule-nightly", "03:00:00 CE")
	s.want(s.send("/api/schedules/pause", `{"name":"absent"}`), http.StatusNotFound, "no such schedule")

	redis.Kill()
	b.see(".notice", "Cannot read Redis")
	b.see("tr", "nightly")
}
