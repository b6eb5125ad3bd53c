package history

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/task/events"
)

var start = time.Unix(1_800_000_000, 0)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func run(id, name string, end events.Type, took time.Duration) []events.Event {
	return []events.Event{
		{Type: events.TaskReceived, TaskID: id, Hostname: "w", Name: name, Args: "(" + id + ")", Time: start},
		{Type: events.TaskStarted, TaskID: id, Hostname: "w", Time: start},
		{Type: end, TaskID: id, Hostname: "w", Time: start.Add(took), Runtime: took, Exception: "Boom"},
	}
}

func ids(h *History, q Query) string {
	if q.Limit == 0 {
		q.Limit = 100
	}
	page, total := h.Search(q)
	var found []string
	for _, t := range page {
		found = append(found, t.ID)
	}
	return fmt.Sprint(found, total)
}

func TestEventsThatOvertakeEachOther(t *testing.T) {
	h := New(10)
	h.Add([]events.Event{
		{Type: events.TaskReceived, TaskID: "a", Hostname: "second", Name: "add", Retries: 1, Time: at(4)},
		{Type: events.TaskSucceeded, TaskID: "a", Hostname: "second", Result: "3", Time: at(5)},
		{Type: events.TaskReceived, TaskID: "a", Hostname: "first", Name: "add", Time: at(2)},
		{Type: events.TaskRetried, TaskID: "a", Hostname: "first", Exception: "busy", Time: at(3)},
		{Type: events.TaskSent, TaskID: "a", Hostname: "caller", Name: "add", Queue: "sums", Time: at(1)},
	}, start)
	task, _ := h.Task("a")
	if task.State != Succeeded || task.Worker != "second" || task.Error != "" || task.Retries != 1 || task.Queue != "sums" {
		t.Errorf("got %+v", task)
	}
	var timeline []State
	for _, step := range task.Steps {
		timeline = append(timeline, step.State)
	}
	if want := []State{Sent, Received, Retrying, Received, Succeeded}; !slices.Equal(timeline, want) {
		t.Errorf("timeline %v, want %v", timeline, want)
	}
	if workers := h.Workers(start); len(workers) != 2 {
		t.Errorf("a caller is no worker, but got %+v", workers)
	}
}

func TestOutcomesFromHostsWhoseClocksDiffer(t *testing.T) {
	for _, c := range []struct {
		first, then events.Type
		want        string
	}{
		{events.TaskRetried, events.TaskSucceeded, "succeeded behind "},
		{events.TaskRetried, events.TaskFailed, "failed behind second"},
		{events.TaskFailed, events.TaskSucceeded, "failed ahead first"},
	} {
		h := New(10)
		h.Add([]events.Event{
			{Type: c.first, TaskID: "a", Hostname: "ahead", Exception: "first", Time: at(9)},
			{Type: c.then, TaskID: "a", Hostname: "behind", Exception: "second", Time: at(5)},
		}, start)
		if task, _ := h.Task("a"); fmt.Sprintf("%s %s %s", task.State, task.Worker, task.Error) != c.want {
			t.Errorf("%s, then %s: got %+v, want %s", c.first, c.then, task, c.want)
		}
	}
}

func TestEachKindFindsItsTasks(t *testing.T) {
	h := New(2 * mostKinds)
	for i := range mostKinds + 1 {
		h.Add(run(fmt.Sprint(i), fmt.Sprint("name", i), events.TaskSucceeded, 0), start)
	}
	h.Add(run("nameless", "", events.TaskSucceeded, 0), start)
	for name, want := range map[string]string{"name7": "[7] 1", "name1000": "[1000] 1", otherKinds: "[1000] 1", unnamedKind: "[nameless] 1"} {
		if got := ids(h, Query{Name: name}); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestSearch(t *testing.T) {
	h := New(10)
	h.Add(slices.Concat(
		run("a1", "sms.Send", events.TaskSucceeded, 0), run("a2", "sms.Send", events.TaskFailed, 0), run("b1", "mail", events.TaskSucceeded, 0),
	), start)
	for q, want := range map[Query]string{
		{}:                              "[b1 a2 a1] 3",
		{Text: "SEND"}:                  "[a2 a1] 2",
		{Text: "b"}:                     "[b1] 1",
		{Text: "(a1)"}:                  "[a1] 1",
		{Text: "Boom"}:                  "[a2] 1",
		{Text: "sms", State: Succeeded}: "[a1] 1",
		{Name: "sms"}:                   "[] 0",
		{Worker: "other"}:               "[] 0",
		{Offset: 1, Limit: 1}:           "[a2] 3",
	} {
		if got := ids(h, q); got != want {
			t.Errorf("%+v: got %s, want %s", q, got, want)
		}
	}
}

func TestFailuresOutliveAFloodOfSuccesses(t *testing.T) {
	h := New(20)
	for i := range 3 {
		h.Add(run(fmt.Sprint("bad", i), "x", events.TaskFailed, 0), start)
	}
	for i := range 1000 {
		h.Add(run(fmt.Sprint(i), "x", events.TaskSucceeded, 0), start)
	}
	if got := ids(h, Query{State: Failed}); got != "[bad2 bad1] 2" {
		t.Errorf("failed tasks: %s", got)
	}
	if s := h.Summary(start); s.Held != 22 || s.Succeeded != 1000 || s.Failed != 3 || s.Events != 3009 {
		t.Errorf("got %+v", s)
	}
}

func TestRatesAndRunTimes(t *testing.T) {
	h := New(10)
	for i := range 100 { // ten a second
		h.Add(run(fmt.Sprint(i), "x", events.TaskSucceeded, time.Duration(i+1)*time.Millisecond), at(i/10))
	}
	k := h.Summary(at(10)).Kinds[0]
	if k.PerSecond != 10 || k.Median != 0.05 || k.P95 != 0.096 || !slices.Equal(k.Buckets[:5], []uint64{1, 5, 25, 100, 100}) {
		t.Errorf("got %+v", k)
	}
	later := h.Summary(at(3600)).Kinds[0]
	if later.PerSecond != 0 || later.Succeeded != 100 || slices.ContainsFunc(later.Slots, func(s Slot) bool { return s.Runs() > 0 }) {
		t.Errorf("an hour later: %+v", later)
	}
}

func TestWorkersComeAndGo(t *testing.T) {
	h := New(10)
	hear := func(kind events.Type, second int) {
		h.Add([]events.Event{{Type: kind, Hostname: "w", PID: 7, Worker: &events.Vitals{Interval: 2 * time.Second, Active: 3}}}, at(second))
	}
	want := func(second int, presence Presence, active, arrivals int) {
		t.Helper()
		if w, n := h.Workers(at(second))[0], len(h.Arrivals()); w.Presence != presence || w.Active != active || n != arrivals {
			t.Errorf("at %ds: %s, %d active, %d arrivals", second, w.Presence, w.Active, n)
		}
	}
	hear(events.WorkerHeartbeat, 0)
	want(1, Online, 3, 1)
	hear(events.WorkerHeartbeat, 2)
	want(3, Online, 3, 0)
	want(30, Lost, 0, 0)
	hear(events.WorkerHeartbeat, 31)
	want(31, Online, 3, 1)
	hear(events.WorkerOffline, 32)
	want(32, Stopped, 0, 0)
	if left := h.Workers(at(4000)); len(left) != 0 {
		t.Errorf("an hour later: %+v", left)
	}
}

// Every event names a new task, a new kind and a new worker, and carries long texts.
func TestMemoryStopsGrowing(t *testing.T) {
	h, next := New(1000), 0
	heapAfter := func(tasks int) uint64 {
		for ; next < tasks; next++ {
			name, long := fmt.Sprint(next), strings.Repeat("é", 5000)
			h.Add([]events.Event{
				{Type: events.TaskReceived, TaskID: name, Name: name, Hostname: name, Args: long, Time: start},
				{Type: events.TaskFailed, TaskID: name, Hostname: name, Exception: long, Traceback: long, Time: start},
				{Type: events.TaskRetried, TaskID: "again and again", Hostname: name, Exception: long, Time: start},
			}, start.Add(time.Duration(next)))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	full, later := heapAfter(2500), heapAfter(7500)
	if later > full+full/20 || full > 20<<20 {
		t.Errorf("the heap went from %d to %d bytes", full, later)
	}
	if s := h.Summary(start); s.Failed != 7500 || len(s.Kinds) > mostKinds+2 {
		t.Errorf("%d failed, in %d kinds", s.Failed, len(s.Kinds))
	}
}
