package workflows_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
)

type call struct {
	Previous any    `json:"previous,omitempty"`
	Trial    string `json:"trial"`
	Name     string `json:"name"`
	Fail     bool   `json:"fail"`
}

var stepCall = task.Define[call, any]("step")

// forGo removes from a workflow what a Step cannot say.
func forGo(n *node) *node {
	if n == nil {
		return nil
	}
	n.Args, n.Options.SoftTimeLimit, n.Options.ETA, n.Options.Compression = nil, 0, "", ""
	if n.Kind != "task" {
		n.Options, n.Immutable = options{}, false
	}
	for _, part := range append(n.parts(), n.Link, n.LinkError) {
		forGo(part)
	}
	return n
}

func buildStep(n *node, trial string) (s task.Step) {
	var parts []task.Step
	for _, part := range n.Steps {
		parts = append(parts, buildStep(part, trial))
	}
	switch in := (call{Trial: trial, Name: n.Name, Fail: n.Fail}); {
	case n.Kind == "chain":
		s = task.Chain(parts...)
	case n.Kind == "group":
		s = task.Group(parts...)
	case n.Kind == "chord":
		s = task.Chord(parts, buildStep(n.Body, trial))
	case n.Immutable:
		s = stepCall.With(in, n.Options.forCall()...)
	default:
		s = stepCall.PipedWith(in, n.Options.forCall()...)
	}
	if n.Link != nil {
		s = s.OnSuccess(buildStep(n.Link, trial))
	}
	if n.LinkError != nil {
		s = s.OnFailure(buildStep(n.LinkError, trial))
	}
	return s
}

func (o options) forCall() []task.Option {
	all := []task.Option{task.Queue(o.Queue), task.Priority(o.Priority), task.Countdown(time.Duration(o.Countdown * float64(time.Second)))}
	if o.Expires > 0 {
		all = append(all, task.Expires(time.Duration(o.Expires)*time.Second))
	}
	if o.TimeLimit > 0 {
		all = append(all, task.TimeLimit(time.Duration(o.TimeLimit)*time.Second))
	}
	for name, value := range o.Headers {
		all = append(all, task.Header(name, value))
	}
	return all
}

// fromGo sends a workflow from a Go client, and waits until it is at rest.
func (f *fleet) fromGo(client *task.Client, workflow *node) (*outcome, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Minute)
	defer cancel()
	trial := uuid.NewString()
	if err := f.db.Incr(ctx, "open:"+trial).Err(); err != nil {
		return nil, err
	}
	res, err := task.Start[protocol.Value](ctx, client, buildStep(workflow, trial))
	if err != nil {
		return nil, err
	}
	f.finish(trial)
	o, err := f.observe(trial, receipt{})
	if err != nil {
		return nil, err
	}
	state, err := res.State(ctx)
	if o.result = string(state); state == protocol.Success {
		var value protocol.Value
		value, err = res.Get(ctx)
		o.result = strings.ReplaceAll(string(value), " ", "")
	}
	return o, err
}

func (f *fleet) goClient() *task.Client {
	client, err := task.NewClient(f.t.Context(), f.config)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = client.Close(context.Background()) })
	return client
}

// model works out what the manual promises of a Step. It leaves out error links.
type model struct{ runs []run }

// given is the results of a step's last tasks.
type given struct {
	values       []string
	list, failed bool
}

func (g given) String() string {
	switch {
	case g.failed:
		return string(protocol.Failure)
	case g.list:
		return "[" + strings.Join(g.values, ",") + "]"
	}
	return g.values[0]
}

// run takes the previous result, if there is one, and the links of the steps that end with n.
func (m *model) run(n *node, previous []string, links []*node) (out given) {
	if n.Link != nil {
		links = append(slices.Clip(links), n.Link)
	}
	switch n.Kind {
	case "task":
		if n.Immutable {
			previous = nil
		}
		with := n.Options
		if with.Queue == "" {
			with.Queue = queues[0]
		}
		if with.Countdown > 0 {
			with.Countdown = 1
		}
		m.runs = append(m.runs, run{n.Name, "[" + strings.Join(previous, ",") + "]", with})
		if n.Fail {
			return given{failed: true}
		}
		out.values = []string{"[" + strings.Join(append([]string{`"` + n.Name + `"`}, previous...), ",") + "]"}
		for _, link := range links {
			m.run(link, out.values, nil)
		}
		return out
	case "group":
		for _, member := range n.Steps {
			result := m.run(member, previous, links)
			out.values, out.failed = append(out.values, result.values...), out.failed || result.failed
		}
		out.list = true
		return out
	}
	steps := n.Steps
	if n.Kind == "chord" {
		steps = []*node{{Kind: "group", Steps: n.Steps}, n.Body}
	}
	for _, step := range steps[:len(steps)-1] {
		if out = m.run(step, previous, nil); out.failed {
			return out
		}
		previous = []string{out.String()}
	}
	return m.run(steps[len(steps)-1], previous, links)
}

// names appends the names of a workflow's tasks, with those of its links or without.
func names(list []string, n *node, errorLinks bool) []string {
	if n == nil {
		return list
	}
	if errorLinks {
		list = names(list, n.LinkError, true)
	}
	for _, part := range append(n.parts(), n.Link) {
		list = names(list, part, errorLinks)
	}
	return append(list, n.Name)
}

func checkAgainstModel(t *testing.T, workflow *node, got *outcome, about string) {
	assert.Equal(t, new(model).run(workflow, nil, nil).String(), got.result, about)
	checkRuns(t, workflow, got, about)
}

// checkRuns also checks that an error link on the whole workflow hears of a failure, and only of one.
func checkRuns(t *testing.T, workflow *node, got *outcome, about string) {
	var m model
	want := m.run(workflow, nil, nil)
	modelled := names(nil, workflow, false)
	runs := slices.DeleteFunc(slices.Clone(got.runs), func(r run) bool { return !slices.Contains(modelled, r.name) })
	assert.Empty(t, without(m.runs, runs), "runs are missing: %s", about)
	assert.Empty(t, without(runs, m.runs), "runs are unexpected: %s", about)
	if alarm := workflow.LinkError; alarm != nil {
		var m model
		if m.run(alarm, nil, nil); len(m.runs) > 0 {
			assert.Equal(t, want.failed, len(got.runsOf(m.runs[0].name)) > 0, "the error link: %s", about)
		}
	}
}

func TestWorkflowsFromGo(t *testing.T) {
	t.Parallel()
	ours := newFleet(t).withGoWorkers(queues...)
	client := ours.goClient()
	each(*count, func(i int) {
		seed := *firstSeed + uint64(i)
		workflow := forGo(generate(seed))
		about := fmt.Sprintf("-seed=%d -workflows=1: %v", seed, workflow)
		if got, err := ours.fromGo(client, workflow); assert.NoError(t, err, about) {
			checkAgainstModel(t, workflow, got, about)
		}
	})
}
