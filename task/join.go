package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
)

// A setback is a failure on its way to the steps that depend on the failed task.
type setback struct {
	state protocol.State
	cause *Exception
	// alerted has the digests of the error links that chords have sent for it.
	alerted []string
}

// giveUp gives a final state to a task, its chord and the rest of its chain.
func (w *Worker) giveUp(ctx context.Context, r *protocol.Request, why setback) error {
	s := failure(r, why.state, why.cause)
	s.Alerted = why.alerted
	err := errors.Join(w.record(ctx, r, s), w.join(ctx, r, s))
	return errors.Join(err, w.abandon(ctx, r.Chain, why))
}

// abandon gives a final state to steps that will never be sent, so that nobody waits for them.
func (w *Worker) abandon(ctx context.Context, steps protocol.Signatures, why setback) (err error) {
	for _, s := range steps {
		if !isWorkflow(&s) {
			r, _ := s.Request(time.Now())
			err = errors.Join(err, w.giveUp(ctx, r, why))
			continue
		}
		rest := s.Options.Chain
		s.Options.Chain = nil
		x, invalid := expand(s)
		if x.body != nil {
			x.parts = []protocol.Signature{*x.body}
		}
		err = errors.Join(err, invalid, w.abandon(ctx, x.parts, why), w.abandon(ctx, rest, why))
	}
	return err
}

// join reports a finished task to its chord, if it has one. The last to do so sends the body.
func (w *Worker) join(ctx context.Context, r *protocol.Request, s *protocol.Status) error {
	store := w.client.store
	switch {
	case r.Chord == nil || r.GroupID == "":
		return nil
	case store == nil:
		return errors.Join(errChordRedis, w.failChord(ctx, r, fmt.Sprintf("Dependency %s ran on a worker without Redis", r.ID), s.Alerted))
	}
	var members []protocol.Status
	if err := w.persist(ctx, func() (err error) {
		members, err = store.JoinChord(ctx, s, r.GroupIndex, w.client.longestWait())
		return err
	}); err != nil && ctx.Err() == nil {
		return errors.Join(err, w.failChord(ctx, r, fmt.Sprintf("Dependency %s cannot be counted: %v", r.ID, err), s.Alerted))
	} else if len(members) == 0 {
		return err
	}
	if i := slices.IndexFunc(members, func(m protocol.Status) bool { return m.State != protocol.Success }); i >= 0 {
		var alerted []string
		for _, member := range members {
			alerted = append(alerted, member.Alerted...)
		}
		// The chord is kept, so a replay of the parked member can still complete it.
		return w.failChord(ctx, r, fmt.Sprintf("Dependency %s raised %v", members[i].ID, members[i].Err()), alerted)
	}
	var results protocol.Value
	err := w.persist(ctx, func() (err error) {
		results, err = store.ChordResults(ctx, r.GroupID, members)
		return err
	})
	if err == nil {
		err = w.send(ctx, r, protocol.Signatures{*r.Chord}, results)
	}
	if err != nil {
		return err
	}
	return w.persist(ctx, func() error { return store.EndChord(ctx, r.GroupID) })
}

// failChord fails the body of a member's chord, and sends the body's error links.
// Celery copies a chord's error links to the chords within it, so those that an
// inner chord has sent, which are in alerted, are not sent again.
func (w *Worker) failChord(ctx context.Context, member *protocol.Request, message string, alerted []string) error {
	var due protocol.Signatures
	sent := slices.Clone(alerted)
	body := member.Chord
	for part := body; part != nil; part = part.Body { // a body that is a chord keeps them on its own body
		for _, errback := range part.Options.LinkError {
			if digest := errback.Digest(); !slices.Contains(alerted, digest) {
				due, sent = append(due, errback), append(sent, digest)
			}
		}
	}
	slices.Sort(sent)
	return errors.Join(w.abandon(ctx, protocol.Signatures{*body}, setback{protocol.Failure, raise(ErrChord, message), slices.Compact(sent)}),
		w.alert(ctx, member, due, failedID(body)))
}
