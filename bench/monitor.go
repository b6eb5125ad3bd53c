package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/task"
)

const (
	heardPercent harness.Metric = "% of tasks heard"
	lagMillis    harness.Metric = "ms behind at the end"
)

var monitorSuite = harness.Suite{
	Name:  "monitor",
	About: "the dashboard on the events of a worker at full speed, while its task list is being read",
	Comparisons: func(env *harness.Env) []harness.Comparison {
		side := func(tasks int) harness.Side {
			return harness.Side{Name: fmt.Sprint(tasks, " tasks"), Run: func(ctx context.Context, r *harness.Run) error {
				return watchWorker(ctx, r, tasks)
			}}
		}
		few, many := side(env.Size(100_000, 10_000)), side(env.Size(1_000_000, 100_000))
		return []harness.Comparison{{
			Title: "Empty tasks on a classic queue", Sides: []harness.Side{few, many}, MaxRuns: 3,
			Targets: []harness.Target{
				{Metric: heardPercent, Side: many.Name, AtLeast: 100},
				{Metric: lagMillis, Side: many.Name, AtMost: 1000},
				{Metric: harness.MemoryMiB, Side: many.Name, Against: few.Name, AtMost: 1.1},
			},
		}}
	},
}

var watchedTask = task.Define[int, struct{}]("watched")

const watchedTopology = `
version: 1
queues:
  work: {type: classic, concurrency: 64}
routes:
  - {task: watched, queue: work}
`

// watchWorker fills a queue, lets a worker empty it, and records what the
// monitor made of that. The rate and the client's CPU are the worker's.
func watchWorker(ctx context.Context, r *harness.Run, tasks int) error {
	vhost, err := r.VHost(ctx, watchedTopology)
	if err != nil {
		return err
	}
	config := task.Config{URL: vhost.URL, Topology: vhost.Topology, Results: task.ResultsDisabled}
	if err := submitWatched(ctx, config, tasks); err != nil {
		return err
	}
	m, err := startMonitor(ctx, r, vhost)
	if err != nil {
		return err
	}
	config.Events = true
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	if err != nil {
		return err
	}
	var ran atomic.Int64
	watchedTask.Handle(worker, func(context.Context, int) (struct{}, error) {
		ran.Add(1)
		return struct{}{}, nil
	})
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() {
		stopped <- worker.Run(ctx)
		stop()
	}()
	r.Cleanup(func() error {
		stop()
		return <-stopped
	})

	var peak float64
	err = r.Time(tasks, func() error {
		for tick := 0; ran.Load() < int64(tasks) && ctx.Err() == nil; tick++ {
			time.Sleep(10 * time.Millisecond)
			if tick%100 == 99 { // as an open page does, and twice as often
				if _, err := m.succeeded(ctx); err != nil {
					return err
				}
				resident, _ := harness.ResidentMiB(m.pid)
				peak = max(peak, resident)
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	heard, lag, err := m.catchUp(ctx, tasks)
	if err != nil {
		return err
	}
	resident, err := harness.ResidentMiB(m.pid)
	r.Record(heardPercent, 100*float64(heard)/float64(tasks))
	r.Record(lagMillis, float64(lag.Milliseconds()))
	r.Record(harness.MemoryMiB, max(peak, resident))
	return err
}

func submitWatched(ctx context.Context, config task.Config, tasks int) error {
	client, err := task.NewClient(ctx, config)
	if err != nil {
		return err
	}
	batch := make([]int, 10_000)
	for sent := 0; sent < tasks && err == nil; sent += len(batch) {
		_, err = watchedTask.DelayBatch(ctx, client, batch[:min(len(batch), tasks-sent)])
	}
	return cmp.Or(err, client.Close(ctx))
}

type runningMonitor struct {
	URL string
	pid int
}

// startMonitor returns once the monitor receives events.
func startMonitor(ctx context.Context, r *harness.Run, vhost *harness.VHost, env ...string) (*runningMonitor, error) {
	cmd, err := r.Command(ctx, vhost, "monitor", "--listen", "127.0.0.1:0", "--json")
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, env...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.Cleanup(func() error { return cmp.Or(cmd.Process.Signal(os.Interrupt), cmd.Wait()) })
	m := &runningMonitor{pid: cmd.Process.Pid}
	if err := json.NewDecoder(stdout).Decode(m); err != nil {
		return nil, fmt.Errorf("reading the monitor's address: %w", err)
	}
	for ; ; time.Sleep(20 * time.Millisecond) {
		var status struct {
			State         string
			EventsProblem string `json:"events_problem"`
		}
		if err := harness.GetJSON(ctx, m.URL+"/api/status", &status); err != nil || status.State == "live" && status.EventsProblem == "" {
			return m, err
		} else if status.State == "down" {
			return nil, errors.New("the monitor cannot read the broker")
		}
	}
}

func (m *runningMonitor) succeeded(ctx context.Context) (int, error) {
	var page struct{ Summary struct{ Succeeded int } }
	err := harness.GetJSON(ctx, m.URL+"/api/tasks", &page)
	return page.Summary.Succeeded, err
}

// catchUp waits until the monitor has heard of all the tasks, or of no more for
// three seconds. lag is how long it took to hear of the last that it did.
func (m *runningMonitor) catchUp(ctx context.Context, tasks int) (heard int, lag time.Duration, err error) {
	for began := time.Now(); heard < tasks && time.Since(began) < lag+3*time.Second; time.Sleep(20 * time.Millisecond) {
		now, err := m.succeeded(ctx)
		if err != nil {
			return 0, 0, err
		}
		if now > heard {
			heard, lag = now, time.Since(began)
		}
	}
	return heard, lag, nil
}
