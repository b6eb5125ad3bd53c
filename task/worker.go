package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/internal/tether"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

// WorkerConfig configures a Worker. URL and Topology are required.
type WorkerConfig struct {
	// Config says where the broker and the results are, and how follow-up tasks are sent.
	Config
	// Queues are the queues to take tasks from. By default they are those that
	// the routes of the worker's tasks lead to.
	Queues []string
	// Concurrency is how many tasks run at once on each queue. By default the topology says.
	Concurrency int
	// Node is the worker's name in results and remote control. The default is go<pid>@<host>.
	Node string
	// TrackStarted stores the state Started before each attempt.
	TrackStarted bool
	// UnknownRetries is how often a task that has no handler here is put back,
	// for a newer worker to take, before it is parked. The waits double from a
	// second to a minute. The default is 10, and a negative number means none.
	UnknownRetries int
	// ShutdownTimeout is how long running tasks get once Run's context has
	// ended. The default is 25 seconds.
	ShutdownTimeout time.Duration
	// NoRemoteControl makes the worker deaf to control commands. It then learns
	// of a revocation only from Redis.
	NoRemoteControl bool
	// OnFailure is called when a task has failed for good or expired, after its
	// result is stored. After a crash it may be called again.
	OnFailure func(ctx context.Context, r *protocol.Request, err error)
	// Middleware wraps the handling of every message, the first one outermost.
	Middleware []consumer.Middleware
	// ConsumeHooks see the outcome of every delivery.
	ConsumeHooks []consumer.Hook
}

// Worker runs tasks. It is safe for concurrent use.
type Worker struct {
	config      WorkerConfig
	log         *slog.Logger
	consumer    *consumer.Consumer
	observers   observers
	telemetry   *telemetry
	control     *control.Server // nil with NoRemoteControl
	casualties  *tether.Tether
	revoked     revokedSet
	overlapping *semaphore.Weighted // one for each goroutine of conclude
	warnHeld    sync.Once
	warnUntold  sync.Once
	stalled     atomic.Pointer[error] // why tasks wait for Redis

	// Run sets these before the first task arrives.
	client  *Client
	replies *outbox.Box
	halted  context.Context // ends when a shutdown has run out of time

	mu       sync.Mutex
	topology *topology.Topology
	tasks    map[string]*entry // fixed once Run is called
	queues   []string          // all that it has consumed
	mistakes []error
	active   map[*Info]context.CancelCauseFunc
	stop     context.CancelFunc // set by Run
	running  bool
}

// entry is a task that has a handler.
type entry struct {
	run      func(context.Context, protocol.Arguments) (protocol.Value, error)
	settings atomic.Pointer[Settings]
	started  atomic.Int64
	pace     pace
}

var errNotRunning = errors.New("the worker is not running")

// NewWorker checks the configuration. It does not connect; Run does.
func NewWorker(config WorkerConfig) (*Worker, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if config.Concurrency < 0 {
		return nil, errors.New("WorkerConfig.Concurrency must not be negative")
	}
	config.Node = cmp.Or(config.Node, processName())
	config.UnknownRetries = cmp.Or(config.UnknownRetries, 10)
	config.ShutdownTimeout = cmp.Or(config.ShutdownTimeout, 25*time.Second)
	w := &Worker{
		config: config, log: config.Logger, observers: config.Observers, topology: config.Topology,
		tasks: map[string]*entry{}, active: map[*Info]context.CancelCauseFunc{}, overlapping: semaphore.NewWeighted(maxOverlapping),
	}
	var err error
	if w.consumer, err = consumer.New(consumer.Config{
		URL: config.URL, Topology: config.Topology, TLS: config.TLS, Name: config.Name, Logger: config.Logger,
		ShutdownTimeout: config.ShutdownTimeout, Hooks: append([]consumer.Hook{w.noteRetry}, config.ConsumeHooks...),
	}); err != nil {
		return nil, err
	}
	w.consumer.Use(config.Middleware...)
	if err := w.prepareFleet(); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Worker) register(name string, s Settings, err error, run func(context.Context, protocol.Arguments) (protocol.Value, error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.stop != nil:
		w.log.Error("a handler was set after Run, and is not used", "task", name)
	case err != nil:
		w.mistakes = append(w.mistakes, err)
	case w.tasks[name] != nil:
		w.mistakes = append(w.mistakes, fmt.Errorf("task %q has two handlers", name))
	default:
		w.tasks[name] = &entry{run: run}
		w.tasks[name].settings.Store(&s)
	}
}

// Run takes tasks until ctx ends or Shutdown is called, and then lets the
// running ones finish, as consumer.Consumer.Run does. It fails at the start if
// the broker or Redis cannot be reached, and waits out later outages. Run can
// be called once.
func (w *Worker) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := w.claim(stop); err != nil {
		return err
	}
	disconnect, err := w.connect(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer disconnect()
	defer w.joinFleet(ctx)()

	halted, halt := context.WithCancel(context.WithoutCancel(ctx))
	w.halted = halted
	var timer sync.WaitGroup
	defer timer.Wait()
	defer func() { _ = w.overlapping.Acquire(context.Background(), maxOverlapping) }()
	defer halt()
	defer stop()
	timer.Go(func() {
		<-ctx.Done()
		broker.Sleep(halted, w.config.ShutdownTimeout)
		halt()
	})
	return w.consumer.Run(ctx)
}

// claim closes the list of tasks and chooses the queues.
func (w *Worker) claim(stop context.CancelFunc) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.stop != nil:
		return errors.New("Run was already called: make a new Worker")
	case len(w.mistakes) > 0:
		return errors.Join(w.mistakes...)
	case len(w.tasks) == 0:
		return errors.New("the worker has no tasks: call Handle on their definitions before Run")
	}
	w.stop = stop
	queues := slices.Clone(w.config.Queues)
	if len(queues) == 0 {
		for _, name := range slices.Sorted(maps.Keys(w.tasks)) {
			queue, err := queueFor(w.topology, name)
			if err != nil {
				return err
			}
			queues = append(queues, queue)
		}
	}
	slices.Sort(queues)
	w.queues = slices.Compact(queues)
	for _, queue := range w.queues {
		if err := checkQueue(w.topology, queue); err != nil {
			return err
		}
		w.consumer.Handle(queue, w.handle, w.queueOptions()...)
	}
	return nil
}

func (w *Worker) queueOptions() []consumer.Option {
	opts := []consumer.Option{consumer.BeforePark(w.beforePark)}
	if w.config.Concurrency > 0 {
		opts = append(opts, consumer.Concurrency(w.config.Concurrency))
	}
	return opts
}

// queueFor returns the one queue on which a task is to run.
func queueFor(topo *topology.Topology, name string) (string, error) {
	exchange, key, ok := topo.Router().Resolve(name)
	if !ok {
		return "", fmt.Errorf("task %q has no route: add one under `routes`, or set WorkerConfig.Queues", name)
	}
	reached := topo.Router().AppendQueues(nil, exchange, key, nil)
	fit := taskQueues(topo, reached)
	switch {
	case len(fit) == 1:
		return fit[0], nil
	case len(reached) == 1:
		return "", checkQueue(topo, reached[0])
	}
	return "", fmt.Errorf("task %q reaches %d queues (%s): set WorkerConfig.Queues to those that run tasks",
		name, len(reached), strings.Join(reached, ", "))
}

// taskQueues returns those of the queues that a worker can take tasks from.
func taskQueues(topo *topology.Topology, queues []string) []string {
	return slices.DeleteFunc(slices.Clone(queues), func(queue string) bool { return checkQueue(topo, queue) != nil })
}

// checkQueue refuses a queue on which a task could never fail for good, so that its caller would wait for ever.
func checkQueue(topo *topology.Topology, name string) error {
	q, ok := topo.Queue(name)
	if !ok {
		return fmt.Errorf("the topology has no queue %q: add it under `queues`", name)
	}
	if _, parks := topo.Parking(q); !parks {
		return fmt.Errorf("queue %q has nowhere to park a failed task: give it `retry`, which adds a dead queue and leaves the queue itself as it is", name)
	}
	return nil
}

func (w *Worker) connect(ctx context.Context) (disconnect func(), err error) {
	dialer, err := w.config.dialer("replies")
	if err != nil {
		return nil, err
	}
	config := w.config.Config
	config.Observers, config.Events = w.observers, false // the worker sends the events of both
	client, err := NewClient(ctx, config)
	if err != nil {
		return nil, err
	}
	// What is still unconfirmed belongs to tasks that are back in their queue.
	closeSoon := func(closer func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = closer(ctx)
	}
	replies, err := outbox.Open(ctx, dialer, outbox.Options{})
	if err != nil {
		closeSoon(client.Close)
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.client, w.replies, w.running = client, replies, true
	_ = client.SetTopology(w.topology) // the consumer has accepted its vhost
	return func() {
		w.mu.Lock()
		w.running = false
		w.mu.Unlock()
		closeSoon(replies.Close)
		closeSoon(client.Close)
	}, nil
}
