package task

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// The ends of a workflow are the tasks whose results make its own. When the
// workflow is a member of a chord, they are the tasks that report to the chord.

// lastPart returns the step that a chain ends with or the body of a chord, and nil for anything else.
func lastPart(s *protocol.Signature) *protocol.Signature {
	switch {
	case s.Kind == protocol.Chain && len(s.Steps) > 0:
		return &s.Steps[len(s.Steps)-1]
	case s.Kind == protocol.Chord:
		return s.Body
	}
	return nil
}

// copyParts gives s parts of its own, which can be changed.
func copyParts(s *protocol.Signature) {
	if s.Steps = slices.Clone(s.Steps); s.Body != nil {
		s.Body = new(*s.Body)
	}
}

// end returns the task or group that a workflow ends with.
func end(s *protocol.Signature) *protocol.Signature {
	if last := lastPart(s); last != nil {
		return end(last)
	}
	return s
}

// ends appends the ends of a workflow, in order.
func ends(list []*protocol.Signature, s *protocol.Signature) []*protocol.Signature {
	if s = end(s); !isWorkflow(s) {
		return append(list, s)
	}
	for i := range s.Steps {
		list = ends(list, &s.Steps[i])
	}
	return list
}

// changeEnds calls change with the options of each end, in order.
func changeEnds(s *protocol.Signature, change func(*protocol.Options)) {
	if !isWorkflow(s) {
		change(&s.Options)
		return
	}
	// What the workflow itself says of its place is out of date once its ends know theirs.
	s.Options.GroupID, s.Options.GroupIndex = "", nil
	copyParts(s)
	if last := lastPart(s); last != nil {
		changeEnds(last, change)
		return
	}
	for i := range s.Steps {
		changeEnds(&s.Steps[i], change)
	}
}

// settle gives a member of a chord the shape in which its ends will run, so that they can be counted and ordered.
func settle(s *protocol.Signature) {
	switch s.Kind {
	case protocol.Chain:
		if s.Steps = flatten(s.Steps); len(s.Steps) > 0 {
			settle(lastPart(s))
		}
	case protocol.Chord:
		s.Body = new(*s.Body)
		settle(s.Body)
	case protocol.Group:
		s.Steps = unroll(s.Steps, true)
		for i := range s.Steps {
			settle(&s.Steps[i])
		}
	}
}

// passOnGroup gives a workflow's place in a group to its ends. An end that has
// a place keeps it: Celery writes the right one there, and may leave that of an
// earlier chord on the workflow.
func passOnGroup(s *protocol.Signature) {
	group, index := s.Options.GroupID, 0
	if s.Options.GroupIndex != nil {
		index = *s.Options.GroupIndex
	}
	changeEnds(s, func(o *protocol.Options) {
		if o.GroupID == "" {
			o.GroupID, o.GroupIndex = group, new(index)
		}
		index++
	})
}

// giveID gives the id to the task that a workflow ends with, unless it has one.
func giveID(s *protocol.Signature, id string) {
	if last := end(s); !isWorkflow(last) && last.Options.TaskID == "" && id != "" {
		changeEnds(s, func(o *protocol.Options) { o.TaskID = id })
	}
}

// layoutOf returns how the results of a workflow's ends nest. A member that ends
// with a group gives a list if Python built it, and its results one by one if Go did.
func layoutOf(s *protocol.Signature) result.Layout {
	if s = end(s); !isWorkflow(s) {
		return result.Layout{ID: s.Options.TaskID}
	}
	layout := result.Layout{ID: uuid.NewString(), Members: []result.Layout{}}
	for i := range s.Steps {
		if member := layoutOf(&s.Steps[i]); member.Members != nil && builtInGo(&s.Steps[i]) {
			layout.Members = append(layout.Members, member.Members...)
		} else {
			layout.Members = append(layout.Members, member)
		}
	}
	return layout
}

// failedID is the id that an error link is given when a step fails without running.
func failedID(s *protocol.Signature) string { return cmp.Or(end(s).Options.TaskID, s.Options.TaskID) }
