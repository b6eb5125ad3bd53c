package task

import (
	"cmp"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/task/protocol"
)

// These functions hand the options and links of a workflow down to its parts.

// builtInGo reports whether a workflow was built from Steps. Such a workflow
// keeps the rules that Group and Chain state, where Celery's differ. The first
// release wrote no mark, so its workflows are known by where they reply to.
func builtInGo(s *protocol.Signature) bool {
	if s.Options.Lang == protocol.LangGo || strings.HasPrefix(s.Options.ReplyTo, replyPrefix) {
		return true
	}
	for i := range s.Steps {
		if builtInGo(&s.Steps[i]) {
			return true
		}
	}
	return s.Body != nil && builtInGo(s.Body)
}

// overrideOptions copies the options that say where, when and how a task runs.
// As in Celery, those of a workflow replace those of its parts, and headers are replaced whole.
func overrideOptions(to, from *protocol.Options) {
	to.Queue = cmp.Or(from.Queue, to.Queue)
	to.Exchange = cmp.Or(from.Exchange, to.Exchange)
	to.RoutingKey = cmp.Or(from.RoutingKey, to.RoutingKey)
	to.Priority = cmp.Or(from.Priority, to.Priority)
	to.Countdown = cmp.Or(from.Countdown, to.Countdown)
	to.ETA = cmp.Or(from.ETA, to.ETA)
	to.Expires = cmp.Or(from.Expires, to.Expires)
	to.TimeLimit = cmp.Or(from.TimeLimit, to.TimeLimit)
	to.SoftTimeLimit = cmp.Or(from.SoftTimeLimit, to.SoftTimeLimit)
	to.IgnoreResult = cmp.Or(from.IgnoreResult, to.IgnoreResult)
	to.Compression = cmp.Or(from.Compression, to.Compression)
	to.ReplyTo = cmp.Or(from.ReplyTo, to.ReplyTo)
	if from.Headers != nil {
		to.Headers = from.Headers
	}
}

// passOptions gives a workflow's options to a part that it starts with. If that
// is a chord, Celery has its body wait for the countdown, and not its members.
func passOptions(part *protocol.Signature, from *protocol.Options) {
	own := part.Options.Countdown
	overrideOptions(&part.Options, from)
	if part.Kind == protocol.Chord && from.Countdown != 0 {
		part.Body = new(*part.Body)
		part.Options.Countdown, part.Body.Options.Countdown = own, from.Countdown
	}
}

// passGroupLinks gives the links in a group's options to a member. In Celery they replace the member's own.
func passGroupLinks(member *protocol.Signature, group *protocol.Options) {
	if len(group.Link)+len(group.LinkError) == 0 {
		return
	}
	if builtInGo(member) {
		link(member, group.Link)
		linkError(member, group.LinkError)
		return
	}
	if len(group.Link) > 0 {
		member.Options.Link = group.Link
	}
	if len(group.LinkError) > 0 {
		member.Options.LinkError = group.LinkError
	}
}

// link adds steps that are sent with the result of s. Those of a chord go on its
// body, since a Celery worker refuses a chord that has links of its own.
func link(s *protocol.Signature, links protocol.Signatures) {
	if len(links) == 0 {
		return
	}
	copyParts(s)
	switch {
	case s.Kind == protocol.Chord, s.Kind == protocol.Chain && builtInGo(s) && len(s.Steps) > 0:
		link(lastPart(s), links)
	case s.Kind == protocol.Group && builtInGo(s):
		for i := range s.Steps {
			link(&s.Steps[i], links)
		}
	default:
		s.Options.Link = slices.Concat(s.Options.Link, links)
	}
}

// linkError adds steps that are sent when a task of s fails. A task gets each of them once.
func linkError(s *protocol.Signature, links protocol.Signatures) {
	if len(links) == 0 {
		return
	}
	copyParts(s)
	switch {
	case s.Kind == protocol.Chord:
		for i := range s.Steps {
			if s.Steps[i].Kind == protocol.Chord {
				linkError(&s.Steps[i], links)
			}
		}
		linkErrorToBody(s.Body, links)
	case s.Kind == protocol.Group, s.Kind == protocol.Chain && builtInGo(s):
		for i := range s.Steps {
			linkError(&s.Steps[i], links)
		}
	default:
		addErrorLinks(&s.Options, links)
	}
}

// linkErrorToBody is linkError for the body of a chord. A group that was built
// in Go keeps the links in its own options, where failChord looks for them.
func linkErrorToBody(body *protocol.Signature, links protocol.Signatures) {
	if body.Kind == protocol.Group && builtInGo(body) {
		addErrorLinks(&body.Options, links)
	} else {
		linkError(body, links)
	}
}

func addErrorLinks(o *protocol.Options, links protocol.Signatures) {
	for _, added := range links {
		digest := added.Digest()
		if !slices.ContainsFunc(o.LinkError, func(s protocol.Signature) bool { return s.Digest() == digest }) {
			o.LinkError = append(slices.Clip(o.LinkError), added)
		}
	}
}
