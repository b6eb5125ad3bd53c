package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/task"
)

var tasksSuite = harness.Suite{
	Name:  "tasks",
	About: "running and submitting tasks, and a worker's memory, against Celery 5.6",
	Comparisons: func(env *harness.Env) []harness.Comparison {
		all := []harness.Comparison{
			runningTasks(env, taskLoad{queue: "classic"}, 8),
			runningTasks(env, taskLoad{queue: "classic", redis: true}, 5),
			submittingTasks(env, taskLoad{queue: "classic"}),
			workerMemory(env),
		}
		if env.Short {
			return all
		}
		return append(all,
			runningTasks(env, taskLoad{queue: "quorum"}, 8),
			runningTasks(env, taskLoad{queue: "quorum", redis: true}, 5),
			runningTasks(env, taskLoad{queue: "classic", fromPython: true}, 0),
			submittingTasks(env, taskLoad{queue: "quorum"}),
		)
	},
}

var emptyTask = task.Define[struct{}, struct{}]("empty")

// runningTasks times workers on the same backlog, from their hundredth task,
// so that starting up does not count.
func runningTasks(env *harness.Env, load taskLoad, bound float64) harness.Comparison {
	ours, theirs := env.Size(100_000, 5000), env.Size(12_000, 1000)
	if load.redis {
		ours, theirs = ours/2, theirs/2
	}
	concurrency := 1
	if load.redis { // enough for the round trips to be shared
		concurrency = 256
	}
	c := harness.Comparison{Title: "run empty tasks, " + load.String(), Sides: []harness.Side{
		load.side("amqproute", func(s *taskSite, ctx context.Context) error { return s.runInGo(ctx, ours, concurrency) }),
	}}
	if load.redis {
		c.Sides = append(c.Sides, load.side("amqproute, concurrency 1", func(s *taskSite, ctx context.Context) error { return s.runInGo(ctx, ours/4, 1) }))
	} else {
		// All that the broker can deliver: this loop only counts the messages.
		const ceiling = "amqp091 multi-ack"
		c.Sides = append(c.Sides, load.side(ceiling, func(s *taskSite, ctx context.Context) error {
			if err := s.fill(ctx, ours); err != nil {
				return err
			}
			return (&job{Run: s.Run, vhost: s.vhost, workload: workload{count: ours}}).consumeMultiAck(ctx)
		}))
		c.Targets = append(c.Targets, harness.Target{Metric: harness.Rate, Side: "amqproute", Against: ceiling})
	}
	for workers := 1; workers <= env.Size(2, 1); workers++ {
		name := "Celery, solo × " + strconv.Itoa(workers)
		c.Sides = append(c.Sides, load.side(name, func(s *taskSite, ctx context.Context) error { return s.runInCelery(ctx, theirs, workers) }))
		c.Targets = append(c.Targets, harness.Target{Metric: harness.Rate, Side: "amqproute", Against: name, AtLeast: bound})
	}
	return c
}

func (s *taskSite) runInGo(ctx context.Context, count, concurrency int) error {
	if err := s.fill(ctx, count); err != nil {
		return err
	}
	var done atomic.Int64
	first, last := make(chan struct{}), make(chan struct{})
	config := task.WorkerConfig{Config: s.config, Concurrency: concurrency}
	config.Observers = []task.Observer{func(e task.Event) {
		if e.Stage != task.Succeeded { // by then the result is stored
			return
		}
		switch done.Add(1) {
		case tick:
			close(first)
		case int64(count):
			close(last)
		}
	}}
	w, err := task.NewWorker(config)
	if err != nil {
		return err
	}
	emptyTask.Handle(w, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(ctx); stop() }()
	await := func(c chan struct{}) error {
		select {
		case <-c:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("the worker stopped after %d tasks", done.Load())
		}
	}
	if err = await(first); err == nil {
		err = s.Time(count-tick, func() error { return await(last) })
	}
	stop()
	return errors.Join(err, <-stopped, s.checkResults(count))
}

func (s *taskSite) runInCelery(ctx context.Context, count, workers int) error {
	// The surplus keeps every worker busy to the end, whatever each has prefetched.
	if err := s.fill(ctx, count+tick+2000*(workers-1)); err != nil {
		return err
	}
	for range workers {
		if _, err := s.startCeleryWorker(ctx); err != nil {
			return err
		}
	}
	if err := s.awaitTicks(1); err != nil {
		return err
	}
	return errors.Join(s.Time(count, func() error { return s.awaitTicks(count / tick) }), s.checkResults(count))
}

func submittingTasks(env *harness.Env, load taskLoad) harness.Comparison {
	const ours, theirs = "amqproute DelayAsync", "Celery"
	return harness.Comparison{
		Title: "submit from one caller, with confirms, " + load.String(),
		Sides: []harness.Side{
			load.side(ours, func(s *taskSite, ctx context.Context) error {
				count := env.Size(100_000, 5000)
				return errors.Join(s.Time(count, func() error { return s.fill(ctx, count) }), s.awaitQueue(ctx, workQueue, count))
			}),
			load.side(theirs, func(s *taskSite, ctx context.Context) error {
				count := env.Size(3000, 300)
				if _, err := s.startPython(ctx, "-m", "celery_peer", strconv.Itoa(count+tick)); err != nil {
					return err
				}
				if err := s.awaitTicks(1); err != nil {
					return err
				}
				// The last hundred keep the process alive while its CPU time is read.
				if err := s.Time(count-tick, func() error { return s.awaitTicks(count/tick - 1) }); err != nil {
					return err
				}
				return s.awaitQueue(ctx, workQueue, count+tick)
			}),
		},
		Targets: []harness.Target{{Metric: harness.Rate, Side: ours, Against: theirs, AtLeast: 15}},
	}
}

// workerMemory measures worker processes: idle, and then after some work.
func workerMemory(env *harness.Env) harness.Comparison {
	const (
		idle, celery = "amqproute, idle", "Celery solo, idle"
		countdowns   = "amqproute, countdowns from Go"
		etas         = "amqproute, ETAs from Python"
		busy         = "amqproute, as many tasks run"
		delayQueue   = "amqproute.delay.1h8m16s"
	)
	count := env.Size(100_000, 2000)
	side := func(name string, start func(*taskSite, context.Context) (int, error), work func(*taskSite, context.Context) error) harness.Side {
		return taskLoad{queue: "classic"}.side(name, func(s *taskSite, ctx context.Context) error {
			pid, err := start(s, ctx)
			if err == nil {
				err = errors.Join(s.fill(ctx, tick), s.awaitTicks(1))
			}
			if err == nil && work != nil {
				err = work(s, ctx)
			}
			if err != nil {
				return err
			}
			resident, err := harness.ResidentMiB(pid)
			s.Record(harness.MemoryMiB, resident)
			return err
		})
	}
	const wait = 90 * time.Minute
	return harness.Comparison{
		Title: fmt.Sprintf("worker memory, idle and with %d tasks waiting", count), MaxRuns: 1,
		Sides: []harness.Side{
			side(idle, (*taskSite).startGoWorker, nil),
			side(celery, (*taskSite).startCeleryWorker, nil),
			side(countdowns, (*taskSite).startGoWorker, func(s *taskSite, ctx context.Context) error {
				return errors.Join(s.fill(ctx, count, task.Countdown(wait)), s.awaitQueue(ctx, delayQueue, count))
			}),
			side(etas, (*taskSite).startGoWorker, func(s *taskSite, ctx context.Context) error {
				s.fromPython = true
				return errors.Join(s.fill(ctx, count, task.Countdown(wait)), s.awaitQueue(ctx, delayQueue, count))
			}),
			side(busy, (*taskSite).startGoWorker, func(s *taskSite, ctx context.Context) error {
				s.fromPython = true
				return errors.Join(s.fill(ctx, count), s.awaitTicks(count/tick))
			}),
		},
		Targets: []harness.Target{
			{Metric: harness.MemoryMiB, Side: idle, Against: celery, AtMost: 0.5},
			{Metric: harness.MemoryMiB, Side: countdowns, Against: idle, AtMost: 1.1},
			{Metric: harness.MemoryMiB, Side: etas, Against: idle},
			{Metric: harness.MemoryMiB, Side: etas, Against: busy},
		},
	}
}
