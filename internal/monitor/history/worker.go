package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/task/events"
)

const (
	// Past mostWorkers, a new worker takes the place of the one that has been silent longest.
	mostWorkers = 2000
	// A worker is lost after two heartbeat intervals and grace without an event.
	grace = 6 * time.Second
	// assumedInterval stands in until a worker has sent a heartbeat.
	assumedInterval = time.Minute
	// forgetAfter clears away the workers of earlier deploys.
	forgetAfter = time.Hour
)

// Presence says whether a worker is there.
type Presence string

// The kinds of presence.
const (
	Online  Presence = "online"
	Stopped Presence = "stopped" // it took its leave
	Lost    Presence = "lost"    // it fell silent
)

// Worker is what the events have told of one worker.
type Worker struct {
	Name     string    `json:"name"`
	Presence Presence  `json:"state"`
	LastSeen time.Time `json:"last_seen"`
	Software string    `json:"software"`
	Version  string    `json:"version"`
	// Active is how many tasks it was running at its last heartbeat.
	Active int     `json:"active"`
	Load   float64 `json:"load_average"`
	Tally
}

type worker struct {
	name string
	tally
	seen    time.Time // by our clock, since the worker's may be off
	vitals  events.Vitals
	pid     int
	stopped bool
	arrived bool // it has started or come back since Arrivals last named it
}

// worker returns the worker of that name, which has just been heard.
func (h *History) worker(name string, now time.Time) *worker {
	name = head(name, longestName)
	w := h.workers[name]
	if w == nil {
		if len(h.workers) >= mostWorkers {
			h.forgetOneWorker()
		}
		w = &worker{name: name}
		h.workers[name] = w
	}
	w.arrived = w.arrived || w.presence(now) == Lost
	w.seen = now
	return w
}

func (h *History) forgetOneWorker() {
	var longest *worker
	for _, w := range h.workers {
		if longest == nil || w.seen.Before(longest.seen) {
			longest = w
		}
	}
	delete(h.workers, longest.name)
}

func (w *worker) hear(e *events.Event) {
	w.arrived = w.arrived || e.Type == events.WorkerOnline || e.PID != w.pid
	w.pid, w.stopped, w.vitals = e.PID, e.Type == events.WorkerOffline, *e.Worker
	w.vitals.Software, w.vitals.Version = head(w.vitals.Software, longestName), head(w.vitals.Version, longestName)
	w.vitals.System = ""
}

func (w *worker) presence(now time.Time) Presence {
	switch {
	case w.stopped:
		return Stopped
	case now.Sub(w.seen) > 2*min(cmp.Or(w.vitals.Interval, assumedInterval), forgetAfter)+grace:
		return Lost
	}
	return Online
}

// Workers returns the workers that were heard in the last hour: those online
// first, and then by name.
func (h *History) Workers(now time.Time) []Worker {
	h.mu.Lock()
	defer h.mu.Unlock()
	list := make([]Worker, 0, len(h.workers))
	for name, w := range h.workers {
		if now.Sub(w.seen) > forgetAfter {
			delete(h.workers, name)
			continue
		}
		read := Worker{
			Name: name, Presence: w.presence(now), LastSeen: w.seen, Tally: w.read(now),
			Software: w.vitals.Software, Version: w.vitals.Version, Load: w.vitals.LoadAverage[0],
		}
		if read.Presence == Online {
			read.Active = w.vitals.Active
		}
		list = append(list, read)
	}
	order := []Presence{Online, Lost, Stopped}
	slices.SortFunc(list, func(a, b Worker) int {
		return cmp.Or(slices.Index(order, a.Presence)-slices.Index(order, b.Presence), strings.Compare(a.Name, b.Name))
	})
	return list
}

// Online counts the workers that are online.
func (h *History) Online(now time.Time) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.workers {
		if w.presence(now) == Online {
			n++
		}
	}
	return n
}

// Arrivals names the workers that have started or come back since the last call.
func (h *History) Arrivals() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, w := range h.workers {
		if w.arrived && !w.stopped {
			names = append(names, name)
		}
		w.arrived = false
	}
	return names
}
