package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology/reconcile"
)

func planCommand() command {
	return command{
		name:    "plan",
		summary: "show how the broker differs from the file",
		about: `Compares every argument, binding and policy, and changes nothing. A line starts
with + to create, ~ to update, ! to migrate, - to remove, = to keep, or ? for
an external object that is absent.

It fails if a policy would drop messages from the file's queues, or if the
broker's version, plugins or limits rule a change out.`,
		examples: []string{"amqproute plan", "amqproute plan --exit-code --json > plan.json"},
		flags: []cli.Flag{
			&cli.BoolFlag{Name: "exit-code", Usage: "exit with 2 if the broker differs"},
		},
		run: runPlan,
	}
}

func runPlan(ctx context.Context, in *invocation) error {
	topo, err := in.topology()
	if err != nil {
		return err
	}
	r, err := in.reconciler(topo)
	if err != nil {
		return err
	}
	defer r.Close()
	plan, err := r.Plan(ctx)
	if err != nil {
		return err
	}
	if !in.Bool("json") {
		in.writePlan(plan)
	} else if err := in.json(plan); err != nil {
		return err
	}
	if reasons := plan.Unsupported(); len(reasons) > 0 {
		return fmt.Errorf("this broker cannot take the file:\n  %s", strings.Join(reasons, "\n  "))
	}
	if len(plan.Hazards) > 0 {
		return fmt.Errorf("policies would drop messages:\n  %s", strings.Join(plan.Hazards, "\n  "))
	}
	if plan.Drifted() && in.Bool("exit-code") {
		return exitDrift
	}
	return nil
}

func (c *console) writePlan(plan *reconcile.Plan) {
	c.writeChanges(plan.Changes)
	if len(plan.Extra) > 0 {
		if plan.Drifted() {
			c.linef("")
		}
		c.linef("Not in the file:")
		c.writeChanges(plan.Extra)
	}
	for _, warning := range plan.Warnings {
		c.notef("Warning: %s", warning)
	}
	if plan.Drifted() || len(plan.Extra) > 0 {
		c.linef("")
	}
	if !plan.Drifted() {
		c.linef("No changes: vhost %q matches the file.", plan.VHost)
		return
	}

	counts := map[reconcile.Action]int{}
	for _, change := range plan.Changes {
		counts[change.Action]++
	}
	var parts []string
	for _, action := range []reconcile.Action{reconcile.Create, reconcile.Update, reconcile.Migrate, reconcile.Remove} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", counts[action], action))
		}
	}
	if counts[reconcile.Missing] > 0 {
		parts = append(parts, fmt.Sprintf("%d missing", counts[reconcile.Missing]))
	}
	c.linef("Plan for vhost %q: %s.", plan.VHost, strings.Join(parts, ", "))
}
