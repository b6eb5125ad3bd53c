package protocol

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// State is how far a task has come. Python tasks can add states of their own.
type State string

// Celery's states. A task of which nothing is known is Pending.
const (
	Pending State = "PENDING"
	Started State = "STARTED"
	Retry   State = "RETRY"
	Success State = "SUCCESS"
	Failure State = "FAILURE"
	Revoked State = "REVOKED"
	// Ignored tells a Go client that the task has ended and its worker gives no result.
	Ignored State = "IGNORED"
)

// Done reports whether the state is final.
func (s State) Done() bool { return s == Success || s == Failure || s == Revoked }

// Status is what a result backend knows of a task.
type Status struct {
	// State stays first: the Redis store recognises a success by the start of the text.
	State State `json:"status"`
	// Result is the return value, or the exception of a Retry, Failure or Revoked task.
	Result    Value  `json:"result"`
	Traceback string `json:"traceback,omitzero"`
	ID        string `json:"task_id"`
	ParentID  string `json:"parent_id,omitzero"`
	GroupID   string `json:"group_id,omitzero"`
	// Finished is zero unless the state is final, and in a reply from Python.
	Finished time.Time `json:"-"`
	// Alerted has the digests of the error links that were sent for a failure. Only a chord's entry keeps it.
	Alerted []string `json:"-"`
}

type storedStatus struct {
	Status
	DateDone *string    `json:"date_done"`
	Children []struct{} `json:"children,omitzero"`
}

// Encode returns the status as Celery stores and sends it.
func (s *Status) Encode() ([]byte, error) {
	stored := storedStatus{Status: *s, Children: []struct{}{}}
	if !s.Finished.IsZero() {
		stored.DateDone = new(FormatTime(s.Finished))
	}
	data, err := json.Marshal(&stored, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	return toPython(data)
}

// DecodeStatus is the reverse of Encode.
func DecodeStatus(data []byte) (Status, error) {
	var stored struct {
		Status
		DateDone string `json:"date_done"`
	}
	data, err := fromPython(data)
	if err == nil {
		err = json.Unmarshal(data, &stored, jsontext.AllowInvalidUTF8(true))
	}
	if err != nil {
		return Status{}, fmt.Errorf("cannot read the result, which must be JSON: %w", err)
	}
	stored.Finished, _ = ParseTime(stored.DateDone)
	if stored.Result == nil {
		stored.Result = Value("null")
	}
	return stored.Status, nil
}

// Err returns the *Exception of a Retry, Failure or Revoked task, and nil otherwise.
func (s *Status) Err() error {
	if s.State != Retry && s.State != Failure && s.State != Revoked {
		return nil
	}
	var raw exceptionFields[Value]
	if json.Unmarshal(s.Result, &raw, jsontext.AllowInvalidUTF8(true)) != nil || raw.Type == "" {
		return &Exception{Type: "Exception", Message: text(s.Result), Traceback: s.Traceback}
	}
	var args []Value
	if json.Unmarshal(raw.Message, &args, jsontext.AllowInvalidUTF8(true)) != nil {
		args = []Value{raw.Message}
	}
	parts := make([]string, len(args))
	for i, arg := range args {
		parts[i] = text(arg)
	}
	return &Exception{Type: raw.Type, Module: raw.Module, Message: strings.Join(parts, ", "), Traceback: s.Traceback}
}

// text returns a string without its quotes, and any other value as it is.
func text(v Value) string {
	var s string
	if !startsWith(v, '"') || json.Unmarshal(v, &s, jsontext.AllowInvalidUTF8(true)) != nil {
		return string(v)
	}
	return s
}

// Exception is a task's failure as Celery records it. A Go handler can return
// one to raise a particular class in a Python caller.
type Exception struct { //nolint:errname // Celery's word
	// Type and Module name the class, such as ValueError in builtins.
	Type      string
	Module    string
	Message   string
	Traceback string
}

func (e *Exception) Error() string {
	if e.Message == "" {
		return e.Type
	}
	return e.Type + ": " + e.Message
}

// Is reports whether target is an *Exception of the same Type.
func (e *Exception) Is(target error) bool {
	other, ok := target.(*Exception)
	return ok && other.Type == e.Type
}

type exceptionFields[M any] struct {
	Type    string `json:"exc_type"`
	Message M      `json:"exc_message"`
	Module  string `json:"exc_module"`
}

// Value returns the exception as the result of a task. The message is cut to 64 KiB.
func (e *Exception) Value() Value {
	const most = 64 << 10
	data, _ := json.Marshal(exceptionFields[[]string]{
		Type: cmp.Or(e.Type, "Exception"), Module: cmp.Or(e.Module, "builtins"), Message: []string{e.Message[:min(len(e.Message), most)]},
	}, jsontext.AllowInvalidUTF8(true))
	return data
}

// alertedException is an exception with one more key, which Celery ignores.
type alertedException struct {
	Alerted   []string       `json:"alerted"`
	Exception jsontext.Value `json:",embed"` //nolint:staticcheck // a tag of encoding/json/v2
}

// ChordEntry returns the status as a chord records a finished member, and the
// start that it shares with any other entry for that task, from Go or Python.
func (s *Status) ChordEntry() (entry, prefix []byte, err error) {
	id, err := json.Marshal(s.ID)
	if err != nil {
		return nil, nil, err
	}
	result := s.Result
	if len(s.Alerted) > 0 {
		if result, err = json.Marshal(alertedException{s.Alerted, jsontext.Value(s.Result)}); err != nil {
			return nil, nil, err
		}
	}
	prefix = fmt.Appendf(nil, "[1, %s, ", id)
	entry, err = toPython(fmt.Appendf(bytes.Clone(prefix), "%q, %s]", s.State, result))
	return entry, prefix, err
}

// DecodeChordEntry is the reverse of ChordEntry.
func DecodeChordEntry(data []byte) (s Status, err error) {
	if data, err = fromPython(data); err == nil {
		err = json.Unmarshal(data, &tuple{new(int), &s.ID, &s.State, &s.Result})
	}
	if err != nil {
		return s, fmt.Errorf("cannot read the result of a chord's member: %w", err)
	}
	if s.Result == nil {
		s.Result = Value("null")
	}
	if e := (alertedException{}); s.State != Success && json.Unmarshal(s.Result, &e) == nil {
		s.Alerted = e.Alerted
	}
	return s, nil
}
