package monitor

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/internal/monitor/history"
)

const (
	tasksPerPage = 25
	// busiestKinds is how many task names the page sums up until all are asked for.
	busiestKinds = 6
)

type tasksView struct {
	Tasks []history.Task `json:"tasks"`
	pager
	Summary history.Summary `json:"summary"`

	Query history.Query `json:"-"`
	// Kinds are those of the summary that the page shows.
	Kinds []history.Kind `json:"-"`
}

func (m *Monitor) tasksView(r *request) (*tasksView, error) {
	page, err := r.pager(tasksPerPage)
	if err != nil {
		return nil, err
	}
	v := &tasksView{pager: page, Summary: m.history.Summary(time.Now()), Query: history.Query{
		Text: r.text("q"), State: history.State(r.text("state")), Name: r.query.Get("name"), Worker: r.query.Get("worker"),
		Offset: page.Offset, Limit: page.Limit,
	}}
	if v.Query.State != "" && !slices.Contains(history.States, v.Query.State) {
		return nil, mistake("state takes one of %v", history.States)
	}
	v.Tasks, v.Total = m.history.Search(v.Query)

	v.Kinds = slices.DeleteFunc(slices.Clone(v.Summary.Kinds), func(k history.Kind) bool {
		return v.Query.Name != "" && k.Name != v.Query.Name
	})
	if r.text("names") != "all" && len(v.Kinds) > busiestKinds {
		runs := func(k history.Kind) int { return k.Succeeded + k.Failed + k.Retried }
		slices.SortStableFunc(v.Kinds, func(a, b history.Kind) int { return cmp.Compare(runs(b), runs(a)) })
		v.Kinds = v.Kinds[:busiestKinds]
		slices.SortFunc(v.Kinds, func(a, b history.Kind) int { return cmp.Compare(a.Name, b.Name) })
	}
	return v, nil
}

type taskView struct {
	history.Task
	// Children are the first of the tasks that this one sent.
	Children []history.Task `json:"children"`
}

func (m *Monitor) taskView(r *request) (*taskView, error) {
	id := r.text("id")
	t, ok := m.history.Task(id)
	if !ok {
		return nil, failure(http.StatusNotFound,
			"task %q is not in the history, which holds the latest tasks that workers have reported since the monitor started", id)
	}
	children, _ := m.history.Search(history.Query{ParentID: id, Limit: tasksPerPage})
	return &taskView{t, children}, nil
}

// Since is how long after the task's first step another one came.
func (v *taskView) Since(step history.Step) time.Duration { return step.At.Sub(v.Steps[0].At) }

// arguments joins the two kinds, and leaves out one that is empty.
func arguments(args, kwargs string) string {
	return strings.Join(slices.DeleteFunc([]string{args, kwargs}, func(s string) bool {
		return s == "" || s == "()" || s == "[]" || s == "{}"
	}), " ")
}

func stateTone(s history.State) string {
	return map[history.State]string{
		history.Started: "accent", history.Succeeded: "good", history.Retrying: "warn", history.Failed: "bad", history.Rejected: "bad",
	}[s]
}

// runMeasures are what can be charted of a tally.
var runMeasures = map[string]struct {
	tone string
	of   func(history.Slot) int32
}{
	"runs":      {"accent", history.Slot.Runs},
	"succeeded": {"good", func(s history.Slot) int32 { return s.Succeeded }},
	"retried":   {"warn", func(s history.Slot) int32 { return s.Retried }},
	"failed":    {"bad", func(s history.Slot) int32 { return s.Failed }},
}

// runChart draws one of the runMeasures, per second.
func runChart(t history.Tally, name string) chart {
	measure, points := runMeasures[name], make([]point, len(t.Slots))
	for i, slot := range t.Slots {
		points[i] = point{at: int64(i) * history.SlotWidth.Milliseconds(), value: float64(measure.of(slot)) / history.SlotWidth.Seconds()}
	}
	return newChart(measure.tone, points)
}
