package workflows_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func one(name string) *node { return &node{Kind: "task", Name: name} }

func failing(name string) *node { return &node{Kind: "task", Name: name, Fail: true} }

func chain(steps ...*node) *node { return &node{Kind: "chain", Steps: steps, Operator: true} }

func group(members ...*node) *node { return &node{Kind: "group", Steps: members} }

func chord(body *node, members ...*node) *node {
	return &node{Kind: "chord", Steps: members, Body: body}
}

func (n *node) set(o options) *node {
	n.Options = o
	return n
}

func (n *node) onSuccess(link *node) *node {
	n.Link = link
	return n
}

func (n *node) onError(link *node) *node {
	n.LinkError = link
	return n
}

func (o *outcome) runsOf(name string) []run {
	return slices.DeleteFunc(slices.Clone(o.runs), func(r run) bool { return r.name != name })
}

// knownShapes states the right outcome of shapes that are easy to get wrong, and holds both fleets to it.
func knownShapes(t *testing.T, f *fleet) {
	try := func(workflow *node) *outcome {
		o, err := f.fromPython(workflow)
		require.NoError(t, err)
		return o
	}

	// The second member finishes first.
	slow := chain(group(one("t1").set(options{Countdown: 0.2}), one("t2")), one("t3"), one("t4"))
	quick := chain(group(one("t5"), one("t6")), one("t7"), one("t0"))
	assert.Equal(t, `["t8",[["t4",["t3",[["t1"],["t2"]]]],["t0",["t7",[["t5"],["t6"]]]]]]`,
		try(chain(group(slow, quick), one("t8"))).result, "the order of chords that end with chains")

	afterOne := chain(chord(group(one("t2")), one("t1")), chain(group(one("t3"), one("t4")), one("t5")))
	afterOne.Operator = false
	assert.Equal(t, `[["t2",[["t1"]]]]`, try(group(afterOne, one("t6"))).runsOf("t3")[0].args, "what follows a body that is a group of one")

	set := options{Queue: "second", Countdown: 0.01, Expires: 2000, TimeLimit: 200, SoftTimeLimit: 100, Headers: map[string]int{"mark": 1}}
	own, seen := options{Queue: "third", Headers: map[string]int{"mark_own": 1}}, set
	seen.Countdown = 1
	o := try(chain(one("t1"), group(one("t2"), one("t3").set(own)).set(set)))
	assert.Equal(t, []run{{"t2", `[["t1"]]`, seen}, {"t3", `[["t1"]]`, seen}}, append(o.runsOf("t2"), o.runsOf("t3")...), "the options of a group")

	o = try(chord(one("t5"), one("t1"), chord(one("t4"), one("t2"), failing("t3"))).onError(one("t6")))
	assert.Equal(t, []run{{"t6", `["<t4>"]`, options{Queue: "main"}}}, o.runsOf("t6"), "the error link of a chord around one that fails")
}

// innerGroups has shapes in which Celery overwrites the size of the outer chord.
// It gives these results when its workers' timing allows, and hangs otherwise.
func innerGroups(t *testing.T, ours *fleet) {
	for want, workflow := range map[string]*node{
		`["t6",[["t1"],[["t4",[["t2"],["t3"]]],["t5",[["t2"],["t3"]]]]]]`:    chord(one("t6"), one("t1"), chord(group(one("t4"), one("t5")), one("t2"), one("t3"))),
		`["t5",[[["t2",["t1"]],["t3",["t1"]]],["t4"]]]`:                      chord(one("t5"), chain(one("t1"), group(one("t2"), one("t3"))), one("t4")),
		`["t6",[[["t3",["t2",["t1"]]],["t4",["t2",["t1"]]]],["t5",["t1"]]]]`: chain(one("t1"), group(chain(one("t2"), group(one("t3"), one("t4"))), one("t5")), one("t6")),
	} {
		o, err := ours.fromPython(workflow)
		require.NoError(t, err)
		assert.Equal(t, want, o.result, "%v", workflow)
	}
}

func TestAnErrorLinkFromGoIsSentOnceForAFailedChord(t *testing.T) {
	t.Parallel()
	ours := newFleet(t).withGoWorkers(queues...)
	client := ours.goClient()
	inner := func() *node { return chord(one("t1"), one("t2"), failing("t3")) }
	for _, workflow := range []*node{
		chord(one("t4"), one("t5"), inner()).onError(one("alarm")),
		chord(one("t4"), one("t5"), inner().onError(one("alarm"))).onError(one("alarm")),
		chord(group(one("t4"), one("t5")), inner()).onError(one("alarm")),
		chain(chord(group(one("t4"), one("t5")), inner()).onError(one("alarm")), one("t6")),
		chain(group(inner()), group(one("t4")), one("t5")).onError(one("alarm")),
	} {
		o, err := ours.fromGo(client, workflow)
		require.NoError(t, err)
		assert.Equal(t, "FAILURE", o.result, "%v", workflow)
		assert.Len(t, o.runsOf("alarm"), 1, "%v", workflow)
	}
}

// stepsOnCelery sends Steps whose inner workflows a Celery worker has to open.
func stepsOnCelery(t *testing.T, celery *fleet) {
	client := celery.goClient()
	for _, workflow := range []*node{
		chain(one("t1"), chord(one("t4"), one("t2"), one("t3"))).onSuccess(one("t5")).onError(one("t6")),
		chain(one("t1"), group(chord(one("t4"), one("t2"), failing("t3")), one("t5"))).onError(one("t6")),
		failing("t1").onError(chain(one("t2"), one("t3"))),
		chain(one("t1"), group(one("t2"), group(one("t3"), one("t4"))), one("t5")),
		chain(one("t1"), group(one("t2").onSuccess(one("t3")), one("t4")).onSuccess(one("t5"))),
		chord(one("t6"), chain(one("t1"), group(one("t2"), one("t3"))), chain(one("t4"), group(one("t5"), one("t7")))),
	} {
		o, err := celery.fromGo(client, workflow)
		require.NoError(t, err)
		checkAgainstModel(t, workflow, o, workflow.String())
	}
}

// A Go worker opens a linked chain, whose steps have no ids yet, and a Celery worker fails in its first step.
func TestAChainThatAGoWorkerOpensCanFailOnCelery(t *testing.T) {
	t.Parallel()
	f := newFleet(t).withCeleryWorkers("second").withGoWorkers("main")
	linked := chain(failing("t2").set(options{Queue: "second"}), one("t3")).onError(one("alarm"))
	o, err := f.fromGo(f.goClient(), one("t1").onSuccess(linked))
	require.NoError(t, err)
	assert.Empty(t, o.complaints)
	assert.Len(t, o.runsOf("alarm"), 1)
}

// The Celery worker that sends the inner group sets the outer chord's size to 2. Go workers must wait for all three.
func TestAChordSurvivesTheSizeThatACeleryWorkerGivesIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t).withCeleryWorkers("second").withPythonClient().withGoWorkers("main")
	inner := chord(group(one("t3"), one("t4")), one("t2").set(options{Queue: "second", Countdown: 0.2}))
	o, err := f.fromPython(chord(one("t5"), one("t1"), inner))
	require.NoError(t, err)
	assert.Equal(t, `["t5",[["t1"],[["t3",[["t2"]]],["t4",[["t2"]]]]]]`, o.result)
}
