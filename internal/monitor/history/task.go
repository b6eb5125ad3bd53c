package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/task/events"
)

// What is kept of one task: bytes of each text, and steps.
const (
	longestName      = 255
	longestValue     = 1 << 10
	longestNote      = 120
	longestTraceback = 4 << 10
	mostSteps        = 32
)

// State is how far a task has come.
type State string

// The states, named after the events that lead to them.
const (
	Sent      State = "sent"
	Received  State = "received"
	Started   State = "started"
	Retrying  State = "retrying"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Revoked   State = "revoked"
	Rejected  State = "rejected"
)

// States lists them all.
var States = []State{Sent, Received, Started, Retrying, Succeeded, Failed, Revoked, Rejected}

var states = map[events.Type]State{
	events.TaskSent: Sent, events.TaskReceived: Received, events.TaskStarted: Started, events.TaskRetried: Retrying,
	events.TaskSucceeded: Succeeded, events.TaskFailed: Failed, events.TaskRevoked: Revoked, events.TaskRejected: Rejected,
}

// Open reports whether the task may still run.
func (s State) Open() bool { return s == Sent || s == Received || s == Started || s == Retrying }

// Task is what the events have told of one task. Its texts are for display, and may be cut.
type Task struct {
	ID string `json:"id"`
	// Name is empty if the task was received before the history began.
	Name      string    `json:"name"`
	State     State     `json:"state"`
	Updated   time.Time `json:"updated"`
	Worker    string    `json:"worker,omitempty"`
	Queue     string    `json:"queue,omitempty"`
	Args      string    `json:"args,omitempty"`
	Kwargs    string    `json:"kwargs,omitempty"`
	ParentID  string    `json:"parent_id,omitempty"`
	ETA       time.Time `json:"eta,omitzero"`
	Retries   int       `json:"retries"`
	Result    string    `json:"result,omitempty"`
	Error     string    `json:"error,omitempty"`
	Traceback string    `json:"traceback,omitempty"`
	// Runtime is that of the run that succeeded.
	Runtime Seconds `json:"runtime_seconds,omitempty"`
	// Steps is in the order of time. A long one keeps its first and its latest steps.
	Steps []Step `json:"timeline"`
}

// Seconds is a duration as JSON and Prometheus take it.
type Seconds float64

// Duration converts s.
func (s Seconds) Duration() time.Duration { return time.Duration(s * Seconds(time.Second)) }

// Step is one event of a task.
type Step struct {
	State State     `json:"state"`
	At    time.Time `json:"at"`
	Host  string    `json:"host"`
	Note  string    `json:"note,omitempty"`
}

// advance applies an event. One host's events arrive in order, but another's
// can overtake them, and the sender's can come last of all. An outcome ends an
// open task whatever its time, since the hosts' clocks may differ.
func (t *Task) advance(e *events.Event, state State, host string) {
	step := Step{State: state, At: e.Time, Host: host}
	ends := t.State.Open() && (state == Succeeded || state == Failed)
	late := !ends && t.State != "" && t.State != Sent && (state == Sent || host != t.Worker && e.Time.Before(t.Updated))
	switch state {
	case Sent, Received:
		t.Args, t.Kwargs = head(e.Args, longestValue), head(e.Kwargs, longestValue)
		t.Queue, t.ParentID = cmp.Or(head(e.Queue, longestName), t.Queue), head(e.ParentID, longestName)
		t.Retries = max(t.Retries, e.Retries)
		if year := e.ETA.Year(); !late && year >= 0 && year <= 9999 { // JSON has no other years
			t.ETA = e.ETA
		}
	case Succeeded:
		t.Result, t.Runtime = head(e.Result, longestValue), Seconds(e.Runtime.Seconds())
		if !late {
			t.Error, t.Traceback = "", ""
		}
	case Failed, Retrying:
		step.Note = head(e.Exception, longestNote)
		if !late {
			t.Error, t.Traceback = head(e.Exception, longestValue), tail(e.Traceback, longestTraceback)
		}
	case Revoked:
		if e.Expired {
			step.Note = "it had expired"
		} else if e.Terminated {
			step.Note = "stopped while it ran"
		}
	case Rejected:
		if e.Requeue {
			step.Note = "put back in its queue"
		}
	}
	if !late {
		t.State, t.Updated = state, e.Time
		if state != Sent {
			t.Worker = host
		}
	}
	t.record(step)
}

func (t *Task) record(step Step) {
	if len(t.Steps) == mostSteps {
		t.Steps = slices.Delete(t.Steps, 1, 2)
	}
	at := len(t.Steps)
	for at > 0 && step.At.Before(t.Steps[at-1].At) {
		at--
	}
	t.Steps = slices.Insert(t.Steps, at, step)
}

func (t *Task) mentions(text, lower string) bool {
	return strings.HasPrefix(t.ID, text) || strings.Contains(strings.ToLower(t.Name), lower) ||
		strings.Contains(t.Args, text) || strings.Contains(t.Kwargs, text) || strings.Contains(t.Error, text)
}

func (t *Task) clone() Task {
	c := *t
	c.Steps = slices.Clone(t.Steps)
	return c
}

// head and tail copy what they keep of a long text, so that the rest can be freed.
func head(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func tail(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return "…" + strings.ToValidUTF8(text[len(text)-limit:], "")
}
