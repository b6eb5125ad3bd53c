package reconcile

import (
	"context"
	"slices"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// readSettings returns the settings in force for each of the vhost's queues.
func (r *Reconciler) readSettings(ctx context.Context, queues []management.Totals) (map[string]topology.QueueSettings, error) {
	var live Live
	if err := r.readPolicies(ctx, &live); err != nil {
		return nil, err
	}
	resolver := live.Objects.Resolver()
	settings := make(map[string]topology.QueueSettings, len(queues))
	for _, q := range queues {
		settings[q.Name] = resolver.Queue(queueObject(q.Queue))
	}
	return settings, nil
}

// deadLetterMap follows the dead letters of queues that send them somewhere
// other than a generated dead queue, through the live exchanges and bindings.
type deadLetterMap struct {
	settings map[string]topology.QueueSettings
	router   *routing.Table
	incoming map[string][]topology.BindingObject // by queue
	outgoing map[string][]topology.BindingObject // by exchange
	known    map[string][][]string               // the results of destinations
}

// readDeadLetterMap reads the vhost's bindings only if one of the rows needs them.
func (r *Reconciler) readDeadLetterMap(ctx context.Context, rows []QueueStatus, settings map[string]topology.QueueSettings) (*deadLetterMap, error) {
	m := &deadLetterMap{
		settings: settings, known: map[string][][]string{},
		incoming: map[string][]topology.BindingObject{}, outgoing: map[string][]topology.BindingObject{},
	}
	if !slices.ContainsFunc(rows, func(row QueueStatus) bool { return m.goesElsewhere(row.Name) }) {
		return m, nil
	}
	live, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	m.router = live.Objects.Router()
	for _, b := range live.Objects.Bindings {
		if m.outgoing[b.Source] = append(m.outgoing[b.Source], b); !b.ToExchange {
			m.incoming[b.Destination] = append(m.incoming[b.Destination], b)
		}
	}
	return m, nil
}

func (m *deadLetterMap) goesElsewhere(queue string) bool {
	exchange := m.settings[queue].DeadLetterExchange
	return exchange.IsSet() && exchange.Value != topology.Inlet(queue+".dead")
}

// destinations returns the sets of queues that a dead letter of the queue can
// reach. The queues of one set each get a copy of the same message.
func (m *deadLetterMap) destinations(queue string) [][]string {
	sets, done := m.known[queue]
	if done || !m.goesElsewhere(queue) {
		return sets
	}
	headers := map[string]any{"x-first-death-queue": queue, "x-last-death-queue": queue, wire.HeaderQueue: queue}
	for _, key := range m.deadLetterKeys(queue) {
		if reached := m.router.AppendQueues(nil, m.settings[queue].DeadLetterExchange.Value, key, headers); len(reached) > 0 {
			sets = append(sets, reached)
		}
	}
	m.known[queue] = sets
	return sets
}

// deadLetterKeys returns examples of the keys with which a queue's messages are dead-lettered.
func (m *deadLetterMap) deadLetterKeys(queue string) []string {
	s := m.settings[queue]
	if s.DeadLetterKey.IsSet() {
		return []string{s.DeadLetterKey.Value}
	}
	keys := []string{queue} // as through the default exchange
	for _, in := range m.incoming[queue] {
		source, _ := m.router.Exchange(in.Source)
		if source.Kind == routing.Direct {
			keys = append(keys, in.Key)
			continue
		}
		pattern := "#"
		if source.Kind == routing.Topic {
			pattern = in.Key
		}
		keys = append(keys, routing.ExampleKey(pattern))
		for _, out := range m.outgoing[s.DeadLetterExchange.Value] {
			if routing.Overlap(pattern, out.Key) {
				keys = append(keys, routing.ExampleKey(out.Key))
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// addCounts adds to a row what waits where its dead letters go, but for the queues
// that its counts already include. A queue that dead-letters straight back
// is part of a retry loop, and no dead-letter queue.
func (m *deadLetterMap) addCounts(row *QueueStatus, counts map[string]count, included []string) {
	counted := map[string]bool{}
	for _, name := range included {
		counted[name] = true
	}
	for _, copies := range m.destinations(row.Name) {
		name := slices.MaxFunc(copies, func(a, b string) int { return counts[a].total() - counts[b].total() })
		if counted[name] || slices.Contains(copies, row.Name) {
			continue
		}
		counted[name] = true
		loops := slices.ContainsFunc(m.destinations(name), func(next []string) bool { return slices.Contains(next, row.Name) })
		switch {
		case !loops:
			row.addAll(FigureDead, counts[name])
			if row.DeadQueues == nil {
				row.DeadQueues = map[string]int{}
			}
			row.DeadQueues[name] = counts[name].total()
		case m.settings[name].MessageTTL.IsSet():
			row.addAll(FigureRetrying, counts[name])
		}
	}
}

// TotalDead sums the rows' dead letters, with those of a shared dead-letter queue counted once.
func TotalDead(rows []QueueStatus) (total int) {
	seen := map[string]bool{}
	for _, row := range rows {
		total += row.Dead
		for name, n := range row.DeadQueues {
			if seen[name] {
				total -= n
			}
			seen[name] = true
		}
	}
	return total
}
