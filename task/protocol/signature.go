package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Kind tells a workflow from a single task.
type Kind string

// The kinds of signature. That of a single task is empty.
const (
	Chain Kind = "chain"
	Group Kind = "group"
	Chord Kind = "chord"
)

// MarshalJSONTo writes the kind of a single task as null.
func (k Kind) MarshalJSONTo(enc *jsontext.Encoder) error {
	if k == "" {
		return enc.WriteToken(jsontext.Null)
	}
	return enc.WriteToken(jsontext.String(string(k)))
}

// LangGo is the Options.Lang of a workflow that was built in Go.
const LangGo = "go"

// Signature is a call that is yet to be sent: of one task, or of a workflow.
type Signature struct {
	Task    string           `json:"task"`
	Args    []Value          `json:"args"`
	Kwargs  map[string]Value `json:"kwargs"`
	Options Options          `json:"options"`
	Kind    Kind             `json:"subtask_type"`
	// Immutable keeps the previous step's result out of the arguments.
	Immutable bool `json:"immutable"`

	// Steps are the tasks of a chain, in order, or the members of a group or chord.
	Steps []Signature `json:"-"`
	// Body is what follows the members of a chord.
	Body *Signature `json:"-"`
	// Other holds the keys that mean nothing here, to be passed on.
	Other jsontext.Value `json:",embed"` //nolint:staticcheck // a tag of encoding/json/v2
}

// Options are the options of Celery's apply_async. Times are in seconds.
type Options struct {
	// TaskID is the group id in the signature of a group or chord.
	TaskID  string `json:"task_id,omitzero"`
	ReplyTo string `json:"reply_to,omitzero"`

	Queue      string `json:"queue,omitzero"`
	Exchange   string `json:"exchange,omitzero"`
	RoutingKey string `json:"routing_key,omitzero"`
	Priority   uint8  `json:"priority,omitzero"`

	Countdown     float64 `json:"countdown,omitzero"`
	ETA           Moment  `json:"eta,omitzero"`
	Expires       Moment  `json:"expires,omitzero"`
	TimeLimit     float64 `json:"time_limit,omitzero"`
	SoftTimeLimit float64 `json:"soft_time_limit,omitzero"`

	IgnoreResult *bool            `json:"ignore_result,omitzero"`
	Compression  string           `json:"compression,omitzero"`
	Headers      map[string]Value `json:"headers,omitzero"`

	GroupID    string     `json:"group_id,omitzero"`
	GroupIndex *int       `json:"group_index,omitzero"`
	Chord      *Signature `json:"chord,omitzero"`
	Chain      Signatures `json:"chain,omitempty"`
	Link       Signatures `json:"link,omitempty"`
	LinkError  Signatures `json:"link_error,omitempty"`

	// Lang is LangGo in a workflow that was built in Go. It is no option of Celery's, which passes it on.
	Lang string `json:"lang,omitzero"`

	// Other holds the options that mean nothing here, to be passed on.
	Other jsontext.Value `json:",embed"` //nolint:staticcheck // a tag of encoding/json/v2
}

// Request returns the call that the signature of a single task stands for, if it is sent at now.
func (s *Signature) Request(now time.Time) (*Request, error) {
	o := &s.Options
	r := &Request{
		Task: s.Task, ID: o.TaskID, Arguments: Arguments{s.Args, s.Kwargs},
		Links:   Links{Callbacks: o.Link, Errbacks: o.LinkError, Chain: o.Chain, Chord: o.Chord},
		GroupID: o.GroupID, ETA: o.ETA.from(now), Expires: o.Expires.from(now),
		TimeLimit:    shorter(seconds(o.TimeLimit), seconds(o.SoftTimeLimit)),
		IgnoreResult: o.IgnoreResult, ReplyTo: o.ReplyTo, Priority: o.Priority, Compress: o.Compression != "",
	}
	if o.SoftTimeLimit > 0 {
		r.hardLimit, r.softLimit = seconds(o.TimeLimit), seconds(o.SoftTimeLimit)
	}
	if o.Countdown > 0 {
		r.ETA = now.Add(seconds(o.Countdown))
	}
	if o.GroupIndex != nil {
		r.GroupIndex = *o.GroupIndex
	}
	if len(o.Headers) > 0 {
		r.Headers = make(map[string]any, len(o.Headers))
	}
	for name, data := range o.Headers {
		var value any
		if err := Unmarshal(data, &value); err != nil {
			return r, fmt.Errorf("%w: the header %q: %w", ErrMalformed, name, err)
		}
		r.Headers[name] = value
	}
	return r, nil
}

// fields is a Signature without its methods.
type fields Signature

// MarshalJSONTo writes Steps and Body where Celery keeps them, in the keyword arguments.
func (s *Signature) MarshalJSONTo(enc *jsontext.Encoder) error {
	if s.Kind != Chain && s.Kind != Group && s.Kind != Chord {
		return json.MarshalEncode(enc, (*fields)(s))
	}
	parts := map[string]any{"tasks": s.Steps}
	if s.Kind == Chord {
		parts = map[string]any{"header": s.Steps, "body": s.Body, "kwargs": struct{}{}}
	}
	flat := fields(*s)
	flat.Task, flat.Kwargs = "celery."+string(s.Kind), map[string]Value{}
	for name, part := range parts {
		var err error
		if flat.Kwargs[name], err = json.Marshal(part); err != nil {
			return err
		}
	}
	maps.Copy(flat.Kwargs, s.Kwargs)
	return json.MarshalEncode(enc, &flat)
}

// UnmarshalJSONFrom is the reverse of MarshalJSONTo.
func (s *Signature) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	const absent Kind = "absent"
	s.Kind = absent
	if err := json.UnmarshalDecode(dec, (*fields)(s)); err != nil {
		return err
	}
	if s.Kind == absent {
		// Celery always writes the kind. The first release wrote its links with no kind, no Lang and no ReplyTo.
		if s.Kind = ""; s.Options.ReplyTo == "" {
			s.Options.Lang = LangGo
		}
	}
	take := func(name string, into any) error {
		data := s.Kwargs[name]
		delete(s.Kwargs, name)
		if err := json.Unmarshal(data, into); err != nil {
			return fmt.Errorf("the %s of a %s: %w", name, s.Kind, err)
		}
		return nil
	}
	switch s.Kind {
	case Chain, Group:
		s.Args, s.Immutable = nil, false // Celery reads neither from a message
		return take("tasks", &s.Steps)
	case Chord:
		whole := startsWith(s.Kwargs["header"], '{') // a group, and not a list of members
		if err := take("header", (*Signatures)(&s.Steps)); err != nil {
			return err
		}
		if whole && s.Steps[0].Kind == Group {
			header := s.Steps[0]
			if s.Steps = header.Steps; s.Options.TaskID == "" {
				s.Options.TaskID = header.Options.TaskID
			}
		}
		if err := take("body", &s.Body); err != nil || s.Body != nil {
			return err
		}
		return fmt.Errorf("a %s has no body", s.Kind)
	}
	return checkName("name of a linked task", s.Task)
}

// Signatures is a list that also decodes from one signature alone.
type Signatures []Signature

// UnmarshalJSONFrom reads a list, a signature or null.
func (list *Signatures) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '{' {
		return json.UnmarshalDecode(dec, (*[]Signature)(list))
	}
	*list = make(Signatures, 1)
	return json.UnmarshalDecode(dec, &(*list)[0])
}

// Prepend returns the signature with values in front of its arguments, unless it is immutable.
func (s *Signature) Prepend(values []Value) Signature {
	out := *s
	if !s.Immutable && len(values) > 0 {
		out.Args = slices.Concat(values, s.Args)
	}
	return out
}

// Digest is equal for two copies of a signature, whether Go or Python has passed them on.
// It leaves out the options that mean nothing here.
func (s *Signature) Digest() string {
	known := *s
	known.Other, known.Options.Other, known.Steps, known.Body = nil, nil, nil, nil
	data, _ := json.Marshal((*fields)(&known), json.Deterministic(true), jsontext.ReorderRawObjects(true))
	for i := range s.Steps {
		data = append(data, s.Steps[i].Digest()...)
	}
	if s.Body != nil {
		data = append(data, s.Body.Digest()...)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}

// Moment is a fixed time, or else a while after the task is sent.
type Moment struct {
	At    time.Time
	After time.Duration
}

func (m Moment) from(now time.Time) time.Time {
	if m.After != 0 {
		return now.Add(m.After)
	}
	return m.At
}

// MarshalJSON writes a datetime or a number of seconds.
func (m Moment) MarshalJSON() ([]byte, error) {
	if m.After != 0 {
		return Marshal(m.After.Seconds())
	}
	return Marshal(m.At)
}

// UnmarshalJSON also reads a time as text.
func (m *Moment) UnmarshalJSON(data []byte) (err error) {
	var value any
	if err := Unmarshal(data, &value); err != nil {
		return err
	}
	switch v := value.(type) {
	case nil:
	case time.Time:
		m.At = v
	case string:
		m.At, err = ParseTime(v)
	case int64:
		m.After = seconds(float64(v))
	case float64:
		m.After = seconds(v)
	default:
		err = fmt.Errorf("%s is neither a time nor a number of seconds", Display(data))
	}
	return err
}
