// Package history folds Celery events into what the dashboard shows: recent
// tasks, totals for each task name, and workers. Everything in it has a bound,
// so its memory stops growing however many events arrive.
package history

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/amqproute/amqproute/task/events"
)

// DefaultTasks is how many recent tasks are kept unless told otherwise.
const DefaultTasks = 50_000

// History is safe for concurrent use. What its methods return are copies.
type History struct {
	mu   sync.Mutex
	byID map[string]*Task
	// A task that has not succeeded by the time it leaves recent moves on to
	// kept, so that a flood of successes does not wash out the few failures.
	recent, kept ring
	all          tally
	kinds        map[string]*kind
	workers      map[string]*worker
	events       int64
}

// New returns a history of the last so many tasks, and of a tenth as many older
// ones that did not succeed.
func New(tasks int) *History {
	return &History{
		byID: map[string]*Task{}, kinds: map[string]*kind{}, workers: map[string]*worker{},
		recent: ring{limit: tasks}, kept: ring{limit: max(tasks/10, 1)},
	}
}

// Add takes in events that arrived at the given time. It keeps no hold of the slice.
func (h *History) Add(batch []events.Event, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events += int64(len(batch))
	for i := range batch {
		e := &batch[i]
		if e.Worker != nil {
			h.worker(e.Hostname, now).hear(e)
		} else if state, known := states[e.Type]; known {
			h.addStep(e, state, now)
		}
	}
}

func (h *History) addStep(e *events.Event, state State, now time.Time) {
	t := h.task(head(e.TaskID, longestName))
	if e.Name != "" && t.Name == "" {
		if t.Name = h.kind(e.Name).name; t.Name == otherKinds {
			t.Name = head(e.Name, longestName)
		}
	}
	if state == Sent {
		t.advance(e, state, head(e.Hostname, longestName))
		return
	}
	w := h.worker(e.Hostname, now)
	t.advance(e, state, w.name)
	if state == Succeeded || state == Failed || state == Retrying {
		k := h.kind(t.Name)
		for _, tally := range []*tally{&h.all, &k.tally, &w.tally} {
			tally.count(state, now)
		}
		if state == Succeeded {
			k.time(e.Runtime)
		}
	}
}

// task returns the task with that id, and makes room for it if it is new.
func (h *History) task(id string) *Task {
	if t := h.byID[id]; t != nil {
		return t
	}
	t := &Task{ID: id, Steps: make([]Step, 0, 3)}
	h.byID[id] = t
	old := h.recent.push(t)
	if old != nil && old.State != Succeeded {
		old = h.kept.push(old)
	}
	if old != nil {
		delete(h.byID, old.ID)
	}
	return t
}

// Task returns a task with its timeline.
func (h *History) Task(id string) (Task, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.byID[id]; t != nil {
		return t.clone(), true
	}
	return Task{}, false
}

// Query selects tasks. Every field that is set must hold.
type Query struct {
	// Text is the start of the id, or a part of the name in any case, or an
	// exact part of the arguments or the error.
	Text                   string
	Name, Worker, ParentID string
	State                  State
	Offset, Limit          int
}

// Search returns a page of the selected tasks, newest first, and how many there are in all.
func (h *History) Search(q Query) (page []Task, total int) {
	lower := strings.ToLower(q.Text)
	page = []Task{}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range []*ring{&h.recent, &h.kept} {
		for t := range r.newestFirst {
			if !is(q.State, t.State) || !h.named(t, q.Name) || !is(q.Worker, t.Worker) ||
				!is(q.ParentID, t.ParentID) || q.Text != "" && !t.mentions(q.Text, lower) {
				continue
			}
			if total++; total > q.Offset && len(page) < q.Limit {
				page = append(page, t.clone())
			}
		}
	}
	return page, total
}

// named reports whether the task has the wanted name, or is counted under it.
func (h *History) named(t *Task, wanted string) bool {
	if wanted == otherKinds {
		return t.Name != "" && h.kinds[t.Name] == nil
	}
	return is(wanted, cmp.Or(t.Name, unnamedKind))
}

func is[T ~string](wanted, value T) bool { return wanted == "" || wanted == value }

// Summary covers every event since the start, also those of forgotten tasks.
type Summary struct {
	Tally
	Events int64 `json:"events"`
	// Held is how many tasks can still be looked up.
	Held int `json:"held"`
	// Kinds is in the order of their names.
	Kinds []Kind `json:"by_name"`
}

// Summary returns the totals as of now.
func (h *History) Summary(now time.Time) Summary {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := Summary{Tally: h.all.read(now), Events: h.events, Held: len(h.byID), Kinds: make([]Kind, 0, len(h.kinds))}
	for _, k := range h.kinds {
		s.Kinds = append(s.Kinds, k.read(now))
	}
	slices.SortFunc(s.Kinds, func(a, b Kind) int { return strings.Compare(a.Name, b.Name) })
	return s
}

// A ring holds the last limit tasks that were pushed.
type ring struct {
	tasks  []*Task
	oldest int
	limit  int
}

// push returns the task that had to leave, if any.
func (r *ring) push(t *Task) (old *Task) {
	if len(r.tasks) < r.limit {
		r.tasks = append(r.tasks, t)
		return nil
	}
	old, r.tasks[r.oldest] = r.tasks[r.oldest], t
	r.oldest = (r.oldest + 1) % r.limit
	return old
}

func (r *ring) newestFirst(yield func(*Task) bool) {
	for age := range len(r.tasks) {
		if !yield(r.tasks[(r.oldest+len(r.tasks)-1-age)%len(r.tasks)]) {
			return
		}
	}
}
