package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/amqproute/amqproute/bench/harness"
)

// linear is the most that ten times the job may cost, as a factor.
const linear = 12

var scaleSuite = harness.Suite{
	Name:  "scale",
	About: "every command and call at a small size, a usual one and ten times that; -short has only the small, and no migration",
	Comparisons: func(env *harness.Env) (all []harness.Comparison) {
		for _, sc := range slices.Concat(fileScenes(), vhostScenes, messageScenes, taskScenes) {
			all = append(all, sc.comparison(env.Short))
		}
		return all
	},
}

// A scene is a list of steps, which run in order on a fresh stage for each size.
type scene struct {
	// title says what the size, n, counts.
	title string
	// small is 0 for a scene that waits too long to be part of -short.
	small, usual int
	steps        []step
}

func (sc scene) comparison(short bool) harness.Comparison {
	c := harness.Comparison{Title: sc.title, MaxRuns: 1}
	if sc.small > 0 {
		c.Sides = append(c.Sides, sc.side(sc.small))
	}
	if short {
		return c
	}
	usual, tenfold := sc.side(sc.usual), sc.side(10*sc.usual)
	c.Sides = append(c.Sides, usual, tenfold)
	for _, st := range sc.steps {
		if st.name != "" {
			c.Targets = append(c.Targets,
				harness.Target{Metric: st.metric(harness.Millis), Side: tenfold.Name, Against: usual.Name, AtMost: linear},
				harness.Target{Metric: st.metric(harness.MemoryMiB), Side: tenfold.Name, Against: usual.Name, AtMost: linear})
		}
	}
	return c
}

func (sc scene) side(n int) harness.Side {
	return harness.Side{Name: fmt.Sprint("n=", n), Run: func(ctx context.Context, r *harness.Run) error {
		s := newStage(ctx, r, n)
		for _, st := range sc.steps {
			c, err := st.run(s)
			if err != nil {
				return fmt.Errorf("%s: %w", cmp.Or(st.name, "setting up"), err)
			}
			if st.name != "" {
				r.Record(st.metric(harness.Millis), c.elapsed.Seconds()*1000)
				r.Record(st.metric(harness.MemoryMiB), max(c.mib, leastMiB))
			}
		}
		return nil
	}}
}

// A step is one row of a scene's table, or with no name the setting for later ones.
type step struct {
	name string
	run  func(*stage) (cost, error)
}

func (st step) metric(unit harness.Metric) harness.Metric {
	return harness.Metric(st.name+": ") + unit
}

// as renames a step that a scene has twice.
func (st step) as(name string) step { return step{name, st.run} }

// cost has a command's peak resident memory, or all that a call allocated.
type cost struct {
	elapsed time.Duration
	mib     float64
}

// leastMiB is what smaller figures are rounded up to, so that each has a ratio.
const leastMiB = 0.1

// given is a step that is not timed.
func given(do func(*stage) error) step {
	return step{run: func(s *stage) (cost, error) { return cost{}, do(s) }}
}

// call is a step that runs once, in this process.
func call(name string, do func(*stage) error) step {
	return step{name, func(s *stage) (cost, error) {
		elapsed, _, allocated, err := measureWork(func() error { return do(s) })
		return cost{elapsed, float64(allocated) / (1 << 20)}, err
	}}
}

// pure is a call that changes nothing. A quick one is run three times, and the fastest counts.
func pure(name string, do func(*stage) error) step {
	once := call(name, do).run
	return step{name, func(s *stage) (cost, error) {
		best, err := once(s)
		for tries := s.Size(3, 1); tries > 1 && err == nil && best.elapsed < 100*time.Millisecond; tries-- {
			var c cost
			if c, err = once(s); c.elapsed < best.elapsed {
				best = c
			}
		}
		return best, err
	}}
}

// An invocation is a run of amqproute, which must succeed. Its texts are templates for [stage.expand].
type invocation struct {
	line, stdin string
	// prints must be in the output, and each must be there n times.
	prints, each string
	// until, if set, is when a command that keeps running is interrupted.
	until func(*stage) error
}

// cli is a command whose output has the given text.
func cli(line, prints string) step { return invocation{line: line, prints: prints}.step() }

// cliEach is a command whose output has the given text at least n times.
func cliEach(line, each string) step { return invocation{line: line, each: each}.step() }

func (in invocation) step() step { return step{"amqproute " + in.line, in.run} }

func (in invocation) run(s *stage) (cost, error) {
	ctx, interrupt := context.WithCancel(s.ctx)
	defer interrupt()
	cmd, err := s.Command(ctx, s.vhost, strings.Fields(s.expand(strings.ReplaceAll(in.line, " ", "\n")))...)
	if err != nil {
		return cost{}, err
	}
	var output bytes.Buffer
	cmd.Env = append(cmd.Env, s.env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(s.expand(in.stdin)), &output, &output
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }

	var waiting sync.WaitGroup
	if in.until != nil {
		waiting.Go(func() {
			defer interrupt()
			s.check(in.until(s))
		})
	}
	began := time.Now()
	peak, err := harness.PeakMiB(cmd)
	c := cost{time.Since(began), peak}
	if !errors.Is(err, context.Canceled) {
		s.check(err)
	}
	waiting.Wait()
	switch text := output.String(); {
	case s.ctx.Err() != nil:
		return c, fmt.Errorf("%w: %.500s", context.Cause(s.ctx), text)
	case !strings.Contains(text, s.expand(in.prints)), in.each != "" && strings.Count(text, in.each) < s.n:
		return c, fmt.Errorf("the output lacks %q: %.500s", in.prints+in.each, text)
	}
	return c, nil
}
