// Package fleet_test holds remote control, events and autoscaling to a real
// broker and to real Celery.
package fleet_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/events"
	"github.com/amqproute/amqproute/topology"
)

const file = `
version: 1
exchanges: {tasks: {type: topic}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["go.*"]}], concurrency: 2, retry: {delays: [100ms]}}
  extra: {type: classic}
  elastic: {concurrency: {min: 2, max: 64}}
  elastic-classic: {type: classic, concurrency: {min: 2, max: 64}}
  capped: {type: classic, prefetch: 4}
routes: [{task: "go.*", exchange: tasks}]
`

// patience is the wait for a reply that is sure to come.
const patience = 2 * time.Minute

var (
	double = task.Define[int, int]("go.double")
	fail   = task.Define[struct{}, struct{}]("go.fail")
	// hold runs until the test lets it go, or its context ends.
	hold = task.Define[struct{}, struct{}]("go.hold", task.MaxRetries(0))

	quiet = slog.New(slog.DiscardHandler)
	none  struct{}
)

// A scene is a vhost, with clients for it.
type scene struct {
	*testing.T
	vhost   *brokertest.VHost
	client  *task.Client
	control *control.Client
	shell   *clitest.Shell
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	s := &scene{T: t, vhost: brokertest.New(t, topo)}
	s.shell = clitest.New(t, "AMQPROUTE_URL="+s.vhost.URL)
	s.client = s.newClient(s.config())
	s.control, err = control.NewClient(control.Config{URL: s.vhost.URL})
	require.NoError(t, err)
	t.Cleanup(s.control.Close)
	return s
}

func (s *scene) config() task.Config {
	return task.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Logger: quiet}
}

func (s *scene) newClient(config task.Config) *task.Client {
	client, err := task.NewClient(s.Context(), config)
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, client.Close(context.Background())) })
	return client
}

// A worker is a running Go worker.
type worker struct {
	*task.Worker
	scene   *scene
	holding atomic.Int64  // runs of hold under way
	peak    atomic.Int64  // the most there have been
	release chan struct{} // each value, or its closing, lets one go
	stopped chan struct{}
}

// worker starts one, and waits until it also takes commands, which a slow start puts after its first task.
func (s *scene) worker(name string, edits ...func(*task.WorkerConfig)) *worker {
	w := s.launch(name, edits...)
	s.until(name+" is up", func() bool { return w.Health() == nil })
	s.until(name+" answers", func() bool { return s.answers(name) })
	return w
}

// launch starts a worker, and does not wait for it.
func (s *scene) launch(name string, edits ...func(*task.WorkerConfig)) *worker {
	config := task.WorkerConfig{Config: s.config(), Node: name, ShutdownTimeout: time.Millisecond}
	for _, edit := range edits {
		edit(&config)
	}
	inner, err := task.NewWorker(config)
	require.NoError(s, err)
	w := &worker{Worker: inner, scene: s, release: make(chan struct{}), stopped: make(chan struct{})}
	double.Handle(inner, func(_ context.Context, n int) (int, error) { return 2 * n, nil })
	fail.Handle(inner, func(context.Context, struct{}) (struct{}, error) { return none, errors.New("gateway down") })
	var mu sync.Mutex
	hold.Handle(inner, func(ctx context.Context, _ struct{}) (struct{}, error) {
		mu.Lock()
		w.peak.Store(max(w.peak.Load(), w.holding.Add(1)))
		mu.Unlock()
		defer w.holding.Add(-1)
		select {
		case <-w.release:
			return none, nil
		case <-ctx.Done():
			return none, ctx.Err()
		}
	})
	go func() {
		defer close(w.stopped)
		assert.NoError(s, inner.Run(s.Context()))
	}()
	s.Cleanup(func() { <-w.stopped })
	return w
}

func withEvents(c *task.WorkerConfig) { c.Events = true }

func onQueue(queue string) func(*task.WorkerConfig) {
	return func(c *task.WorkerConfig) { c.Queues = []string{queue} }
}

func (w *worker) awaitHolding(n int64) {
	w.scene.Helper()
	w.scene.until("the expected number of tasks run", func() bool { return w.holding.Load() == n })
}

func (s *scene) until(what string, done func() bool) {
	s.Helper()
	testbed.Eventually(s, what, done)
}

// ask sends a command to one worker, and returns its reply.
func (s *scene) ask(worker string, command control.Command) control.Reply {
	s.Helper()
	replies, err := s.control.Call(s.Context(), command, control.Target{Workers: []string{worker}, Wait: patience})
	require.NoError(s, err)
	return replies[0]
}

func (s *scene) stats(worker string) (stats control.WorkerStats) {
	s.Helper()
	require.NoError(s, s.ask(worker, control.Stats()).Decode(&stats))
	return stats
}

// answers reports whether a worker replies to a ping within a second.
func (s *scene) answers(worker string) bool {
	_, err := s.control.Call(s.Context(), control.Ping(), control.Target{Workers: []string{worker}})
	return err == nil
}

func (s *scene) holdMany(n int, opts ...task.Option) []*task.Result[struct{}] {
	s.Helper()
	results, err := hold.DelayBatch(s.Context(), s.client, make([]struct{}, n), opts...)
	require.NoError(s, err)
	return results
}

func (s *scene) get(res *task.Result[struct{}]) error {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	_, err := res.Get(ctx)
	return err
}

// roundTrip runs one task to its end, and returns its id.
func (s *scene) roundTrip(opts ...task.Option) string {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	res, err := double.Delay(ctx, s.client, 21, opts...)
	require.NoError(s, err)
	n, err := res.Get(ctx)
	require.NoError(s, err)
	require.Equal(s, 42, n)
	return res.ID
}

func (s *scene) channel() *amqp.Channel {
	conn, err := amqp.Dial(s.vhost.URL)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(s, err)
	return channel
}

// A journal is all that one receiver has heard.
type journal struct {
	*events.Receiver
	scene  *scene
	mu     sync.Mutex
	events []events.Event
}

func (s *scene) listen(url string) *journal {
	receiver, err := events.NewReceiver(events.Config{URL: url, Logger: quiet})
	require.NoError(s, err)
	j := &journal{Receiver: receiver, scene: s}
	var running sync.WaitGroup
	running.Go(func() {
		receiver.Run(s.Context(), func(batch []events.Event) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.events = append(j.events, batch...)
		})
	})
	s.Cleanup(running.Wait)
	s.until("the receiver is up", func() bool { return receiver.Health() == nil })
	return j
}

// about returns the events of a task, or for a name with an @ those about a worker.
func (j *journal) about(subject string) []events.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.events), func(e events.Event) bool {
		return e.TaskID != subject && (e.Worker == nil || e.Hostname != subject)
	})
}

func (j *journal) await(subject string, t events.Type) (found events.Event) {
	j.scene.Helper()
	j.scene.until(string(t)+" is heard of "+subject, func() bool {
		for _, found = range j.about(subject) {
			if found.Type == t {
				return true
			}
		}
		return false
	})
	return found
}

func (s *scene) python(args ...string) *exec.Cmd {
	dir, err := filepath.Abs("testdata")
	require.NoError(s, err)
	cmd := exec.CommandContext(s.Context(), testbed.Python(s), args...)
	cmd.Env = append(os.Environ(), "BROKER_URL="+s.vhost.URL, "PYTHONPATH="+dir, "PYTHONDONTWRITEBYTECODE=1", "NO_COLOR=1")
	return cmd
}

func (s *scene) output(cmd *exec.Cmd) string {
	s.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(s, err, "%s\n%s%s", cmd, out, &stderr)
	return string(out)
}

// celery runs the celery command to its end.
func (s *scene) celery(args ...string) string {
	s.Helper()
	return s.output(s.python(append([]string{"-m", "celery", "-A", "peer"}, args...)...))
}

// start runs a program until the test ends. read returns what it has printed.
func (s *scene) start(cmd *exec.Cmd) (p *child.Process, read func() string) {
	out, err := os.CreateTemp(s.TempDir(), "")
	require.NoError(s, err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	p, err = child.Start(cmd)
	require.NoError(s, err)
	read = func() string {
		text, _ := os.ReadFile(out.Name())
		return string(text)
	}
	s.Cleanup(func() {
		if p.Kill(); s.Failed() {
			s.Logf("%s printed:\n%s", cmd, read())
		}
	})
	return p, read
}

func (s *scene) pythonWorker(name string, flags ...string) (p *child.Process, log func() string) {
	p, log = s.start(s.python(append([]string{"-m", "celery", "-A", "peer", "worker", "-l", "info", "-n", name}, flags...)...))
	s.until(name+" is up", func() bool { return strings.Contains(log(), name+" ready.") && s.answers(name) })
	return p, log
}

func (s *scene) await(what string, done <-chan struct{}) {
	s.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		s.Fatal("waited in vain until " + what)
	}
}

// A logbook is a log that can be read while it is written.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
