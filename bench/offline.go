package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

const (
	nanosEach       harness.Metric = "ns each"
	allocationsEach harness.Metric = "allocations each"
	allocatedMiB    harness.Metric = "MiB allocated"

	smallSize, largeSize = "1,000", "10,000"
)

// bySize returns a side for each of the two sizes that the offline targets compare.
func bySize(run func(ctx context.Context, r *harness.Run, size int) error) []harness.Side {
	return []harness.Side{
		{Name: smallSize, Run: func(ctx context.Context, r *harness.Run) error { return run(ctx, r, 1_000) }},
		{Name: largeSize, Run: func(ctx context.Context, r *harness.Run) error { return run(ctx, r, 10_000) }},
	}
}

func growth(metric harness.Metric, atMost float64) harness.Target {
	return harness.Target{Metric: metric, Side: largeSize, Against: smallSize, AtMost: atMost}
}

var routeSuite = harness.Suite{
	Name:  "route",
	About: "a lookup from task name to queues, among 1,000 and 10,000 bindings",
	Comparisons: func(*harness.Env) []harness.Comparison {
		var comparisons []harness.Comparison
		for _, kind := range []routing.Kind{routing.Topic, routing.Direct, routing.Headers} {
			comparisons = append(comparisons, harness.Comparison{
				Title:   fmt.Sprintf("route lookup, %s exchange, by number of bindings", kind),
				Sides:   bySize(func(_ context.Context, r *harness.Run, size int) error { return lookUp(r, kind, size) }),
				Targets: []harness.Target{growth(nanosEach, 1.5), {Metric: allocationsEach, Side: largeSize, AtMost: 0.001}},
			})
		}
		return comparisons
	},
}

// lookUp routes 1,000 different messages over and over, spread evenly over the
// bindings, so that only the size of the table differs between the sides.
func lookUp(r *harness.Run, kind routing.Kind, bindings int) error {
	const distinct, perQueue = 1000, 5
	config := routing.Config{Exchanges: []routing.Exchange{{Name: "x", Kind: kind}}}
	var tasks []string
	var headers []map[string]any
	for i := range bindings {
		service, event := fmt.Sprintf("service%04d", i/perQueue), fmt.Sprintf("event%05d", i)
		if i%perQueue == 0 {
			config.Queues = append(config.Queues, service)
			config.Routes = append(config.Routes, routing.Route{Task: service + ".#", Exchange: "x"})
		}
		task := service + "." + event + ".eu"
		b := routing.Binding{Source: "x", Destination: service, Key: task}
		var carried map[string]any
		switch kind {
		case routing.Topic:
			b.Key = [perQueue]string{task, service + "." + event + ".*", service + "." + event + ".#", "*." + event + ".*", "#." + event + ".eu"}[i%perQueue]
		case routing.Headers:
			b.Arguments, carried = map[string]any{"region": "eu", "event": event}, map[string]any{"region": "eu", "event": strings.Clone(event)}
		}
		config.Bindings = append(config.Bindings, b)
		if step := bindings / distinct; i%step == i/step%step { // every shape of pattern gets its share
			tasks, headers = append(tasks, strings.Clone(task)), append(headers, carried)
		}
	}
	table, queues := routing.New(config), make([]string, 0, 1)
	count := r.Size(1_000_000, 100_000)
	elapsed, allocations, _, err := measureWork(func() error {
		for i := range count {
			n := i * 7919 % distinct // a prime, so that neighbours do not follow each other
			exchange, key, _ := table.Resolve(tasks[n])
			if queues = table.AppendQueues(queues[:0], exchange, key, headers[n]); len(queues) != 1 {
				return fmt.Errorf("%s reached %v", tasks[n], queues)
			}
		}
		return nil
	})
	r.Record(nanosEach, float64(elapsed)/float64(count))
	r.Record(allocationsEach, float64(allocations/uint64(count)))
	return err
}

// measureWork runs work on a collected heap, and returns what it took.
func measureWork(work func() error) (elapsed time.Duration, allocations, bytes uint64, err error) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	err = work()
	elapsed = time.Since(start)
	runtime.ReadMemStats(&after)
	return elapsed, after.Mallocs - before.Mallocs, after.TotalAlloc - before.TotalAlloc, err
}

var checkSuite = harness.Suite{
	Name:  "check",
	About: "check on 1,000 and 10,000 queues, each with bindings, retries, a route and a test",
	Comparisons: func(*harness.Env) []harness.Comparison {
		return []harness.Comparison{{
			Title:   "the check command, by number of queues",
			Sides:   bySize(checkByCommand),
			Targets: []harness.Target{growth(harness.Millis, 12), growth(harness.MemoryMiB, 12)},
		}, {
			Title:   "topology.Check, by number of queues",
			Sides:   bySize(checkByLibrary),
			Targets: []harness.Target{growth(harness.Millis, 12), growth(allocatedMiB, 12)},
		}}
	},
}

func writeLargeFile(r *harness.Run, queues int) (path string, err error) {
	dir, err := r.TempDir()
	if err != nil {
		return "", err
	}
	var file strings.Builder
	file.WriteString("exchanges: {tasks: {type: topic}}\n")
	for _, section := range [][2]string{
		{"queues", "  queue%d:\n    retry: {delays: [5s, 1m]}\n    bindings:\n      - {exchange: tasks, keys: ['service%[1]d.#', '*.event%[1]d', '#.audit%[1]d']}\n"},
		{"routes", "  - {task: 'service%d.#', exchange: tasks}\n"},
		{"tests", "  - {task: service%d.run, reaches: [queue%[1]d]}\n"},
	} {
		file.WriteString(section[0] + ":\n")
		for i := range queues {
			fmt.Fprintf(&file, section[1], i)
		}
	}
	path = filepath.Join(dir, "topology.yaml")
	return path, os.WriteFile(path, []byte(file.String()), 0o600)
}

func checkByCommand(ctx context.Context, r *harness.Run, queues int) error {
	path, err := writeLargeFile(r, queues)
	if err != nil {
		return err
	}
	cmd, err := r.Command(ctx, &harness.VHost{Dir: filepath.Dir(path)}, "check", "--strict")
	if err != nil {
		return err
	}
	return r.Elapsed(func() error {
		peak, err := harness.PeakMiB(cmd)
		r.Record(harness.MemoryMiB, peak)
		return err
	})
}

func checkByLibrary(_ context.Context, r *harness.Run, queues int) error {
	path, err := writeLargeFile(r, queues)
	if err != nil {
		return err
	}
	elapsed, _, bytes, err := measureWork(func() error {
		report, err := topology.Check(topology.CheckOptions{}, path)
		if err == nil && (len(report.Problems) > 0 || report.Tests != queues) {
			return fmt.Errorf("%d problems and %d tests", len(report.Problems), report.Tests)
		}
		return err
	})
	r.Record(harness.Millis, elapsed.Seconds()*1000)
	r.Record(allocatedMiB, float64(bytes)/(1<<20))
	return err
}
