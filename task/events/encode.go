package events

import (
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/amqproute/amqproute/internal/printable"
)

// How many characters of a text an event carries.
const (
	maxText      = 1024 // as Celery cuts arguments and results
	maxTraceback = 8192
)

// object is a JSON object in the making. A worker writes three for each task,
// for which encoding/json would cost as much as an empty task does.
type object []byte

// appendEvent writes e with every field that Celery gives its type. sender is
// the hostname and pid, already encoded. The clock and utcoffset are left out,
// so that Celery's receiver uses its own clock and does not shift the time.
func appendEvent(dst []byte, e *Event, sender object) []byte {
	o := object(append(dst, `{"type":`...)).quote(string(e.Type))
	o = append(o, sender...).seconds("timestamp", time.Duration(e.Time.UnixNano()))
	if e.TaskID != "" {
		o = o.text("uuid", e.TaskID)
	}
	switch e.Type {
	case TaskSent, TaskReceived:
		o = o.text("name", e.Name).text("args", e.Args).text("kwargs", e.Kwargs).
			optional("root_id", e.RootID).optional("parent_id", e.ParentID).whole("retries", int64(e.Retries)).
			moment("eta", e.ETA).moment("expires", e.Expires).text("queue", e.Queue)
		if e.Type == TaskSent || e.RoutingKey != "" {
			o = o.text("exchange", e.Exchange).text("routing_key", e.RoutingKey)
		}
	case TaskSucceeded:
		o = o.text("result", e.Result).seconds("runtime", e.Runtime)
	case TaskFailed, TaskRetried:
		o = o.text("exception", e.Exception).key("traceback").quote(cut(e.Traceback, maxTraceback))
	case TaskRevoked:
		o = o.flag("terminated", e.Terminated).flag("expired", e.Expired).optional("signum", "")
	case TaskRejected:
		o = o.flag("requeue", e.Requeue)
	}
	if v := e.Worker; v != nil {
		o = o.seconds("freq", v.Interval).whole("active", int64(v.Active)).whole("processed", v.Processed).
			text("sw_ident", v.Software).text("sw_ver", v.Version).text("sw_sys", v.System).key("loadavg")
		for i, load := range v.LoadAverage {
			o = strconv.AppendFloat(append(o, "[,,"[i]), load, 'f', 2, 64)
		}
		o = append(o, ']')
	}
	return append(o, '}')
}

func (o object) key(name string) object {
	return append(append(append(o, ',', '"'), name...), '"', ':')
}

func (o object) text(name, value string) object { return o.key(name).quote(cut(value, maxText)) }

// optional writes null for an empty value.
func (o object) optional(name, value string) object {
	if value == "" {
		return append(o.key(name), "null"...)
	}
	return o.text(name, value)
}

func (o object) whole(name string, n int64) object { return strconv.AppendInt(o.key(name), n, 10) }

func (o object) flag(name string, on bool) object { return strconv.AppendBool(o.key(name), on) }

func (o object) moment(name string, t time.Time) object {
	if t.IsZero() {
		return o.optional(name, "")
	}
	return o.text(name, t.UTC().Format("2006-01-02T15:04:05.000000-07:00"))
}

// seconds writes six decimals by way of integers, which format far faster than floats.
func (o object) seconds(name string, d time.Duration) object {
	micros := max(d, 0).Microseconds()
	o = o.whole(name, micros/1e6)
	point := len(o)
	o = strconv.AppendInt(o, 1e6+micros%1e6, 10) // the leading 1 keeps the zeros, and makes way for the point
	o[point] = '.'
	return o
}

func (o object) quote(s string) object {
	o, _ = jsontext.AppendQuote(o, s) // after an error, U+FFFD stands for the bytes that are not UTF-8
	return o
}

func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return printable.Cut(s, limit)
}
