package main

import (
	"cmp"
	"strings"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

var actionSigns = map[reconcile.Action]string{
	reconcile.Create:  "+",
	reconcile.Update:  "~",
	reconcile.Migrate: "!",
	reconcile.Missing: "?",
	reconcile.Remove:  "-",
	reconcile.Keep:    "=",
}

// writeChanges lists changes, one a line. The helper exchanges and bindings of
// a new queue go without saying, and are only counted.
func (c *console) writeChanges(changes []reconcile.Change) {
	newQueues := map[string]bool{}
	for _, change := range changes {
		if change.Action == reconcile.Create && change.Kind == reconcile.Queue {
			newQueues[change.Name] = true
		}
	}
	helpers := map[reconcile.Kind]int{}
	for _, change := range changes {
		if change.Generated && change.Action == reconcile.Create && change.Kind != reconcile.Queue &&
			(newQueues[change.Name] || newQueues[strings.TrimSuffix(change.Name, ".in")] || newQueues[topology.DueQueue("")] && forDelays(change)) {
			helpers[change.Kind]++
		} else {
			c.writeChange(change)
		}
	}
	if len(helpers) > 0 {
		c.linef("+ %s and %s for the new queues",
			plural(helpers[reconcile.Exchange], "helper exchange"), plural(helpers[reconcile.Binding], "binding"))
	}
}

// forDelays reports whether an exchange or a binding is a part of the delayed messages' way.
func forDelays(change reconcile.Change) bool {
	_, isLevel := topology.DelayLevel(change.Name)
	return isLevel || change.Name == topology.DelaySorter || topology.IsRouterOrMirror(change.Name) || change.Binding != nil && topology.IsRouterOrMirror(change.Binding.Source)
}

func (c *console) writeChange(change reconcile.Change) {
	line := actionSigns[change.Action] + " " + change.Object()
	if change.Type != "" && change.Action == reconcile.Create {
		line += " (" + change.Type + ")"
	}
	if change.Messages != nil {
		line += " (" + plural(*change.Messages, "message") + ")"
	}
	if change.Action == reconcile.Keep {
		c.linef("%s, kept: %s", line, change.Note)
		return
	}
	if change.Needs != "" && change.Refusal == "" {
		line += ", needs " + string(change.Needs)
	}
	c.linef("%s", line)
	for _, difference := range change.Differences {
		c.linef("    %s", difference)
	}
	for _, exchange := range change.Reroutes {
		c.linef("    changes where exchange %s sends keys", exchange)
	}
	if remark := cmp.Or(change.Refusal, change.Note); remark != "" {
		c.linef("    %s", remark)
	}
}
