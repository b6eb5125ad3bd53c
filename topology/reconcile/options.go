package reconcile

import (
	"errors"
	"time"
)

// DefaultDrainTimeout is the default of [ApplyOptions.DrainTimeout].
const DefaultDrainTimeout = time.Minute

var (
	// ErrRefused means that Apply changed nothing, because it could not have
	// finished, or not safely. The error's text says why.
	ErrRefused = errors.New("nothing was changed")
	// ErrUnfinished means that a migration stopped part of the way. Nothing is
	// lost, but consumers may get no messages until another Apply finishes it.
	ErrUnfinished = errors.New("the migration is unfinished")
	// ErrInUse means that all was applied, except that pruning kept a queue
	// which holds messages or has consumers.
	ErrInUse = errors.New("queues that are in use were not pruned")
	// ErrMismatch means that the broker, read back, does not match the topology.
	ErrMismatch = errors.New("the broker does not match the topology after the changes")
)

// ApplyOptions adjust one run. The zero value only adds, and deletes nothing.
type ApplyOptions struct {
	// Migrate replaces the queues and exchanges whose settings differ, keeping
	// their bindings and messages.
	Migrate bool
	// PruneBindings removes extra bindings on the topology's queues.
	PruneBindings bool
	// Prune removes those, and also the extra objects that the topology owns.
	Prune bool
	// AMQPOnly does without the management API. It can only add, and the plan's
	// Warnings say what it could not verify.
	AMQPOnly bool
	// Wait is how long to wait for a broker that does not answer yet.
	Wait time.Duration
	// DrainTimeout is how long a migration waits for a queue that has stopped
	// draining, and the longest delay that pruning waits out in a retry queue.
	DrainTimeout time.Duration
	// Confirm, if set, sees a plan that migrates before anything is changed. An
	// error from it ends the run.
	Confirm func(*Plan) error
	// Progress, if set, is called as the work goes on, from several goroutines at once.
	Progress func(Change, Step)
}

func (o ApplyOptions) allows(flag Flag) bool {
	switch flag {
	case FlagMigrate:
		return o.Migrate
	case FlagPruneBindings:
		return o.PruneBindings || o.Prune
	case FlagPrune:
		return o.Prune
	}
	return true
}

// Step is how far a change has come, in words that can be shown.
type Step string

// StepDone ends every change that succeeds. Most have no other step.
const StepDone Step = "done"

// The steps of a migration, in order. An exchange has only some of them.
const (
	StepPrepared     Step = "declared its holding queue"
	StepHoldingBound Step = "bound the holding queue"
	StepDiverted     Step = "diverted its traffic"
	StepEmptying     Step = "moving its messages out"
	StepEmptied      Step = "found it empty"
	StepDeleted      Step = "deleted the old one"
	StepDeclared     Step = "declared the new one"
	StepQueueBound   Step = "bound it again"
	StepRestored     Step = "restored its traffic"
	StepReturning    Step = "moving its messages back"
	StepReturned     Step = "found the holding queue empty"
	// StepUndoing takes the place of StepDeleted if the migration cannot be safe.
	StepUndoing Step = "stopped, and putting the old one back"
)

// The steps of removing a queue.
const (
	StepDraining Step = "waiting for it to drain"
	StepUnbound  Step = "unbound it, and waiting to count again"
)
