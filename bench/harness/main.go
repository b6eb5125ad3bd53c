// Package harness runs benchmark suites. A suite is a list of comparisons; a
// comparison runs its sides in turn, several times over, and reports each
// side's medians and the ratios that its targets name.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
)

// A Suite is a named group of comparisons.
type Suite struct {
	Name, About string
	// Comparisons only describes the work. All set-up belongs in a side's Run.
	Comparisons func(*Env) []Comparison
}

// settings are the command line.
type settings struct {
	short      bool
	runs       int
	only, side *regexp.Regexp
	profile    string
}

// Main runs the suites named on the command line, or all of them. It exits
// with 1 if a side fails. A missed target is reported and is not a failure.
func Main(suites ...Suite) {
	s := settings{only: regexp.MustCompile(""), side: regexp.MustCompile("")}
	flag.BoolVar(&s.short, "short", false, "use small sizes and one run, for a quick look")
	flag.IntVar(&s.runs, "runs", 0, "run each side `N` times (default 5, or 1 with -short)")
	flag.TextVar(s.only, "only", s.only, "run the comparisons whose title matches `REGEXP`")
	flag.TextVar(s.side, "side", s.side, "run the sides whose name matches `REGEXP`")
	flag.StringVar(&s.profile, "cpuprofile", "", "write a CPU profile of this process to `FILE`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: bench [flags] [SUITE...]\n\nSuites:")
		for _, suite := range suites {
			fmt.Fprintf(os.Stderr, "  %-10s %s\n", suite.Name, suite.About)
		}
		fmt.Fprintln(os.Stderr, "\nFlags:")
		flag.PrintDefaults()
	}
	flag.Parse()

	if err := s.run(suites, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func choose(suites []Suite, names []string) ([]Suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var chosen []Suite
	for _, name := range names {
		i := slices.IndexFunc(suites, func(s Suite) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("no suite %q: -h lists them, and flags come first", name)
		}
		chosen = append(chosen, suites[i])
	}
	return chosen, nil
}

func (s settings) run(suites []Suite, names []string) error {
	suites, err := choose(suites, names)
	if err != nil {
		return err
	}
	if s.runs < 1 {
		s.runs = 5
		if s.short {
			s.runs = 1
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	env := newEnv(ctx, s.short)
	defer env.close()

	if s.profile != "" {
		file, err := os.Create(s.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s on %s/%s with %d cores. Each figure is the median of %d runs, ± half their range.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.runs)
	return s.compareAll(ctx, env, suites)
}

func (s settings) compareAll(ctx context.Context, env *Env, suites []Suite) error {
	var (
		failures []error
		total    tally
		compared int
	)
	for _, suite := range suites {
		for _, c := range suite.Comparisons(env) {
			c.Title = suite.Name + ": " + c.Title
			c.Sides = slices.DeleteFunc(slices.Clone(c.Sides), func(side Side) bool { return !s.side.MatchString(side.Name) })
			if !s.only.MatchString(c.Title) || len(c.Sides) == 0 || ctx.Err() != nil {
				continue
			}
			compared++
			fmt.Printf("\n%s\n", c.Title)
			results, err := c.measure(ctx, env, s.runs)
			if err != nil {
				fmt.Println("  FAILED:", err)
				failures = append(failures, fmt.Errorf("%s: %w", c.Title, err))
				continue
			}
			results.print(os.Stdout)
			for _, target := range c.Targets {
				line, verdict := target.judge(results)
				if verdict == unmeasured && s.side.String() == "" {
					failures = append(failures, fmt.Errorf("%s: %s", c.Title, line))
				}
				fmt.Println(" ", line)
				total.add(c.Title, line, verdict)
			}
		}
	}
	if compared == 0 {
		return errors.New("no comparison matches -only and -side")
	}
	total.print(os.Stdout)
	return errors.Join(append(failures, ctx.Err())...)
}
