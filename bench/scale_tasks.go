package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/beat"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
	"github.com/amqproute/amqproute/task/tasktest"
)

const tasksFile = `
queues:
  work: {concurrency: 16}
  spare: {}
routes: [{task: "#", queue: work}]
`

var (
	increment = task.Define[int, int]("increment")
	length    = task.Define[[]int, int]("length")
)

func lengthOf(_ context.Context, list []int) (int, error) { return len(list), nil }

var taskScenes = []scene{{"tasks: n, with results in Redis", 2, 1_000, []step{
	inVHost(tasksFile), withRedis, withMonitor, withWorker, withClient,
	batch, group,
	flow("Chord", func(s *stage) task.Step {
		return task.Chord(slices.Repeat([]task.Step{increment.With(1)}, s.n), length.Piped())
	}),
	call("Client.Revoke", func(s *stage) error { return s.client.Revoke(s.ctx, s.names("id$i")...) }),
	cli("control revoke -d worker1 other$i --terminate", "worker1"),
	cli("control revoked -d worker1 --json", "other$n"),
	cli("call increment --args [$n] --id known --wait", ""),
	cli("result known", "SUCCESS"),
	given(func(s *stage) error {
		return s.until(func() (bool, error) {
			heard, err := s.monitor.succeeded(s.ctx)
			return heard >= 3*s.n+2, err
		})
	}),
	page("/tasks", "increment"), page("/api/tasks?q=known", "known"), page("/task?id=known", "known"),
}}, {"tasks: n, with results by reply", 2, 1_000, []step{
	inVHost(tasksFile), withWorker, withClient,
	batch, group,
	cli("call increment --args [41] --wait", "42"),
}}, {"tasks: n, one after another", 2, 50, []step{
	inVHost(tasksFile), withRedis, withWorker, withClient,
	call("Delay, Get", func(s *stage) error {
		return s.times(func(i int) error {
			result, err := increment.Delay(s.ctx, s.client, i)
			if err != nil {
				return err
			}
			return errOf(result.Get(s.ctx))
		})
	}),
	call("Start with OnSuccess and OnFailure, Get", func(s *stage) error {
		return s.times(func(i int) error {
			result, err := task.Start[int](s.ctx, s.client, increment.With(i).OnSuccess(increment.Piped()).OnFailure(length.With(nil)))
			if err != nil {
				return err
			}
			return errOf(result.Get(s.ctx))
		})
	}),
	call("Store.Admit, Forget", func(s *stage) error {
		store, err := result.New(result.Config{URL: s.redisURL})
		if err != nil {
			return err
		}
		defer store.Close()
		return s.times(func(i int) error {
			return cmp.Or(errOf(store.Admit(s.ctx, "increment", result.Rate{Interval: time.Second, Horizon: time.Hour})), store.Forget(s.ctx, fmt.Sprint(i)))
		})
	}),
	flow("Chain", func(s *stage) task.Step {
		return task.Chain(increment.With(0), task.Chain(slices.Repeat([]task.Step{increment.Piped()}, s.n-1)...))
	}),
}}, {"tasks: one, with n numbers", 2, 20_000, []step{
	inVHost(tasksFile), withRedis, withWorker, withClient,
	flow("Start, compressed", func(s *stage) task.Step { return length.With(make([]int, s.n), task.Compress()) }),
	pure("protocol: Encode, Decode, Bind", func(s *stage) error {
		args, err := protocol.NewArguments(make([]int, s.n))
		message, encodeErr := (&protocol.Request{Task: "length", ID: "id", Arguments: args}).Encode()
		request, decodeErr := protocol.Decode(message)
		if err := cmp.Or(err, encodeErr, decodeErr); err != nil {
			return err
		}
		list, err := protocol.Bind[[]int](request.Arguments)
		return atLeast(s.n, len(list), err)
	}),
	pure("tasktest.Run", func(s *stage) error {
		outcome := tasktest.Run(s.ctx, length, lengthOf, make([]int, s.n))
		return atLeast(s.n, outcome.Result, outcome.Err)
	}),
}}, {"control: n workers", 1, 4, []step{
	inVHost(tasksFile),
	call("Worker.Run, until all reply", func(s *stage) error { return s.startWorkers(s.n) }),
	toAll("ping"), toAll("stats"), toAll("registered"), toAll("active"), toAll("active_queues"),
	toAll("add_consumer spare"), toAll("cancel_consumer spare"),
	toAll("rate_limit length 10/m"), toAll("time_limit length 1m"),
	toAll("autoscale --min 2 --max 8"), toAll("pool_grow"), toAll("pool_shrink"),
	toAll("enable_events"), toAll("disable_events"),
	cliEach("control ping", "pong").as("amqproute control ping, to whoever is there"),
	withMonitor,
	request(http.MethodPost, "/api/control", `{"command": "ping", "all": true}`, "worker$n"),
	given(func(s *stage) error {
		return s.until(func() (bool, error) {
			var heard struct{ Total int }
			err := harness.GetJSON(s.ctx, s.monitor.URL+"/api/workers", &heard)
			return heard.Total == s.n, err
		})
	}),
	page("/workers", "worker1"), page("/worker?name=worker1", "increment"),
	toAll("shutdown"),
	stopping("Worker.Run, stopping"),
}}, {"schedules: n in the file and n in Redis", 1, 500, []step{
	inVHost(tasksFile + "schedules:\n  file$i: {every: 1s, task: increment, args: [$i]}"), withRedis,
	putEntries("Catalog.Add", (*beat.Catalog).Add),
	putEntries("Catalog.Replace", (*beat.Catalog).Replace),
	pure("beat.New, SetTopology", func(s *stage) error {
		scheduler, err := beat.New(beat.Config{URL: s.vhost.URL, Topology: s.vhost.Topology})
		if err != nil {
			return err
		}
		return scheduler.SetTopology(s.vhost.Topology)
	}),
	withCatalog("Catalog.List, Entry.Next", func(s *stage, c *beat.Catalog) error {
		entries, err := c.List(s.ctx)
		firings := 0
		for _, e := range entries {
			firings += len(e.Next(time.Now(), 1))
		}
		return atLeast(2*s.n, firings, err)
	}),
	cliEach("schedule list", "Tokyo"),
	cli("schedule add extra increment --every 1h", "extra"),
	cli("schedule pause extra", "extra"),
	cli("schedule resume extra", "extra"),
	cli("schedule remove extra", "extra"),
	invocation{line: "beat", until: func(s *stage) error { return s.holds("work", s.n) }}.step().as("amqproute beat, until the file's have fired"),
	withMonitor,
	page("/schedules", "file1"),
	request(http.MethodPost, "/api/schedules/pause", `{"name": "file1"}`, "Paused"),
	request(http.MethodPost, "/api/schedules/resume", `{"name": "file1"}`, "Resumed"),
}}}

func (s *stage) taskConfig() task.Config {
	return task.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Results: s.redisURL, Events: s.monitor != nil, Logger: silent}
}

var withClient = given(func(s *stage) (err error) {
	if s.client, err = task.NewClient(s.ctx, s.taskConfig()); err == nil {
		s.Cleanup(func() error { return s.client.Close(s.ctx) })
	}
	return err
})

var withWorker = given(func(s *stage) error { return s.startWorkers(1) })

// startWorkers returns once they all answer a ping. They are named from worker1 up.
func (s *stage) startWorkers(count int) error {
	var workers []*task.Worker
	var names []string
	for i := range count {
		w, err := task.NewWorker(task.WorkerConfig{Config: s.taskConfig(), Node: fmt.Sprint("worker", i+1)})
		if err != nil {
			return err
		}
		increment.Handle(w, func(_ context.Context, n int) (int, error) { return n + 1, nil })
		length.Handle(w, lengthOf)
		workers, names = append(workers, w), append(names, w.Node())
	}
	s.background(func(ctx context.Context) error {
		ended := make(chan error)
		for _, w := range workers {
			go func() { ended <- w.Run(ctx) }()
		}
		var err error
		for range workers {
			err = errors.Join(err, <-ended)
		}
		return err
	})
	client, err := control.NewClient(control.Config{URL: s.vhost.URL})
	if err != nil {
		return err
	}
	defer client.Close()
	return cmp.Or(s.until(func() (bool, error) {
		return !slices.ContainsFunc(workers, func(w *task.Worker) bool { return w.Health() != nil }), nil
	}), errOf(client.Call(s.ctx, control.Ping(), control.Target{Workers: names})))
}

// toAll gives a command to the n workers by name, and so fails unless each replies.
func toAll(command string) step {
	return cliEach("control "+command+" --worker=worker$i", "worker").as("amqproute control " + command)
}

var batch = call("DelayBatch, Get each", func(s *stage) error {
	results, err := increment.DelayBatch(s.ctx, s.client, make([]int, s.n))
	if err != nil {
		return err
	}
	return s.times(func(i int) error { return errOf(results[i].Get(s.ctx)) })
})

var group = call("Group, State, Get", func(s *stage) error {
	result, err := task.Start[[]int](s.ctx, s.client, task.Group(slices.Repeat([]task.Step{increment.With(1)}, s.n)...))
	if err != nil {
		return err
	}
	_, stateErr := result.State(s.ctx)
	list, err := result.Get(s.ctx)
	return atLeast(s.n, len(list), cmp.Or(stateErr, err))
})

// flow times a workflow whose result is n.
func flow(name string, build func(*stage) task.Step) step {
	return call(name, func(s *stage) error {
		result, err := task.Start[int](s.ctx, s.client, build(s))
		if err != nil {
			return err
		}
		got, err := result.Get(s.ctx)
		return atLeast(s.n, got, err)
	})
}

func putEntries(name string, put func(*beat.Catalog, context.Context, beat.Entry) (beat.Entry, error)) step {
	return withCatalog(name, func(s *stage, c *beat.Catalog) error {
		return s.times(func(i int) error {
			return errOf(put(c, s.ctx, beat.Entry{Name: fmt.Sprint("redis", i), Cron: "0 3 29 2 *", Timezone: "Asia/Tokyo", Task: "increment"}))
		})
	})
}

func withCatalog(name string, do func(*stage, *beat.Catalog) error) step {
	return call(name, func(s *stage) error {
		c, err := beat.NewCatalog(beat.Config{URL: s.vhost.URL, Topology: s.vhost.Topology, Redis: s.redisURL})
		if err != nil {
			return err
		}
		defer c.Close()
		return do(s, c)
	})
}
