package workflows_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/task/protocol"
)

// A verdict says how the outcome on Go workers compares with that on Celery's.
type verdict string

const (
	same      verdict = "the same"
	different verdict = "DIFFERENT"

	// The client's count of a chord's members is too high if one of them is a chain that ends with an empty group.
	bothHang verdict = "both hang, because Celery's client miscounts an empty group"

	// Celery gives nothing to compare with. Go workers must still finish, and run no task twice.
	refused     verdict = "Celery's client refuses the workflow"
	workerError verdict = "Celery's worker fails in its own code"
	repeats     verdict = "Celery runs a task twice under one id"
	losesResult verdict = "Celery gives a chord's body null in place of a member's result"
	varies      verdict = "Celery's outcome varies from run to run"
)

// An allowance is a fault of Celery's that Go workers do not copy. Where the
// outcomes show the fault, apply takes it out of them, and the rest must still match.
type allowance struct {
	verdict verdict
	apply   func(workflow *node, celery, ours *outcome)
}

var allowances = []allowance{
	{"the same, but Celery drops a priority", allowDroppedPriority},
	{"the same, but Celery gives an error link an id that no task has", allowUnknownID},
	{"the same, but Celery revokes the group that is a failed chord's body", allowRevokedBody},
	{"the same, but Celery leaves PENDING a step that can never run", allowPending},
	{"Celery hangs, and Go does all that it did and finishes", allowHang},
}

// judge returns the verdict of the last allowance that was needed, and what differs after all of them.
func judge(workflow *node, celery, ours *outcome) (verdict, string) {
	switch {
	case ours.stuck && celery.stuck && contains(workflow, func(n *node) bool { return n.Kind == "group" && len(n.Steps) == 0 }):
		return bothHang, ""
	case ours.stuck:
		return different, "Go workers leave the caller waiting for " + ours.result + "\n" + difference(celery, ours)
	case ours.repeated:
		return different, "Go workers run a task twice\n" + difference(celery, ours)
	case celery.equal(ours):
		return same, ""
	case len(celery.complaints) > 0:
		return workerError, celery.complaints[0]
	case celery.repeated:
		return repeats, ""
	case slices.ContainsFunc(celery.runs, lacksAResult):
		return losesResult, difference(celery, ours)
	}
	whole := difference(celery, ours)
	celery, ours = celery.clone(), ours.clone()
	for _, a := range allowances {
		if a.apply(workflow, celery, ours); celery.equal(ours) {
			return a.verdict, whole
		}
	}
	return different, difference(celery, ours)
}

// lacksAResult reports whether a task was given a list of results with a null in it. No task returns null.
func lacksAResult(r run) bool {
	var args []any
	if json.Unmarshal([]byte(r.args), &args) != nil || len(args) == 0 {
		return false
	}
	results, _ := args[0].([]any)
	if len(results) == 0 {
		return false
	}
	_, ofOneTask := results[0].(string)
	return !ofOneTask && slices.Contains(results, nil)
}

// A Celery worker sends the next step with priority=None. That erases the priority
// of a chain, group or chord, of those within it, and of a chord's body.
func allowDroppedPriority(workflow *node, celery, ours *outcome) {
	for i, theirs := range celery.runs {
		for _, r := range ours.runs {
			if r.name == theirs.name && r.options.Priority != 0 && contains(workflow, func(n *node) bool {
				return n.Options.Priority == r.options.Priority && (n.Kind != "task" || n.Name == r.name && theirs.options.Priority == 0)
			}) {
				celery.runs[i].options.Priority = r.options.Priority
			}
		}
	}
}

func contains(n *node, match func(*node) bool) bool {
	return n != nil && (match(n) || slices.ContainsFunc(append(n.parts(), n.Link, n.LinkError), func(part *node) bool { return contains(part, match) }))
}

var taskID = regexp.MustCompile(`<t\d+>`)

// If a failed chord's body is a chain, Celery passes the chain's id, which may be None or that of nothing.
func allowUnknownID(_ *node, celery, ours *outcome) {
	if !slices.ContainsFunc(without(celery.runs, ours.runs), func(r run) bool {
		return strings.Contains(r.args, "<?>") || strings.Contains(r.args, "null")
	}) {
		return
	}
	blind := func(text string) string {
		return strings.ReplaceAll(taskID.ReplaceAllString(text, "<?>"), "null", `"<?>"`)
	}
	for _, o := range []*outcome{celery, ours} {
		for i := range o.runs {
			o.runs[i].args = blind(o.runs[i].args)
		}
		for i := range o.states {
			o.states[i].value = blind(o.states[i].value)
		}
	}
}

// Celery both fails and revokes each member, and either state may be the last. Go gives ChordError, as to any body.
func allowRevokedBody(workflow *node, celery, ours *outcome) {
	for i, s := range celery.states {
		failed := state{s.name, protocol.Failure, "ChordError"}
		if s.state != protocol.Success && slices.Contains(ours.states, failed) && inGroup(workflow, s.name) {
			celery.states[i] = failed
		}
	}
}

func inGroup(workflow *node, name string) bool {
	return contains(workflow, func(n *node) bool {
		return n.Kind == "group" && contains(n, func(member *node) bool { return member.Name == name })
	})
}

// Celery passes a failure on to single tasks in the same chain alone.
func allowPending(_ *node, celery, ours *outcome) {
	ours.states = slices.DeleteFunc(ours.states, func(s state) bool {
		return s.state == protocol.Failure &&
			!slices.ContainsFunc(celery.states, func(theirs state) bool { return theirs.name == s.name }) &&
			!slices.ContainsFunc(ours.runs, func(r run) bool { return r.name == s.name })
	})
}

// Go workers go on where Celery's wait for ever, so they may do more. But an
// error link that Celery has sent for a chord is not sent more often.
func allowHang(_ *node, celery, ours *outcome) {
	if !celery.stuck {
		return
	}
	forChord := func(r run) bool {
		id := taskID.FindString(r.args)
		return strings.HasPrefix(r.args, `["<`) && !slices.ContainsFunc(celery.runs, func(ran run) bool { return "<"+ran.name+">" == id })
	}
	more := slices.DeleteFunc(without(ours.runs, celery.runs), func(r run) bool {
		return slices.ContainsFunc(celery.runs, func(theirs run) bool { return theirs.name == r.name && forChord(theirs) })
	})
	ours.runs, ours.states = without(ours.runs, more), without(ours.states, without(ours.states, celery.states))
}
