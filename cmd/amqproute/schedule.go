package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/task/beat"
)

const maxFiringsListed = 1000

func scheduleCommand() command {
	change := func(name, summary, done string, do func(*beat.Catalog, context.Context, string) error) command {
		return command{
			name: name, args: "NAME", summary: summary, examples: []string{"amqproute schedule " + name + " nightly"},
			run: withCatalog(func(ctx context.Context, in *invocation, c *beat.Catalog) error {
				schedule := in.Args().First()
				if err := do(c, ctx, schedule); err != nil {
					return err
				}
				return in.result(map[string]string{done: schedule}, "Schedule %s is %s.", schedule, done)
			}),
		}
	}
	return command{
		name:    "schedule",
		summary: "list the schedules, and change those kept in Redis",
		about: "Changes need --results, and reach a running 'amqproute beat' within about a\n" +
			"second. Give both the same file, URL and group. The broker is not contacted.\n" +
			"The file says whose schedules are meant: other applications may use the same names.",
		examples: []string{"amqproute schedule list", "amqproute schedule add digest mail.digest --cron '0 8 * * mon'"},
		flags: []cli.Flag{
			groupFlag(),
			&cli.StringFlag{Name: "added-for", Usage: "work on the entries in Redis that were added for `QUEUE`, in place of the file's"},
		},
		subcommands: []command{
			{
				name:     "list",
				summary:  "show each schedule and when it fires next",
				examples: []string{"amqproute schedule list", "amqproute schedule list --count 5 --json"},
				flags:    []cli.Flag{countFlag("count", "show the next `N` firings of each (default 1)")},
				run:      withCatalog(runScheduleList),
			},
			{
				name:    "add",
				args:    "NAME TASK",
				summary: "keep a new schedule in Redis",
				examples: []string{
					"amqproute schedule add refresh cache.flush --every 30s",
					"amqproute schedule add sales report.sales --cron '0 3 * * *' --timezone Europe/Paris --args '[16]'",
				},
				flags: []cli.Flag{
					&cli.StringFlag{Name: "cron", Usage: "fire when the five-field `EXPRESSION` matches"},
					&cli.StringFlag{Name: "timezone", Usage: "the `ZONE` of --cron", DefaultText: "UTC"},
					durationFlag("every", "", "fire once in each `DURATION`"),
					&cli.StringFlag{Name: "args", Usage: "positional arguments, as a `JSON` array"},
					&cli.StringFlag{Name: "kwargs", Usage: "keyword arguments, as a `JSON` object"},
					&cli.BoolFlag{Name: "replace", Usage: "take the place of a schedule of this name"},
				},
				run: withCatalog(runScheduleAdd),
			},
			change("remove", "delete a schedule from Redis", "removed", (*beat.Catalog).Remove),
			change("pause", "stop a schedule from firing, also one of the file", "paused", (*beat.Catalog).Pause),
			change("resume", "let a paused schedule fire from now on", "resumed", (*beat.Catalog).Resume),
		},
	}
}

func withCatalog(run func(context.Context, *invocation, *beat.Catalog) error) func(context.Context, *invocation) error {
	return func(ctx context.Context, in *invocation) error {
		topo, err := in.optionalTopology()
		if err != nil {
			return err
		}
		if topo == nil && in.String("results") == "" {
			return errNoFile
		}
		config := in.beatConfig(topo)
		config.AddedFor = in.String("added-for")
		catalog, err := beat.NewCatalog(config)
		if err != nil {
			return err
		}
		defer catalog.Close()
		switch err = run(ctx, in, catalog); {
		case errors.Is(err, beat.ErrNoRedis):
			return fmt.Errorf("%w: give --results a Redis URL, or edit the file", err)
		case errors.Is(err, beat.ErrOtherApplication):
			return fmt.Errorf("%w: give that file, or name the queue with --added-for", err)
		case errors.Is(err, beat.ErrAmbiguous):
			return fmt.Errorf("%w: give --file to say whose is meant", err)
		case errors.Is(err, beat.ErrExists) && !errors.Is(err, beat.ErrInFile):
			return fmt.Errorf("%w: add --replace to change that schedule", err)
		}
		return err
	}
}

// scheduleView is a schedule as --json prints it.
type scheduleView struct {
	Name    string          `json:"name"`
	Source  beat.Source     `json:"source"`
	When    string          `json:"when"`
	Task    string          `json:"task"`
	Args    json.RawMessage `json:"args,omitempty"`
	Kwargs  json.RawMessage `json:"kwargs,omitempty"`
	Queues  []string        `json:"queues,omitempty"`
	Paused  bool            `json:"paused"`
	Problem string          `json:"problem,omitempty"`
	Next    []time.Time     `json:"next"`
}

func viewSchedule(e beat.Entry, firings int) scheduleView {
	v := scheduleView{
		Name: e.Name, Source: e.Source, When: e.When(), Task: e.Task, Args: e.Args, Kwargs: e.Kwargs, Paused: e.Paused,
		Queues: e.Queues, Next: append([]time.Time{}, e.Next(time.Now(), firings)...),
	}
	if e.Problem != nil {
		v.Problem = e.Problem.Error()
	}
	return v
}

// upcoming has at least one line.
func (v scheduleView) upcoming() []string {
	var lines []string
	for _, at := range v.Next {
		lines = append(lines, at.Format("Mon 2006-01-02 15:04:05.999 MST"))
	}
	switch {
	case v.Problem != "":
		return []string{"never: " + v.Problem}
	case v.Paused:
		return []string{"paused"}
	case lines == nil:
		return []string{"not for years"}
	}
	return lines
}

func runScheduleList(ctx context.Context, in *invocation, catalog *beat.Catalog) error {
	count := cmp.Or(in.Int("count"), 1)
	if count > maxFiringsListed {
		return in.usagef("--count is at most %d", maxFiringsListed)
	}
	entries, others, listErr := catalog.ListAll(ctx)
	rows := [][]string{{"NAME", "SOURCE", "WHEN", "TASK", "NEXT"}}
	for _, e := range entries {
		v := viewSchedule(e, count)
		if in.asJSON.Load() {
			if err := in.json(v); err != nil {
				return err
			}
			continue
		}
		lines := v.upcoming()
		rows = append(rows, []string{v.Name, string(v.Source), v.When, v.Task, lines[0]})
		for _, line := range lines[1:] {
			rows = append(rows, []string{"", "", "", "", line})
		}
	}
	if len(rows) > 1 {
		in.table(rows)
	} else if len(entries) == 0 && listErr == nil {
		in.notef("There are no schedules.")
	}
	noteOtherApplications(in, others)
	return listErr
}

func noteOtherApplications(in *invocation, entries []beat.Entry) {
	queues := map[string]bool{}
	for _, e := range entries {
		queues[e.Queues[0]] = true
	}
	if len(queues) > 0 {
		in.notef("Redis also has entries that were added for other queues: %s. --added-for QUEUE lists them.",
			strings.Join(slices.Sorted(maps.Keys(queues)), ", "))
	}
}

func runScheduleAdd(ctx context.Context, in *invocation, catalog *beat.Catalog) error {
	if in.IsSet("cron") == in.IsSet("every") {
		return in.usagef("give either --cron or --every")
	}
	e := beat.Entry{
		Name: in.Args().First(), Task: in.Args().Get(1), Source: beat.Redis,
		Cron: in.String("cron"), Timezone: in.String("timezone"), Every: in.duration("every"),
		Args: json.RawMessage(in.String("args")), Kwargs: json.RawMessage(in.String("kwargs")),
	}
	add := catalog.Add
	if in.Bool("replace") {
		add = catalog.Replace
	}
	e, err := add(ctx, e)
	if err != nil {
		return err
	}
	v := viewSchedule(e, 1)
	return in.result(v, "Schedule %s is saved. Next: %s", v.Name, v.upcoming()[0])
}
