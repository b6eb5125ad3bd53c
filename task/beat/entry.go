package beat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// Source says where a schedule is kept.
type Source string

// The sources.
const (
	File  Source = "file"
	Redis Source = "redis"
)

// Entry is one schedule. Either Cron or Every is set.
type Entry struct {
	Name string
	// Cron has five fields, or is a word such as @daily.
	Cron string
	// Timezone is the zone of Cron, such as Europe/Paris. The default is UTC.
	Timezone string
	// Every fires at each whole multiple of itself since the Unix epoch.
	Every time.Duration
	Task  string
	// Args is a JSON array and Kwargs a JSON object. Either may be empty.
	Args, Kwargs json.RawMessage

	// The rest is filled in by [Catalog.List].
	Source Source
	Paused bool
	// Queues are where the file routes the task, or for an entry in Redis where
	// it was routed when the entry was added. They tell applications apart.
	Queues []string
	// Problem says why the entry cannot fire, if it cannot.
	Problem error

	since time.Time // when it was added or resumed; zero if that is not known
	times timetable
	// reaches is where a scheduler's file routes the task.
	reaches []string
	foreign bool // the file has none of Queues
}

// Next returns up to n firings after the given time, in the entry's time zone.
// A paused or broken entry has none.
func (e Entry) Next(after time.Time, n int) []time.Time {
	if e.Paused || e.Problem != nil || e.times == nil && e.compile() != nil {
		return nil
	}
	var firings []time.Time
	for at := e.times(after); len(firings) < n && !at.IsZero(); at = e.times(at) {
		firings = append(firings, at)
	}
	return firings
}

// When spells the timing, as in "every 30s" or "0 3 * * * Europe/Paris".
func (e Entry) When() string {
	if e.Every > 0 {
		return "every " + topology.FormatDuration(e.Every)
	}
	return strings.Join(append(strings.Fields(e.Cron), cmp.Or(e.Timezone, "UTC")), " ")
}

// compile checks the timing and sets e.times.
func (e *Entry) compile() (err error) {
	switch {
	case (e.Cron == "") == (e.Every == 0):
		return errors.New("give either a cron expression or an interval")
	case e.Cron != "":
		e.times, err = cronTimes(e.Cron, e.Timezone)
		return err
	case e.Every < 0 || e.Every%time.Millisecond != 0:
		return fmt.Errorf("the interval is %s, and must be a positive number of whole milliseconds", e.Every)
	case e.Timezone != "":
		return errors.New("a time zone goes with a cron expression: an interval is the same everywhere")
	}
	e.times = intervalTimes(e.Every)
	return nil
}

// check compiles an entry that did not come through the file's loader.
func (e *Entry) check() error {
	switch {
	case e.Name == "" || len(e.Name) > wire.MaxName || !utf8.ValidString(e.Name) || strings.ContainsFunc(e.Name, unicode.IsControl):
		return fmt.Errorf("a name has 1 to %d bytes of UTF-8, and no control characters", wire.MaxName)
	case e.Task == "" || len(e.Task) > wire.MaxName:
		return fmt.Errorf("a task name has 1 to %d bytes", wire.MaxName)
	case len(e.Args)+len(e.Kwargs) > maxArguments:
		return fmt.Errorf("the arguments are larger than %d KiB", maxArguments>>10)
	case !holds(e.Args, "["):
		return errors.New(`args must be a JSON array, such as [16, "eu"]`)
	case !holds(e.Kwargs, "{"):
		return errors.New(`kwargs must be a JSON object, such as {"region": "eu"}`)
	}
	return e.compile()
}

func holds(document json.RawMessage, opening string) bool {
	return len(document) == 0 ||
		utf8.Valid(document) && json.Valid(document) && strings.HasPrefix(strings.TrimSpace(string(document)), opening)
}

func fileEntries(topo *topology.Topology) []Entry {
	if topo == nil {
		return nil
	}
	entries := make([]Entry, len(topo.Schedules))
	for i, s := range topo.Schedules {
		e := Entry{Name: s.Name, Cron: s.Cron, Every: s.Every, Task: s.Task, Source: File, Queues: reached(topo, s.Task)}
		if s.Cron != "" {
			e.Timezone = s.Location.String()
		}
		var argsErr, kwargsErr error
		if len(s.Args) > 0 {
			e.Args, argsErr = json.Marshal(keepFloats(s.Args))
		}
		if len(s.Kwargs) > 0 {
			e.Kwargs, kwargsErr = json.Marshal(keepFloats(s.Kwargs))
		}
		e.Problem = cmp.Or(e.compile(), argsErr, kwargsErr)
		entries[i] = e
	}
	return entries
}

// keepFloats returns a copy in which 2.0 is encoded as 2.0, so that Python reads a float.
func keepFloats(value any) any {
	switch v := value.(type) {
	case float64:
		if v == math.Trunc(v) {
			return json.Number(strconv.FormatFloat(v, 'f', 1, 64))
		}
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = keepFloats(item)
		}
		return list
	case map[string]any:
		table := make(map[string]any, len(v))
		for name, item := range v {
			table[name] = keepFloats(item)
		}
		return table
	}
	return value
}
