package events

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/amqproute/amqproute/task/protocol"
)

// record is an event as it stands on the wire. utcoffset is not read: the
// timestamp is Unix time wherever it was taken.
type record struct {
	Type      Type    `json:"type"`
	Hostname  string  `json:"hostname"`
	PID       int     `json:"pid"`
	Timestamp float64 `json:"timestamp"`

	UUID       string  `json:"uuid"`
	Name       string  `json:"name"`
	Args       string  `json:"args"`
	Kwargs     string  `json:"kwargs"`
	RootID     string  `json:"root_id"`
	ParentID   string  `json:"parent_id"`
	Retries    int     `json:"retries"`
	ETA        string  `json:"eta"`
	Expires    string  `json:"expires"`
	Queue      string  `json:"queue"`
	Exchange   string  `json:"exchange"`
	RoutingKey string  `json:"routing_key"`
	Result     string  `json:"result"`
	Runtime    float64 `json:"runtime"`
	Exception  string  `json:"exception"`
	Traceback  string  `json:"traceback"`
	Terminated bool    `json:"terminated"`
	Expired    bool    `json:"expired"`
	Requeue    bool    `json:"requeue"`

	Frequency   float64    `json:"freq"`
	Active      int        `json:"active"`
	Processed   int64      `json:"processed"`
	LoadAverage [3]float64 `json:"loadavg"`
	Software    string     `json:"sw_ident"`
	Version     string     `json:"sw_ver"`
	System      string     `json:"sw_sys"`
}

// defaultFrequency is what Celery assumes of a worker that names none, in seconds.
const defaultFrequency = 60

var (
	strict  = jsontext.AllowDuplicateNames(true)
	lenient = jsonv1.DefaultOptionsV1()
)

// decoder reads messages, and reuses its memory from one to the next.
type decoder struct {
	records []record
	events  []Event
}

// decode reads one event or a list of them. A field of the wrong type is left
// empty, and an event that does not say what it is about is left out. The
// result is valid until the next call.
func (d *decoder) decode(body []byte) ([]Event, error) {
	// The strict reading is faster, since the lenient one checks the syntax first.
	if d.read(body, strict) != nil {
		err := d.read(body, lenient)
		if _, partial := errors.AsType[*jsonv1.UnmarshalTypeError](err); err != nil && !partial {
			return nil, err
		}
	}
	d.events = d.events[:0]
	for i := range d.records {
		r := &d.records[i]
		if r.Type == "" || r.Type.isTask() && r.UUID == "" || r.Type.isWorker() && r.Hostname == "" {
			continue
		}
		d.events = append(d.events, r.event())
	}
	return d.events, nil
}

func (d *decoder) read(body []byte, options json.Options) error {
	clear(d.records[:cap(d.records)]) // Unmarshal would keep the fields that an event lacks
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return json.Unmarshal(body, &d.records, options)
	}
	d.records = append(d.records[:0], record{})
	return json.Unmarshal(body, &d.records[0], options)
}

func (r *record) event() Event {
	e := Event{
		Type: r.Type, Hostname: r.Hostname, PID: r.PID, Time: time.Unix(0, 0).Add(seconds(r.Timestamp)),
		TaskID: r.UUID, Name: r.Name, Args: r.Args, Kwargs: r.Kwargs, RootID: r.RootID, ParentID: r.ParentID,
		Retries: r.Retries, ETA: parseTime(r.ETA), Expires: parseTime(r.Expires),
		Queue: r.Queue, Exchange: r.Exchange, RoutingKey: r.RoutingKey,
		Result: r.Result, Runtime: seconds(r.Runtime), Exception: r.Exception, Traceback: r.Traceback,
		Terminated: r.Terminated, Expired: r.Expired, Requeue: r.Requeue,
	}
	if r.Timestamp <= 0 {
		e.Time = time.Now()
	}
	if r.Type.isWorker() {
		e.Worker = &Vitals{
			Interval: seconds(cmp.Or(r.Frequency, defaultFrequency)), Active: r.Active, Processed: r.Processed,
			LoadAverage: r.LoadAverage, Software: r.Software, Version: r.Version, System: r.System,
		}
	}
	return e
}

// seconds rounds to the microsecond, which is all that a float of Unix time holds.
func seconds(s float64) time.Duration {
	const most = math.MaxInt64 / 1e9 // what a Duration holds
	return time.Duration(math.Round(min(max(s, 0), math.Floor(most))*1e6)) * time.Microsecond
}

// parseTime returns the zero time for text that is absent or not a time.
func parseTime(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	t, _ := protocol.ParseTime(text)
	return t
}
