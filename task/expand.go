package task

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// A signature carries its whole context: the previous result is in its
// arguments, and what follows it is in its options. These functions open a
// workflow into its parts as a Celery worker does. They copy what they change
// below the signature that they are given, because a Step can be started again.

// expansion is what a workflow starts with.
type expansion struct {
	parts []protocol.Signature
	// For a chord: its body, and the tasks that report to it.
	body   *protocol.Signature
	layout result.Layout
	// needsLayout is set if a member ends with a group. The order and nesting of
	// the results then cannot be told from the index that each task reports with.
	needsLayout bool
}

func isWorkflow(s *protocol.Signature) bool {
	return s.Kind == protocol.Chain || s.Kind == protocol.Group || s.Kind == protocol.Chord
}

// expand opens one level of a workflow.
func expand(s protocol.Signature) (expansion, error) {
	if chain := s.Options.Chain; s.Kind == protocol.Group && len(chain) > 0 {
		s.Options.Chain = nil
		if parts := members(&s, nil); len(parts) == 1 && !builtInGo(&s) {
			// Celery has each member continue the chain, which is sound for one member alone.
			return expansion{parts: []protocol.Signature{followedBy(parts[0], chain)}}, nil
		}
		attach(&s, next(chain))
	}
	if s.Kind == protocol.Group && s.Options.GroupID == "" {
		s.Options.GroupID = idOrNew(s.Options.TaskID)
	}
	if s.Options.GroupID != "" {
		passOnGroup(&s)
	}
	switch s.Kind {
	case protocol.Chain:
		return expandChain(&s)
	case protocol.Chord:
		return expandChord(&s), nil
	}
	return expansion{parts: members(&s, s.Options.Chord)}, nil
}

func expandChain(s *protocol.Signature) (expansion, error) {
	steps := flatten(s.Steps)
	if len(steps) == 0 {
		return expansion{}, errEmptyChain
	}
	last := &steps[len(steps)-1]
	link(last, s.Options.Link)
	last.Options.Chord = cmp.Or(s.Options.Chord, last.Options.Chord)
	giveID(last, s.Options.TaskID)
	for i := range steps {
		linkError(&steps[i], s.Options.LinkError)
		// A Celery worker cannot record the failure of a task if a step after it has no id.
		steps[i].Options.TaskID = idOrNew(steps[i].Options.TaskID)
	}
	steps[0] = steps[0].Prepend(s.Args)
	passOptions(&steps[0], &s.Options)
	slices.Reverse(steps)
	return expansion{parts: []protocol.Signature{next(slices.Concat(s.Options.Chain, steps))}}, nil
}

func expandChord(s *protocol.Signature) expansion {
	body := followedBy(*s.Body, s.Options.Chain)
	body.Options.Chord = cmp.Or(s.Options.Chord, body.Options.Chord)
	giveID(&body, idOrNew(s.Options.TaskID))
	overrideOptions(&body.Options, &s.Options)
	link(&body, s.Options.Link)
	linkErrorToBody(&body, s.Options.LinkError)

	header := protocol.Signature{Kind: protocol.Group, Args: s.Args, Steps: s.Steps}
	overrideOptions(&header.Options, &s.Options)
	group, index := idOrNew(s.Options.TaskID), 0
	settle(&header)
	changeEnds(&header, func(o *protocol.Options) {
		o.TaskID, o.GroupID, o.GroupIndex, o.Chord = idOrNew(o.TaskID), group, new(index), nil
		index++
	})
	e := expansion{parts: members(&header, &body), body: &body, layout: layoutOf(&header)}
	e.layout.ID = group
	e.needsLayout = slices.ContainsFunc(header.Steps, func(m protocol.Signature) bool { return end(&m).Kind == protocol.Group })
	return e
}

// members returns the members of a group, ready to be sent. chord is the body that they report to, or nil.
func members(group *protocol.Signature, chord *protocol.Signature) []protocol.Signature {
	all := unroll(group.Steps, false)
	for i := range all {
		all[i] = all[i].Prepend(group.Args)
		all[i].Options.Chord = cmp.Or(chord, all[i].Options.Chord)
		passOptions(&all[i], &group.Options)
		passGroupLinks(&all[i], &group.Options)
	}
	return all
}

// unroll returns a group's members, with each group among them replaced by its own.
// Celery adds those backwards when it prepares a chord, and forwards when it sends a plain group.
func unroll(steps []protocol.Signature, forChord bool) []protocol.Signature {
	all := make([]protocol.Signature, 0, len(steps))
	for _, step := range steps {
		switch {
		case step.Kind != protocol.Group:
			all = append(all, step)
		case builtInGo(&step):
			all = append(all, members(&step, nil)...)
		default:
			inner := slices.Clone(step.Steps)
			if forChord {
				slices.Reverse(inner)
			}
			all = append(all, unroll(inner, forChord)...)
		}
	}
	return all
}

// flatten returns a chain's steps with nested chains spliced in, and with each
// group that a step follows joined to that step as a chord.
func flatten(steps []protocol.Signature) []protocol.Signature {
	steps = splice(steps)
	var flat []protocol.Signature
	for i, step := range steps {
		if step.Kind == protocol.Group && i < len(steps)-1 {
			step.Options = protocol.Options{} // Celery makes the chord from the members alone
		}
		if n := len(flat); n == 0 || !attach(&flat[n-1], step) {
			flat = append(flat, step)
		}
	}
	if len(steps) > 0 && steps[0].Kind == protocol.Group && !builtInGo(&steps[0]) {
		flat[0].Immutable = true // Celery passes no arguments to a group that starts a chain
	}
	return flat
}

// splice replaces each chain among steps by its own steps. As in Celery, such a
// chain loses its options, and a group of one stands for its member.
func splice(steps []protocol.Signature) []protocol.Signature {
	all := make([]protocol.Signature, 0, len(steps))
	for _, step := range steps {
		if step.Kind == protocol.Group && len(step.Steps) == 1 && !builtInGo(&step) {
			step = step.Steps[0]
		}
		if step.Kind == protocol.Chain {
			all = append(all, splice(step.Steps)...)
		} else {
			all = append(all, step)
		}
	}
	return all
}

// attach makes next the body of the group that s ends with, if it ends with one.
func attach(s *protocol.Signature, next protocol.Signature) bool {
	switch {
	case s.Kind == protocol.Group:
		// A chord fails its body, so from there an error link hears of this group and of any before it.
		linkErrorToBody(&next, s.Options.LinkError)
		s.Options.LinkError = nil
		*s = protocol.Signature{Kind: protocol.Chord, Steps: members(s, nil), Body: &next}
		return true
	case s.Kind == protocol.Chord && builtInGo(s):
		s.Body = new(*s.Body)
		return attach(s.Body, next)
	}
	return false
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

func idOrNew(id string) string {
	if id == "" {
		return uuid.NewString()
	}
	return id
}
