package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/topology"
)

var commandSuite = harness.Suite{
	Name:  "command",
	About: "publish --lines, consume and dead replay, against the same work through the library",
	Comparisons: func(env *harness.Env) []harness.Comparison {
		const command, library = "command", "library"
		w := workloads(env)[0]
		compare := func(title string, sides ...harness.Side) harness.Comparison {
			return harness.Comparison{
				Title: title + ", " + w.String(), Sides: sides,
				Targets: []harness.Target{{Metric: harness.Rate, Side: command, Against: library, AtLeast: 0.7}},
			}
		}
		return []harness.Comparison{
			compare("publish --lines",
				w.side(command, (*job).publishLines, (*job).checkFull),
				w.side(library, (*job).publishAsync, (*job).checkFull)),
			compare("consume",
				w.side(command, (*job).fill, (*job).consumeToFile, (*job).checkEmpty),
				w.side(library, (*job).fill, (*job).consume, (*job).checkEmpty)),
			compare("dead replay",
				w.side(command, (*job).fill, (*job).park, (*job).replayByCommand, (*job).checkFull),
				w.side(library, (*job).fill, (*job).park, (*job).replay, (*job).checkFull)),
		}
	},
}

// timeCommand times a whole run of amqproute, its start and its connecting included.
func (j *job) timeCommand(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd, err := j.Command(ctx, j.vhost, args...)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	if err := j.Time(j.count, cmd.Run); err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	return nil
}

func (j *job) publishLines(ctx context.Context) error {
	path := filepath.Join(j.vhost.Dir, "lines")
	if err := os.WriteFile(path, bytes.Repeat(j.line(), j.count), 0o600); err != nil {
		return err
	}
	lines, err := os.Open(path)
	if err != nil {
		return err
	}
	defer lines.Close()
	return j.timeCommand(ctx, lines, nil, "publish", workKey, "--lines")
}

func (j *job) line() []byte { return append(bytes.Clone(j.body), '\n') }

func (j *job) consumeToFile(ctx context.Context) error {
	out, err := os.Create(filepath.Join(j.vhost.Dir, "messages.jsonl"))
	if err != nil {
		return err
	}
	defer out.Close()
	if err := j.timeCommand(ctx, nil, out, "consume", workQueue, "--count", strconv.Itoa(j.count)); err != nil {
		return err
	}
	printed, err := os.ReadFile(out.Name())
	if lines := bytes.Count(printed, []byte("\n")); err == nil && lines != j.count {
		err = fmt.Errorf("consume printed %d lines, want %d", lines, j.count)
	}
	return err
}

func (j *job) replayByCommand(ctx context.Context) error {
	return j.timeCommand(ctx, nil, nil, "dead", "replay", workQueue)
}

func (j *job) replay(ctx context.Context) error {
	client, err := deadletter.New(deadletter.Config{URL: j.vhost.URL, Topology: j.vhost.Topology})
	if err != nil {
		return err
	}
	return j.Time(j.count, func() error {
		_, err := client.Replay(ctx, workQueue, deadletter.Filter{})
		return err
	})
}

// flat is the most that peak memory may grow, as a factor, when the backlog grows tenfold.
const flat = 1.25

const publishMiB, replayMiB, consumeMiB harness.Metric = "publish MiB", "replay MiB", "consume MiB"

var memorySuite = harness.Suite{
	Name:  "memory",
	About: "the peak memory of publish, dead replay and consume as the backlog grows tenfold",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		for _, small := range []workload{
			{queueType: "quorum", size: 256, count: env.Size(50_000, 20_000)},
			{queueType: "classic", size: 1 << 20, count: env.Size(200, 60)},
		} {
			const once, tenfold = "that backlog", "ten times that"
			large := small
			large.count *= 10
			c := harness.Comparison{
				Title: small.String(), MaxRuns: 3,
				Sides: []harness.Side{small.side(once, (*job).peaks), large.side(tenfold, (*job).peaks)},
			}
			for _, m := range []harness.Metric{publishMiB, replayMiB, consumeMiB} {
				c.Targets = append(c.Targets, harness.Target{Metric: m, Side: tenfold, Against: once, AtMost: flat})
			}
			all = append(all, c)
		}
		return all
	},
}

// peaks sends the workload into the dead queue, replays it and consumes it.
func (j *job) peaks(ctx context.Context) error {
	peak := func(m harness.Metric, stdin io.Reader, stdout io.Writer, args ...string) error {
		cmd, err := j.Command(ctx, j.vhost, args...)
		if err != nil {
			return err
		}
		var stderr bytes.Buffer
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
		mib, err := harness.PeakMiB(cmd)
		if err != nil {
			return fmt.Errorf("%s: %w: %s", args[0], err, &stderr)
		}
		j.Record(m, mib)
		return nil
	}
	line, lines := j.line(), make([]io.Reader, j.count)
	for i := range lines {
		lines[i] = bytes.NewReader(line)
	}
	inlet := topology.Inlet(workQueue + ".dead")
	if err := peak(publishMiB, io.MultiReader(lines...), nil, "publish", "--exchange", inlet, "--key", workKey, "--lines"); err != nil {
		return err
	}
	if err := peak(replayMiB, nil, nil, "dead", "replay", workQueue); err != nil {
		return err
	}
	if err := j.checkFull(ctx); err != nil {
		return err
	}
	if err := peak(consumeMiB, nil, &pausingWriter{after: j.count * j.size / 2}, "consume", workQueue, "--count", strconv.Itoa(j.count)); err != nil {
		return err
	}
	return j.checkEmpty(ctx)
}

// A pausingWriter discards its input and stops for a second after so many
// bytes, so that a consumer at full speed fills whatever buffers it has.
type pausingWriter struct{ after int }

func (w *pausingWriter) Write(p []byte) (int, error) {
	if w.after >= 0 {
		if w.after -= len(p); w.after < 0 {
			time.Sleep(time.Second)
		}
	}
	return len(p), nil
}
