package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func applyCommand() command {
	return command{
		name:    "apply",
		summary: "make the broker match the file",
		about: `Creates what the broker lacks and updates policies, then reads the broker back
and succeeds only if it matches. If a change needs a flag that was not given,
or cannot be safe, it says so before it changes anything.

--migrate keeps a queue's bindings and messages while publishers and consumers
run. Only those that publish through the default exchange must be paused. If
it is killed, run it again.`,
		examples: []string{"amqproute apply", "amqproute apply --wait 1m", "amqproute apply --migrate --prune-bindings"},
		flags: []cli.Flag{
			&cli.BoolFlag{Name: "migrate", Usage: "replace queues and exchanges whose settings differ"},
			&cli.BoolFlag{Name: "prune-bindings", Usage: "remove extra bindings on the file's queues"},
			&cli.BoolFlag{Name: "prune", Usage: "remove those, and unused objects that 'owns' covers"},
			&cli.BoolFlag{Name: "amqp-only", Usage: "do without the management API, and only add"},
			durationFlag("wait", "", "wait up to this `DURATION` for the broker to start"),
			durationFlag("drain-timeout", topology.FormatDuration(reconcile.DefaultDrainTimeout),
				"give up on a queue that does not drain for this `DURATION`"),
			yesFlag(),
		},
		run: runApply,
	}
}

// reconciler works on the vhost that the flags and topo, which may be nil, name.
func (in *invocation) reconciler(topo *topology.Topology) (*reconcile.Reconciler, error) {
	return reconcile.New(reconcile.Config{
		URL: in.url(), ManagementURL: in.String("management-url"), Topology: topo, Logger: in.log,
	})
}

func runApply(ctx context.Context, in *invocation) error {
	topo, err := in.topology()
	if err != nil {
		return err
	}
	r, err := in.reconciler(topo)
	if err != nil {
		return err
	}
	defer r.Close()

	var made atomic.Int64
	showProgress := func() func() {
		return in.progress(func() string { return fmt.Sprintf("Applying: %s made", plural(int(made.Load()), "change")) })
	}
	stop := showProgress()
	done, err := r.Apply(ctx, reconcile.ApplyOptions{
		Migrate: in.Bool("migrate"), PruneBindings: in.Bool("prune-bindings"), Prune: in.Bool("prune"),
		AMQPOnly: in.Bool("amqp-only"), Wait: in.duration("wait"), DrainTimeout: in.duration("drain-timeout"),
		Confirm: func(plan *reconcile.Plan) error {
			stop()
			defer func() { stop = showProgress() }()
			return in.confirmMigrations(ctx, plan)
		},
		Progress: func(change reconcile.Change, step reconcile.Step) {
			if step == reconcile.StepDone {
				made.Add(1)
			} else {
				in.notef("%s: %s", change.Object(), step)
			}
		},
	})
	stop()
	if ctx.Err() != nil && errors.Is(err, reconcile.ErrUnfinished) {
		in.notef("A migration is unfinished. Nothing is lost, but consumers may get nothing until 'amqproute apply --migrate' runs again.")
	}
	if err != nil && len(done.Changes) == 0 && !errors.Is(err, reconcile.ErrInUse) {
		return err
	}
	return errors.Join(in.writeApplied(done, err == nil), err)
}

// confirmMigrations names the publishers that must be paused, and on a terminal asks.
func (in *invocation) confirmMigrations(ctx context.Context, plan *reconcile.Plan) error {
	replaces := false
	for _, change := range plan.Migrations() {
		in.notef("About to %s (%s).", change, change.Note)
		for _, exchange := range change.Reroutes {
			in.notef("That changes where exchange %s sends keys.", exchange)
		}
		replaces = replaces || len(change.Differences) > 0
	}
	if !replaces || !in.interactive() {
		return nil
	}
	return in.confirm(ctx, "Are those publishers paused, or are there none?")
}

func (in *invocation) writeApplied(done *reconcile.Plan, complete bool) error {
	if in.Bool("json") {
		return in.json(done)
	}
	in.writeChanges(done.Changes)
	leftovers := 0
	for _, extra := range done.Extra {
		if extra.Generated && extra.Action == reconcile.Remove {
			leftovers++
		} else if in.Bool("prune") && extra.Messages != nil { // a queue that only its state saved
			in.writeChange(extra)
		}
	}
	for _, warning := range done.Warnings {
		in.notef("Warning: %s", warning)
	}
	outcome := "No changes"
	if len(done.Changes) > 0 {
		outcome = "Applied " + plural(len(done.Changes), "change")
	}
	switch {
	case !complete:
	case in.Bool("amqp-only"):
		in.linef("%s: vhost %q has the file's objects.", outcome, done.VHost)
	case leftovers > 0:
		in.linef("%s: vhost %q has the file's objects, and %s that --prune removes.", outcome, done.VHost, plural(leftovers, "generated one"))
	default:
		in.linef("%s: vhost %q matches the file.", outcome, done.VHost)
	}
	return nil
}
