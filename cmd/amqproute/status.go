package main

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/amqproute/amqproute/topology/reconcile"
)

func statusCommand() command {
	return command{
		name:    "status",
		summary: "count each queue's messages and consumers",
		about: `Shows the queues of the file, or with no file those of the vhost. RETRYING and
DEAD count the messages in a queue's retry and dead queues, or in those behind
its dead-letter exchange. UNACKED is up to five seconds old for a quorum queue;
the other counts are current.`,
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
	figures := []reconcile.Figure{reconcile.FigureReady, reconcile.FigureUnacked, reconcile.FigureRetrying, reconcile.FigureDead, reconcile.FigureConsumers}
	for _, q := range queues {
		row := []string{q.Name}
		for _, figure := range figures {
			row = append(row, statusCell(q, figure))
		}
		if rows = append(rows, row); q.Missing {
			missing++
		}
	}
	in.table(rows)
	noteDeadQueues(in, queues)
	for _, q := range queues {
		for _, o := range q.Overdue {
			in.notef("Overdue in %s: %s, because %s.", o.Queue, plural(o.Messages, "message"), o.Reason)
		}
	}
	if slices.ContainsFunc(queues, func(q reconcile.QueueStatus) bool { return len(q.Unknown) > 0 }) {
		in.notef("A ? is a count that the broker did not give.")
	}
	if missing > 0 {
		in.notef("The broker lacks %s of the file, shown with dashes: run 'amqproute apply'.", plural(missing, "queue"))
	}
	return nil
}

func statusCell(q reconcile.QueueStatus, figure reconcile.Figure) string {
	switch n := q.Count(figure); {
	case q.Missing && figure != reconcile.FigureRetrying && figure != reconcile.FigureDead:
		return "-"
	case n == nil:
		return "?"
	default:
		return strconv.Itoa(*n)
	}
}

// noteDeadQueues says whose messages DEAD counts, since queues can share a dead-letter queue.
func noteDeadQueues(in *invocation, queues []reconcile.QueueStatus) {
	feeders := map[string][]string{}
	for _, q := range queues {
		for name, held := range q.DeadQueues {
			if held > 0 {
				feeders[name] = append(feeders[name], q.Name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(feeders)) {
		who := feeders[name][0]
		if others := len(feeders[name]) - 1; others > 0 {
			who += " and " + plural(others, "other queue")
		}
		in.notef("DEAD of %s counts all the messages in the dead-letter queue %s.", who, name)
	}
}
