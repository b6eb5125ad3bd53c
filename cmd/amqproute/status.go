package main

import (
	"context"
	"strconv"

	"github.com/amqproute/amqproute/topology/reconcile"
)

func statusCommand() command {
	return command{
		name:    "status",
		summary: "count each queue's messages and consumers",
		about: `Shows the queues of the file, or with no file those of the vhost. RETRYING and
DEAD count the messages in a queue's retry and dead queues. UNACKED is up to
five seconds old for a quorum queue; the other counts are current.`,
		examples: []string{"amqproute status", "amqproute status --json | jq '.queues[] | select(.dead > 0)'"},
		run:      runStatus,
	}
}

func runStatus(ctx context.Context, in *invocation) error {
	topo, err := in.optionalTopology()
	if err != nil {
		return err
	}
	r, err := in.reconciler(topo)
	if err != nil {
		return err
	}
	defer r.Close()
	queues, err := r.Status(ctx)
	if err != nil {
		return err
	}
	if in.Bool("json") {
		return in.json(struct {
			VHost  string                  `json:"vhost"`
			Queues []reconcile.QueueStatus `json:"queues"`
		}{r.VHost(), queues})
	}

	rows, missing := [][]string{{"QUEUE", "READY", "UNACKED", "RETRYING", "DEAD", "CONSUMERS"}}, 0
	for _, q := range queues {
		own := strconv.Itoa
		if q.Missing {
			missing++
			own = func(int) string { return "-" }
		}
		rows = append(rows, []string{q.Name, own(q.Ready), own(q.Unacked), strconv.Itoa(q.Retrying), strconv.Itoa(q.Dead), own(q.Consumers)})
	}
	in.table(rows)
	if missing > 0 {
		in.notef("The broker lacks %s of the file, shown with dashes: run 'amqproute apply'.", plural(missing, "queue"))
	}
	return nil
}
