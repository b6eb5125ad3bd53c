package task

import (
	"slices"

	"github.com/google/uuid"

	"github.com/amqproute/amqproute/task/protocol"
)

// A signature carries its whole context: the previous result is in its
// arguments, and what follows it is in its options. These functions hand that
// context down from a workflow to its parts, without changing their input.

// flatten returns a chain's steps with nested chains spliced in, and with each
// group that a step follows joined to that step as a chord.
func flatten(steps []protocol.Signature) []protocol.Signature {
	var flat []protocol.Signature
	for _, step := range steps {
		parts := []protocol.Signature{step}
		if step.Kind == protocol.Chain {
			parts = chainSteps(&step)
		}
		for _, part := range parts {
			if n := len(flat); n == 0 || !attach(&flat[n-1], part) {
				flat = append(flat, part)
			}
		}
	}
	return flat
}

// attach makes next the body of the group that s ends with, if it ends with one.
func attach(s *protocol.Signature, next protocol.Signature) bool {
	if s.Kind == protocol.Chord {
		s.Body = new(*s.Body)
		return attach(s.Body, next)
	}
	if s.Kind != protocol.Group {
		return false
	}
	s.Steps = slices.Clone(s.Steps)
	for i := range s.Steps {
		inheritLinks(&s.Steps[i].Options, &s.Options)
	}
	s.Kind, s.Body, s.Options.Link, s.Options.LinkError = protocol.Chord, &next, nil, nil
	return true
}

// chainSteps returns the steps of a chain, with its arguments given to the first and its options to the last.
func chainSteps(chain *protocol.Signature) []protocol.Signature {
	steps := flatten(chain.Steps)
	if len(steps) == 0 {
		return nil
	}
	steps[0] = steps[0].Prepend(chain.Args)
	for i := range steps[:len(steps)-1] {
		inheritLinks(&steps[i].Options, &protocol.Options{LinkError: chain.Options.LinkError})
	}
	inherit(&steps[len(steps)-1].Options, &chain.Options)
	return steps
}

func inheritLinks(to, from *protocol.Options) {
	to.Link, to.LinkError = slices.Concat(to.Link, from.Link), slices.Concat(to.LinkError, from.LinkError)
}

// inherit gives a workflow's links and its place in a group to the part that ends it.
func inherit(to, from *protocol.Options) {
	inheritLinks(to, from)
	if from.GroupID != "" {
		to.GroupID, to.GroupIndex = from.GroupID, from.GroupIndex
	}
	if from.Chord != nil {
		to.Chord = from.Chord
	}
}

// followedBy returns s with a chain, which is in reverse order, to run after it and its own.
func followedBy(s protocol.Signature, chain protocol.Signatures) protocol.Signature {
	s.Options.Chain = slices.Concat(chain, s.Options.Chain)
	return s
}

// next takes the next step off a chain that is not empty.
func next(chain protocol.Signatures) protocol.Signature {
	return followedBy(chain[len(chain)-1], chain[:len(chain)-1])
}

// expansion is what a workflow starts with.
type expansion struct {
	parts []protocol.Signature
	// For a chord: its body, its id, and how many tasks report to it.
	body  *protocol.Signature
	group string
	size  int
}

func isWorkflow(s *protocol.Signature) bool {
	return s.Kind == protocol.Chain || s.Kind == protocol.Group || s.Kind == protocol.Chord
}

// expand opens one level of a workflow.
func expand(s protocol.Signature) (e expansion, err error) {
	if s.Kind == protocol.Chain {
		steps := chainSteps(&s)
		if len(steps) == 0 {
			return e, errEmptyChain
		}
		slices.Reverse(steps)
		return expansion{parts: []protocol.Signature{next(slices.Concat(s.Options.Chain, steps))}}, nil
	}
	if chain := s.Options.Chain; s.Kind == protocol.Group && len(chain) > 0 {
		attach(&s, next(chain))
		s.Options.Chain = nil
	}
	if e.group = s.Options.TaskID; e.group == "" {
		e.group = uuid.NewString()
	}
	common, first := s.Options, 0
	switch {
	case s.Kind == protocol.Chord:
		e.body = new(followedBy(*s.Body, s.Options.Chain))
		inherit(&e.body.Options, &s.Options)
		common = protocol.Options{GroupID: e.group, Chord: e.body}
	case common.GroupID == "" || common.GroupIndex == nil:
		common.GroupID = e.group
	default: // it ends a member of another group, whose members its own become
		first = *common.GroupIndex
	}
	for _, member := range s.Steps {
		member = member.Prepend(s.Args)
		common.GroupIndex = new(first + e.size)
		inherit(&member.Options, &common)
		e.parts, e.size = append(e.parts, member), e.size+len(ends(nil, &member))
	}
	return e, nil
}
