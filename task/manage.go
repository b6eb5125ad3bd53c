package task

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/topology"
)

// Node returns the worker's name.
func (w *Worker) Node() string { return w.config.Node }

// Health is nil while the worker takes tasks from all its queues, can send what
// follows them, is not waiting for Redis, and has its remote control, its events
// and its watch on dead letters, as far as its user has permission for those. It
// does not block.
func (w *Worker) Health() error {
	client := w.runningClient()
	if client == nil {
		return errNotRunning
	}
	var stalled error
	if err := w.stalled.Load(); err != nil {
		stalled = *err
	}
	return errors.Join(w.consumer.Health(), client.Health(), stalled, w.backgroundHealth())
}

// runningClient is nil outside Run.
func (w *Worker) runningClient() *Client {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		return nil
	}
	return w.client
}

// Shutdown does what ending the context of Run does. It does not wait.
func (w *Worker) Shutdown() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stop != nil {
		w.stop()
	}
}

// SetTopology switches to another topology, which must already be applied to
// the broker. No task is lost. If it does not suit the queues being consumed,
// the old one stays.
func (w *Worker) SetTopology(topo *topology.Topology) error {
	if topo == nil {
		return errors.New("the topology is nil")
	}
	for _, q := range w.consumer.Stats() {
		if err := checkQueue(topo, q.Queue); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.consumer.SetTopology(topo); err != nil {
		return err
	}
	if w.topology = topo; w.running {
		return w.client.SetTopology(topo)
	}
	return nil
}

// Topology returns the topology in force.
func (w *Worker) Topology() *topology.Topology {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.topology
}

// Stats describes the queues being consumed.
func (w *Worker) Stats() []consumer.QueueStats { return w.consumer.Stats() }

// Subscribe adds a queue while Run is under way.
func (w *Worker) Subscribe(ctx context.Context, queue string) error {
	if err := checkQueue(w.Topology(), queue); err != nil {
		return err
	}
	if err := w.consumer.Subscribe(ctx, queue, w.handle, w.queueOptions()...); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.queues, queue) {
		w.queues = append(w.queues, queue)
	}
	return nil
}

// Unsubscribe stops taking tasks from a queue, and waits for its running ones until ctx ends.
func (w *Worker) Unsubscribe(ctx context.Context, queue string) error {
	return w.consumer.Unsubscribe(ctx, queue)
}

// SetConcurrency changes how many tasks a queue runs at once. With least below
// most, the number follows the backlog.
func (w *Worker) SetConcurrency(queue string, least, most int) error {
	return w.consumer.SetConcurrency(queue, least, most)
}

// Registered is a task that the worker has a handler for.
type Registered struct {
	Name string
	Settings
	// Total is how many attempts this worker has started.
	Total int64
}

// Registered lists the worker's tasks by name.
func (w *Worker) Registered() []Registered {
	w.mu.Lock()
	defer w.mu.Unlock()
	list := make([]Registered, 0, len(w.tasks))
	for _, name := range slices.Sorted(maps.Keys(w.tasks)) {
		list = append(list, Registered{name, *w.tasks[name].settings.Load(), w.tasks[name].started.Load()})
	}
	return list
}

// Active lists the running tasks, the oldest first.
func (w *Worker) Active() []*Info {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Keys(w.active), func(a, b *Info) int { return a.Started.Compare(b.Started) })
}

// SetRateLimit changes a task's rate limit on this worker. The zero Rate lifts it.
func (w *Worker) SetRateLimit(name string, rate topology.Rate) error {
	return w.change(name, func(s *Settings) { s.RateLimit = rate })
}

// SetTimeLimit changes the time limit of a task's later attempts on this worker. 0 lifts it.
func (w *Worker) SetTimeLimit(name string, limit time.Duration) error {
	return w.change(name, func(s *Settings) { s.TimeLimit = limit })
}

func (w *Worker) change(name string, edit func(*Settings)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.tasks[name]
	if e == nil {
		return fmt.Errorf("%w: this worker has no task %q", ErrNotRegistered, name)
	}
	settings := *e.settings.Load()
	edit(&settings)
	e.settings.Store(&settings)
	return nil
}
