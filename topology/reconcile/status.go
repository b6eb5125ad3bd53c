package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// delayed names the row of Status that sums the shared delay queues.
const delayed = "amqproute.delay"

// QueueStatus counts the messages of one queue and of its generated queues.
type QueueStatus struct {
	Name string `json:"name"`
	// Missing is set for a queue of the topology that the broker lacks.
	Missing bool `json:"missing,omitempty"`
	Ready   int  `json:"ready"`
	// Unacked is up to five seconds old for a quorum queue. The rest is current.
	Unacked int `json:"unacked"`
	// Retrying counts the messages that wait to enter the queue, or that the
	// queue itself holds back after a return, as it can from RabbitMQ 4.3.
	Retrying int `json:"retrying"`
	// Dead includes messages that the broker has yet to move to the dead queue.
	Dead int `json:"dead"`
	// DeadQueues counts the queues behind a dead-letter exchange that is not
	// amqproute's. Dead includes all that they hold, from whichever queue it came.
	DeadQueues map[string]int `json:"dead_queues,omitempty"`
	Consumers  int            `json:"consumers"`
	// Overdue lists those of Retrying that should have arrived, with the reason.
	Overdue []Overdue `json:"overdue,omitempty"`
	// Unknown names the figures that the broker did not give in full, as when a
	// queue's node is down or it collects no metrics. They are null in JSON.
	Unknown []Figure `json:"unknown,omitempty"`
}

// Status counts the messages of the topology's queues, in the file's order, or
// without a topology those of the vhost, by name. Messages that were published
// with a delay are under Retrying in a last row, named amqproute.delay.
func (r *Reconciler) Status(ctx context.Context) ([]QueueStatus, error) {
	if err := r.checkAPI(ctx); err != nil {
		return nil, err
	}
	queues, err := r.api.Totals(ctx, r.vhost)
	if errors.Is(err, management.ErrNotFound) {
		return nil, fmt.Errorf("vhost %q does not exist: apply the topology first", r.vhost)
	} else if err != nil {
		return nil, err
	}
	rows := r.statusRows(queues)
	settings, err := r.readSettings(ctx, queues)
	if err != nil {
		return nil, err
	}
	deadLetters, err := r.readDeadLetterMap(ctx, rows, settings)
	if err != nil {
		return nil, err
	}
	named := indexBy(rows, func(row *QueueStatus) string { return row.Name })
	reached := map[string]bool{}
	for _, row := range rows {
		for _, name := range slices.Concat(deadLetters.destinations(row.Name)...) {
			reached[name] = true
		}
	}
	counts, err := r.count(ctx, filter(queues, func(q management.Totals) bool {
		owner, _ := ownerOf(q.Name)
		return named[q.Name] != nil || named[owner] != nil || reached[q.Name]
	}))
	if err != nil {
		return nil, err
	}
	included := map[string][]string{} // the generated queues of each row
	for name, n := range counts {
		if row := named[name]; row != nil {
			row.addOwn(n)
			row.add(waitingFigure(settings[name]), n.leaving, false)
		} else if owner, role := ownerOf(name); named[owner] != nil {
			named[owner].addAll(generatedFigure(role), n)
			included[owner] = append(included[owner], name)
		}
	}
	for i := range queues {
		owner, _ := ownerOf(queues[i].Name)
		if overdue, found := overdueIn(&queues[i], counts[queues[i].Name]); found && named[owner] != nil {
			named[owner].Overdue = append(named[owner].Overdue, overdue)
		}
	}
	for i := range rows {
		deadLetters.addCounts(&rows[i], counts, included[rows[i].Name])
	}
	return rows, nil
}

// waitingFigure says how to count a queue's messages that are neither ready nor
// unacked. The API has them in the total, and does not say why they wait.
func waitingFigure(settings topology.QueueSettings) Figure {
	if settings.DelaysReturns() {
		return FigureRetrying
	}
	return FigureDead
}

func generatedFigure(role topology.Role) Figure {
	if role == topology.RoleDead {
		return FigureDead
	}
	return FigureRetrying
}

// statusRows returns the rows to show, with nothing counted yet.
func (r *Reconciler) statusRows(queues []management.Totals) []QueueStatus {
	rows := []QueueStatus{}
	live := indexBy(queues, func(q *management.Totals) string { return q.Name })
	if r.topo != nil {
		for _, q := range r.topo.Queues {
			rows = append(rows, QueueStatus{Name: q.Name, Missing: true})
		}
	} else {
		for _, q := range queues {
			if owner, _ := ownerOf(q.Name); !q.Exclusive && owner != delayed && live[owner] == nil {
				rows = append(rows, QueueStatus{Name: q.Name})
			}
		}
		slices.SortFunc(rows, func(a, b QueueStatus) int { return cmp.Compare(a.Name, b.Name) })
	}
	if live[delayed+".dead"] != nil {
		rows = append(rows, QueueStatus{Name: delayed})
	}
	return rows
}

// ownerOf reads a generated queue's name. It goes by the name alone, so that it
// also knows the retry queue of a delay that the file no longer has.
func ownerOf(queue string) (owner string, role topology.Role) {
	if owner, ok := strings.CutPrefix(queue, scaffoldName(holding, "")); ok {
		return owner, topology.RoleDelay
	}
	if owner, role = topology.ReadGeneratedName(queue); owner == "" && role != topology.RoleDeclared {
		return delayed, role
	}
	return owner, role
}
