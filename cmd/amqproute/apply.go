package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func applyCommand() command {
	return command{
		name:    "apply",
		summary: "make the broker match the file",
		about: `Creates what the broker lacks and updates policies, then reads the broker back
and succeeds only if it matches. If it could not finish, it says so before it
changes anything.`,
		examples: []string{"amqproute apply", "amqproute apply -f deploy/ --url amqp://ci:secret@rabbit.internal/"},
		run:      runApply,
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
	stop := in.progress(func() string { return fmt.Sprintf("Applying: %s made", plural(int(made.Load()), "change")) })
	plan, err := r.Apply(ctx, reconcile.ApplyOptions{Progress: func(reconcile.Change) { made.Add(1) }})
	stop()
	if err != nil {
		return err
	}
	if in.Bool("json") {
		return in.json(plan)
	}
	in.writeChanges(plan.Changes)
	if len(plan.Changes) == 0 {
		in.linef("No changes: vhost %q matches the file.", plan.VHost)
	} else {
		in.linef("Applied %s: vhost %q matches the file.", plural(len(plan.Changes), "change"), plan.VHost)
	}
	return nil
}
