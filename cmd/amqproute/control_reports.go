package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/topology"
)

func controlReports() []controlMethod {
	oneColumn := func(text string) []string { return []string{text} }
	return []controlMethod{
		{name: "ping", summary: "list the workers that answer", command: always(control.Ping())},
		{
			name: "stats", summary: "show each worker's concurrency and task counts", example: "--json", command: always(control.Stats()),
			heading: []string{"PID", "UPTIME", "TASKS", "QUEUE", "CONCURRENCY", "PREFETCH"}, rows: statsRows,
		},
		{
			name: "registered", summary: "list the tasks that workers can run", command: always(control.Registered()),
			heading: []string{"TASK"}, rows: rowEach(oneColumn),
		},
		{
			name: "active", summary: "list the running tasks", command: always(control.Active()),
			heading: []string{"ID", "TASK", "RUNNING"},
			rows: rowEach(func(r control.Request) []string {
				running := max(time.Since(time.UnixMilli(int64(r.Started*1000))), 0)
				return []string{r.ID, r.Name, topology.FormatDuration(running.Round(time.Second))}
			}),
		},
		{
			name: "active_queues", summary: "list the queues being consumed", command: always(control.ActiveQueues()),
			heading: []string{"QUEUE"}, rows: rowEach(func(q control.Queue) []string { return []string{q.Name} }),
		},
		{
			name: "revoked", summary: "list the revoked ids that workers remember", command: always(control.Revoked()),
			heading: []string{"ID"}, rows: rowEach(oneColumn),
		},
	}
}

// rowEach reads a reply as a list, and makes a row of each item.
func rowEach[T any](row func(T) []string) func(control.Reply) ([][]string, error) {
	return func(reply control.Reply) ([][]string, error) {
		var items []T
		if err := reply.Decode(&items); err != nil {
			return nil, err
		}
		rows := make([][]string, len(items))
		for i, item := range items {
			rows[i] = row(item)
		}
		return rows, nil
	}
}

// statsRows has a row for each pool: one for a Python worker, and one a queue for a Go worker.
func statsRows(reply control.Reply) ([][]string, error) {
	var stats control.WorkerStats
	if err := reply.Decode(&stats); err != nil {
		return nil, err
	}
	var tasks int64
	for _, n := range stats.Total {
		tasks += n
	}
	pools := stats.Queues
	if len(pools) == 0 {
		whole := control.QueuePool{Range: control.Range{Current: stats.Pool.Concurrency}, Prefetch: stats.Prefetch}
		if stats.Autoscaler != nil {
			whole.Range = *stats.Autoscaler
		}
		pools = map[string]control.QueuePool{"-": whole}
	}
	var rows [][]string
	for _, queue := range slices.Sorted(maps.Keys(pools)) {
		pool := pools[queue]
		concurrency := strconv.Itoa(pool.Current)
		if pool.Min < pool.Max {
			concurrency += fmt.Sprintf(" (%d to %d)", pool.Min, pool.Max)
		}
		rows = append(rows, []string{
			strconv.Itoa(stats.PID), topology.FormatDuration(time.Duration(stats.Uptime) * time.Second),
			strconv.FormatInt(tasks, 10), queue, concurrency, strconv.Itoa(pool.Prefetch),
		})
	}
	return rows, nil
}
