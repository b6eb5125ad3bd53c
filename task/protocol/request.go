package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/amqproute/amqproute/internal/wire"
)

// Request is one call of a task.
type Request struct {
	Task string
	ID   string
	Arguments
	Links

	// RootID is the first task of the workflow, and ParentID the one that sent this one.
	RootID   string
	ParentID string
	// GroupIndex is the position in the group GroupID, from 0.
	GroupID    string
	GroupIndex int

	// ETA and Expires are the times before and after which it does not run.
	ETA     time.Time
	Expires time.Time
	// Retries is 0 on the first run.
	Retries int
	// TimeLimit is the shorter of Celery's hard and soft limit, or 0.
	TimeLimit time.Duration
	// IgnoreResult is nil where the task's own setting applies.
	IgnoreResult *bool

	ReplyTo  string
	Priority uint8
	// Compress makes Encode compress the body with zlib.
	Compress bool
	// Headers are sent beside the protocol's. After Decode, it has those too.
	Headers map[string]any

	// A signature with a soft limit passes both on, for a Python worker tells them apart.
	hardLimit, softLimit time.Duration
}

// Links say what follows a task. Celery calls them the embed.
type Links struct {
	// Callbacks are sent with the result, and Errbacks with the id of the failed task.
	Callbacks Signatures `json:"callbacks"`
	Errbacks  Signatures `json:"errbacks"`
	// Chain holds the remaining steps, the next one last.
	Chain Signatures `json:"chain"`
	// Chord is sent once all of the group have finished.
	Chord *Signature `json:"chord"`
}

// RetriesHeader is the header that holds Request.Retries.
const RetriesHeader = "retries"

// reserved are the headers that Encode writes or that Python gives a meaning.
var reserved = [...]string{
	"task", "id", "root_id", "parent_id", "group", "group_index", "eta", "expires",
	RetriesHeader, "timelimit", "ignore_result", "compression",
}

// Encode returns the message for a request. It leaves out the headers that
// would hold their default, since the broker parses each one.
func (r *Request) Encode() (Message, error) {
	if err := errors.Join(checkName("task name", r.Task), checkName("task id", r.ID)); err != nil {
		return Message{}, err
	}
	if err := checkHeader(r.Headers); err != nil {
		return Message{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	body, err := r.body()
	if err != nil {
		return Message{}, err
	}
	h := make(map[string]any, 4+len(r.Headers))
	if len(r.Args)+len(r.Kwargs) > 0 {
		h["argsrepr"], h["kwargsrepr"] = r.Display()
	}
	if len(r.Headers) > 0 {
		maps.Copy(h, r.Headers)
		for _, name := range reserved {
			delete(h, name)
		}
	}
	h["task"], h["id"] = r.Task, r.ID
	if r.RootID != "" && r.RootID != r.ID {
		h["root_id"] = r.RootID
	}
	if r.ParentID != "" {
		h["parent_id"] = r.ParentID
	}
	if r.GroupID != "" {
		h["group"], h["group_index"] = r.GroupID, int64(r.GroupIndex)
	}
	if !r.ETA.IsZero() {
		h["eta"] = FormatTime(r.ETA)
	}
	if !r.Expires.IsZero() {
		h["expires"] = FormatTime(r.Expires)
	}
	if r.Retries > 0 {
		h[RetriesHeader] = int64(r.Retries)
	}
	if r.TimeLimit > 0 {
		h["timelimit"] = r.timeLimits()
	}
	if r.IgnoreResult != nil {
		h["ignore_result"] = *r.IgnoreResult
	}
	if r.Compress {
		h["compression"], body = zlibCompression, compress(body)
	}
	return Message{Headers: h, Body: body, ContentType: ContentType, ReplyTo: r.ReplyTo, Priority: r.Priority}, nil
}

// timeLimits returns the header [hard, soft].
func (r *Request) timeLimits() []any {
	switch {
	case r.TimeLimit != shorter(r.hardLimit, r.softLimit):
		return []any{r.TimeLimit.Seconds(), nil}
	case r.hardLimit <= 0:
		return []any{nil, r.softLimit.Seconds()}
	}
	return []any{r.hardLimit.Seconds(), r.softLimit.Seconds()}
}

func checkName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: the %s is missing", ErrMalformed, what)
	case len(name) > MaxName:
		return fmt.Errorf("%w: the %s has %d bytes, and the limit is %d", ErrTooLarge, what, len(name), MaxName)
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: the %s is not UTF-8", ErrMalformed, what)
	}
	return nil
}

// checkHeader refuses what Python's AMQP library cannot parse. A worker would
// fail on it at every delivery.
func checkHeader(value any) error {
	switch v := value.(type) {
	case time.Time:
		if v.Unix() < 0 || v.UTC().Year() > 9999 {
			return errors.New("a time must be in the years 1970 to 9999; send it as a string")
		}
	case []any:
		for _, item := range v {
			if err := checkHeader(item); err != nil {
				return err
			}
		}
	case map[string]any:
		for name, item := range v {
			if !utf8.ValidString(name) {
				return fmt.Errorf("the header name %.80q is not UTF-8", name)
			}
			if err := checkHeader(item); err != nil {
				return fmt.Errorf("header %.80q: %w", name, err)
			}
		}
	}
	return nil
}

func (r *Request) body() ([]byte, error) {
	// A time that Python cannot parse makes its worker exit.
	for _, t := range [...]time.Time{r.ETA, r.Expires} {
		if year := t.UTC().Year(); year < 1 || year > 9999 {
			return nil, fmt.Errorf("%w: the year %d is outside Python's range", ErrMalformed, year)
		}
	}
	var links any = struct{}{}
	if len(r.Callbacks)+len(r.Errbacks)+len(r.Chain) > 0 || r.Chord != nil {
		links = &r.Links
	}
	body, err := json.Marshal([...]any{r.Args, r.Kwargs, links})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return toPython(body)
}

// Decode reads a task message. After an error, the request holds what could be
// read, so that the failure can still be reported under its id.
func Decode(m Message) (*Request, error) {
	h := headerReader{headers: m.Headers}
	r := &Request{
		Task: h.name("task"), ID: h.name("id"), RootID: h.name("root_id"), ParentID: h.name("parent_id"),
		GroupID: h.name("group"), GroupIndex: h.count("group_index"), Retries: h.count(RetriesHeader),
		ETA: h.time("eta"), Expires: h.time("expires"), TimeLimit: h.timeLimit(),
		ReplyTo: m.ReplyTo, Priority: m.Priority, Headers: m.Headers,
	}
	r.RootID = cmp.Or(r.RootID, r.ID)
	if ignore, ok := m.Headers["ignore_result"].(bool); ok {
		r.IgnoreResult = &ignore
	}
	err := checkFormat(m)
	if err == nil {
		err = r.readBody(m.Body, h.name("compression"))
	}
	if err = errors.Join(h.err, err); err != nil {
		return r, err
	}
	return r, errors.Join(checkName("task name", r.Task), checkName("task id", r.ID))
}

func checkFormat(m Message) error {
	switch {
	case m.ContentType == "application/x-python-serialize":
		return fmt.Errorf("%w: it uses pickle; set task_serializer = \"json\" in Celery", ErrUnsupported)
	case m.ContentType != ContentType:
		return fmt.Errorf("%w: the content type is %q, and only %s is read", ErrUnsupported, m.ContentType, ContentType)
	case m.Headers["task"] != nil:
		return nil
	case startsWith(m.Body, '{') && bytes.Contains(m.Body, []byte(`"task"`)):
		return fmt.Errorf("%w: it uses protocol 1; set task_protocol = 2 in Celery", ErrUnsupported)
	}
	return fmt.Errorf("%w: it has no task header; send tasks with task.Client, `amqproute call` or Celery", ErrMalformed)
}

func (r *Request) readBody(body []byte, compression string) (err error) {
	if compression != "" {
		if body, err = decompress(compression, body); err != nil {
			return err
		}
	}
	if body, err = fromPython(body); err != nil {
		return err
	}
	if err := json.Unmarshal(body, &tuple{&r.Args, &r.Kwargs, &r.Links}); err != nil {
		r.Arguments, r.Links = Arguments{}, salvageLinks(body)
		return fmt.Errorf("%w: the body is not [args, kwargs, embed]: %w", ErrMalformed, err)
	}
	return nil
}

// salvageLinks reads past arguments that are not strict JSON, so that the
// steps that follow can be told of the failure.
func salvageLinks(body []byte) (links Links) {
	if json.Unmarshal(body, &tuple{new(Value), new(Value), &links}, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) != nil {
		return Links{}
	}
	return links
}

// headerReader reads optional headers, and keeps the first mistake.
type headerReader struct {
	headers map[string]any
	err     error
}

func (h *headerReader) fail(name, want string) {
	if h.err == nil {
		h.err = fmt.Errorf("%w: the %s header is not %s", ErrMalformed, name, want)
	}
}

func (h *headerReader) name(name string) (text string) {
	switch v := h.headers[name].(type) {
	case nil:
	case string:
		text = v
	case []byte:
		text = string(v)
	default:
		h.fail(name, "a string")
	}
	if len(text) > MaxName || !utf8.ValidString(text) {
		h.fail(name, "UTF-8 of at most 255 bytes")
		return ""
	}
	return text
}

func (h *headerReader) count(name string) int {
	value := h.headers[name]
	if value == nil {
		return 0
	}
	n, ok := wire.Int(value)
	if !ok || n < 0 || n >= 1<<31 {
		h.fail(name, "a count")
		return 0
	}
	return int(n)
}

func (h *headerReader) time(name string) time.Time {
	if t, ok := h.headers[name].(time.Time); ok {
		return t
	}
	text := h.name(name)
	if text == "" {
		return time.Time{}
	}
	t, err := ParseTime(text)
	if err != nil {
		h.fail(name, "a time in ISO 8601")
	}
	return t
}

func (h *headerReader) timeLimit() time.Duration {
	limits, _ := h.headers["timelimit"].([]any)
	var shortest time.Duration
	for _, limit := range limits {
		s, ok := limit.(float64)
		if !ok {
			n, _ := wire.Int(limit)
			s = float64(n)
		}
		shortest = shorter(shortest, seconds(s))
	}
	return shortest
}

// shorter returns the shorter of two time limits, of which 0 is none.
func shorter(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}

// seconds converts without overflow: anything past a century is a century.
func seconds(s float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(max(s, -century), century) * float64(time.Second))
}
