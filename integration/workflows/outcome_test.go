package workflows_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// record is one run of a task, or else an error in Celery's own code.
type record struct {
	ID      string           `json:"id"`
	Name    string           `json:"name"`
	Args    []protocol.Value `json:"args"`
	Options options          `json:"options"`
	// Chord is the id of the chord that a Python task reports to.
	Chord     string `json:"chord"`
	Complaint string `json:"complaint"`
}

// run and state have each task id in their text replaced by <name>, or by <?> if it is no known task's.
type run struct {
	name, args string
	options    options
}

type state struct {
	name  string
	state protocol.State
	value string // the result, or the exception
}

// outcome is all that a workflow has led to.
type outcome struct {
	runs   []run
	states []state // but for PENDING
	// result is what the caller gets: a value, with the state of each task that has none.
	result string

	refused    string   // why the client did not send it
	complaints []string // errors in the workers' own code
	repeated   bool     // a task ran twice under one id
	stuck      bool     // the caller or a chord still waits, and nothing is left to run
}

var anID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// observe waits until a trial is at rest.
func (f *fleet) observe(trial string, r receipt) (*outcome, error) {
	ctx := f.t.Context()
	if err := f.db.BLPop(ctx, 2*time.Minute, "rest:"+trial).Err(); err != nil {
		return nil, fmt.Errorf("tasks were sent and never finished: %w", err)
	}
	lines, err := f.db.LRange(ctx, "records:"+trial, 0, -1).Result()
	if err != nil {
		return nil, err
	}
	o := &outcome{refused: r.Refused}
	ran, names, chords := map[string]bool{}, map[string]string{}, map[string]bool{}
	maps.Copy(names, r.Names)
	var records []record
	for _, line := range lines {
		var rec record
		if err := json.Unmarshal([]byte(line), &rec); err != nil {
			return nil, err
		}
		if rec.Complaint != "" {
			o.complaints = append(o.complaints, anID.ReplaceAllString(rec.Complaint, "ID"))
			continue
		}
		o.repeated = o.repeated || ran[rec.ID]
		records, ran[rec.ID], names[rec.ID], chords[rec.Chord] = append(records, rec), true, rec.Name, true
	}
	named := func(value any) string {
		data, _ := json.Marshal(value)
		return anID.ReplaceAllStringFunc(string(data), func(id string) string { return "<" + cmp.Or(names[id], "?") + ">" })
	}
	for _, rec := range records {
		o.runs = append(o.runs, run{rec.Name, named(append([]protocol.Value{}, rec.Args...)), rec.Options})
	}
	stored, err := f.store.GetAll(ctx, slices.Collect(maps.Keys(names)))
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, s := range stored {
		value := named(s.Result)
		if e, failed := errors.AsType[*task.Exception](s.Err()); failed {
			value = e.Type
		}
		if s.State != protocol.Pending {
			o.states, values[s.ID] = append(o.states, state{names[s.ID], s.State, value}), value
		}
	}
	if r.Result != nil {
		o.result = render(r.Result, values)
	}
	o.stuck = strings.Contains(o.result, string(protocol.Pending))
	for chord := range chords {
		key := "celery-taskset-meta-" + chord
		if size, err := f.db.Get(ctx, key+".s").Int64(); err == nil && f.db.ZCard(ctx, key+".j").Val() != size {
			o.stuck = true
		}
	}
	return o, nil
}

func render(l *result.Layout, values map[string]string) string {
	if l.Members == nil {
		return cmp.Or(values[l.ID], string(protocol.Pending))
	}
	parts := make([]string, len(l.Members))
	for i := range l.Members {
		parts[i] = render(&l.Members[i], values)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func (r run) String() string { return fmt.Sprintf("ran %s with %s and %v", r.name, r.args, r.options) }

func (s state) String() string { return fmt.Sprintf("%s is %s %s", s.name, s.state, s.value) }

func (o *outcome) clone() *outcome {
	c := *o
	c.runs, c.states = slices.Clone(o.runs), slices.Clone(o.states)
	return &c
}

// lines are what is compared. The result follows from the states.
func (o *outcome) lines() []string {
	var lines []string
	for _, r := range o.runs {
		lines = append(lines, r.String())
	}
	for _, s := range o.states {
		lines = append(lines, s.String())
	}
	slices.Sort(lines)
	return lines
}

func (o *outcome) equal(other *outcome) bool { return slices.Equal(o.lines(), other.lines()) }

// without returns all less one item for each in some.
func without[T any](all, some []T) []T {
	left := slices.Clone(all)
	for _, item := range some {
		text := fmt.Sprint(item)
		if i := slices.IndexFunc(left, func(other T) bool { return fmt.Sprint(other) == text }); i >= 0 {
			left = slices.Delete(left, i, i+1)
		}
	}
	return left
}

func difference(celery, ours *outcome) string {
	return fmt.Sprintf("only on Celery (stuck: %t, complaints: %q):\n\t%s\nonly on Go:\n\t%s", celery.stuck, celery.complaints,
		strings.Join(without(celery.lines(), ours.lines()), "\n\t"), strings.Join(without(ours.lines(), celery.lines()), "\n\t"))
}
