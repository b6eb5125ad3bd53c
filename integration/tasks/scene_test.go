// Package tasks_test shows the task package on a real broker, with real Redis and real Celery.
package tasks_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

type pair struct {
	X int `json:"x"`
	Y int `json:"y"`
}

var (
	add  = task.Define[pair, int]("go.add")
	sum  = task.Define[[]int, int]("go.sum")
	fail = task.Define[string, int]("go.fail")
	echo = task.Define[any, any]("go.echo")
	job  = task.Define[int, int]("go.job") // each test gives it a handler of its own
)

const (
	oneQueue = `
version: 1
exchanges: {tasks: {type: topic}}
queues:
  go: {bindings: [{exchange: tasks, keys: ["go.#"]}], retry: {delays: [100ms, 100ms]}, concurrency: 4}
routes: [{task: "#", exchange: tasks}]
`
	withDelays = oneQueue + "delayed_delivery: {max: 8s}\n"
)

// scene is a vhost with a topology and a client.
type scene struct {
	*testing.T
	file   string
	config task.Config
	client *task.Client
	redis  *testbed.Redis // nil where results come by reply
	vhost  *brokertest.VHost
	// ctx ends long after anything should have happened, so that a hang names its test.
	ctx context.Context
}

func stage(t *testing.T, file string, redis *testbed.Redis) *scene {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	s := &scene{T: t, file: file, redis: redis, vhost: brokertest.New(t, topo)}
	s.config = task.Config{URL: s.vhost.URL, Topology: topo, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	if redis != nil {
		s.config.Results = redis.URL
	}
	s.setContext()
	s.client = s.newClient(s.config)
	return s
}

func (s *scene) setContext() {
	ctx, cancel := context.WithTimeout(s.Context(), 5*time.Minute) // a test may first have to build the command
	s.Cleanup(cancel)
	s.ctx = ctx
}

// sub runs a subtest on the same scene.
func (s *scene) sub(name string, test func(*scene)) {
	s.Run(name, func(t *testing.T) {
		inner := *s
		inner.T = t
		inner.setContext()
		test(&inner)
	})
}

func byReply(t *testing.T, file string) *scene {
	t.Helper()
	t.Parallel()
	return stage(t, file, nil)
}

func withRedis(t *testing.T, file string) *scene {
	t.Helper()
	t.Parallel()
	return stage(t, file, testbed.NewRedis(t))
}

func eachBackend(t *testing.T, file string, test func(*scene)) {
	t.Parallel()
	t.Run("reply", func(t *testing.T) { test(byReply(t, file)) })
	t.Run("redis", func(t *testing.T) { test(withRedis(t, file)) })
}

func (s *scene) newClient(config task.Config) *task.Client {
	s.Helper()
	client, err := task.NewClient(s.ctx, config)
	require.NoError(s, err)
	s.Cleanup(func() { _ = client.Close(context.Background()) })
	return client
}

// newWorker returns a worker with the common tasks.
func (s *scene) newWorker(config task.WorkerConfig) *task.Worker {
	s.Helper()
	observers := config.Observers
	config.Config = s.config
	config.Observers = observers
	w, err := task.NewWorker(config)
	require.NoError(s, err)
	add.Handle(w, func(_ context.Context, in pair) (int, error) { return in.X + in.Y, nil })
	sum.Handle(w, func(_ context.Context, in []int) (total int, _ error) {
		for _, n := range in {
			total += n
		}
		return total, nil
	})
	fail.Handle(w, func(_ context.Context, text string) (int, error) {
		return 0, task.Permanent(&task.Exception{Type: "ValueError", Message: text})
	})
	echo.Handle(w, func(_ context.Context, in any) (any, error) { return in, nil })
	return w
}

// run starts a worker and waits until it takes tasks. stop returns Run's result.
func (s *scene) run(w *task.Worker) (stop func() error) {
	s.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-done })
	s.Cleanup(func() { _ = stop() })
	testbed.Eventually(s, "the worker runs", func() bool { return w.Health() == nil || len(done) > 0 })
	if len(done) > 0 {
		s.Fatalf("Run returned %v", stop())
	}
	return stop
}

// work runs a worker with the common tasks, and with handler for job.
func (s *scene) work(handler func(context.Context, int) (int, error)) *task.Worker {
	s.Helper()
	w := s.newWorker(task.WorkerConfig{})
	if handler != nil {
		job.Handle(w, handler)
	}
	s.run(w)
	return w
}

func start[Out any](s *scene, step task.Step) *task.Result[Out] {
	s.Helper()
	res, err := task.Start[Out](s.ctx, s.client, step)
	require.NoError(s, err)
	return res
}

func get[Out any](s *scene, res *task.Result[Out]) Out {
	s.Helper()
	out, err := res.Get(s.ctx)
	require.NoError(s, err)
	return out
}

// call runs a step that is to succeed.
func call[Out any](s *scene, step task.Step) Out {
	s.Helper()
	return get(s, start[Out](s, step))
}

// failure runs a step that is to fail.
func (s *scene) failure(step task.Step) *task.Exception {
	s.Helper()
	_, err := start[any](s, step).Get(s.ctx)
	var e *task.Exception
	require.ErrorAs(s, err, &e)
	return e
}

func receive[T any](s *scene, c <-chan T) T {
	s.Helper()
	select {
	case value := <-c:
		return value
	case <-s.ctx.Done():
		s.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func (s *scene) channel() *amqp.Channel {
	s.Helper()
	conn, err := amqp.Dial(s.vhost.URL)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(s, err)
	return channel
}

func (s *scene) deadLetters() *deadletter.Client {
	s.Helper()
	dead, err := deadletter.New(deadletter.Config{URL: s.vhost.URL, Topology: s.config.Topology})
	require.NoError(s, err)
	return dead
}

// parked waits until the queue go has n dead letters, and returns them.
func (s *scene) parked(n int) (all []*deadletter.Message) {
	s.Helper()
	dead := s.deadLetters()
	testbed.Eventually(s, "the tasks are parked", func() bool {
		all = nil
		require.NoError(s, dead.List(s.ctx, "go", deadletter.Filter{}, func(m *deadletter.Message) error {
			all = append(all, m)
			return nil
		}))
		return len(all) >= n
	})
	require.Len(s, all, n)
	return all
}
