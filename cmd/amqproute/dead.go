package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/printable"
)

// previewLength is how much of a body or an error the text listing shows.
const previewLength = 200

func deadCommand() command {
	return command{
		name:    "dead",
		summary: "list, replay or purge parked messages, or send mail about them",
		about: "QUEUE is the queue on which the messages failed, or its dead queue. Delayed\n" +
			"messages whose queue was deleted are under amqproute.delay.dead.",
		examples: []string{"amqproute dead list mail", "amqproute dead replay mail --error timeout"},
		subcommands: []command{{
			name:    "list",
			args:    "QUEUE",
			summary: "show parked messages, oldest first, and leave them parked",
			about:   "The text shortens long bodies and errors. --json gives them whole, a message a line.",
			examples: []string{
				"amqproute dead list mail --count 10",
				"amqproute dead list mail --json | jq -r .error | sort | uniq -c",
			},
			flags: filterFlags(),
			run:   runDeadList,
		}, {
			name:     "replay",
			args:     "QUEUE",
			summary:  "send parked messages back to the queue on which they failed",
			about:    "Each keeps its key and headers, starts its attempts afresh, and reaches no other queue.",
			examples: []string{"amqproute dead replay mail", "amqproute dead replay mail --key 'mail.welcome.#' --count 100"},
			flags:    filterFlags(),
			run:      runDeadReplay,
		}, {
			name:     "purge",
			args:     "QUEUE",
			summary:  "delete parked messages",
			about:    "Asks first, unless --yes is given.",
			examples: []string{"amqproute dead purge mail --error 'no such user' --yes"},
			flags:    append(filterFlags(), yesFlag()),
			run:      runDeadPurge,
		}, deadMailCommand()},
	}
}

func filterFlags() []cli.Flag {
	// An empty value, as from an unset shell variable, must not select everything.
	filled := func(value string) error {
		if value == "" {
			return errors.New("it is empty")
		}
		return nil
	}
	return []cli.Flag{
		&cli.StringFlag{Name: "key", Validator: filled, OnlyOnce: true, Usage: "only those whose routing key matches this topic `PATTERN`"},
		&cli.StringFlag{Name: "error", Validator: filled, OnlyOnce: true, Usage: "only those whose error contains `TEXT`"},
		&cli.StringFlag{Name: "id", Validator: filled, OnlyOnce: true, Usage: "only those with this message or task `ID`"},
		&cli.StringFlag{Name: "ref", Validator: filled, OnlyOnce: true, Usage: "only the one that the list shows under this `REF`"},
		countFlag("count", "only the oldest `N` of them"),
	}
}

// deadLetters is what the three commands share.
type deadLetters struct {
	*deadletter.Client
	queue       string
	filter      deadletter.Filter
	done, total atomic.Int64
}

func (in *invocation) deadLetters() (*deadLetters, error) {
	topo, err := in.optionalTopology()
	if err != nil {
		return nil, err
	}
	d := &deadLetters{queue: in.Args().First(), filter: deadletter.Filter{
		Key: in.String("key"), Error: in.String("error"), ID: in.String("id"), Ref: in.String("ref"), Limit: in.Int("count"),
	}}
	d.Client, err = deadletter.New(deadletter.Config{URL: in.url(), Topology: topo, Logger: in.log, Progress: func(done, total int) {
		d.done.Store(int64(done))
		d.total.Store(int64(total))
	}})
	return d, err
}

func (d *deadLetters) status() string {
	return fmt.Sprintf("%s: %d of %d parked messages", d.queue, d.done.Load(), d.total.Load())
}

// counted runs one of the client's counting calls with a progress line.
func (d *deadLetters) counted(ctx context.Context, in *invocation, call func(context.Context, string, deadletter.Filter) (int, error)) (int, error) {
	defer in.progress(d.status)()
	return call(ctx, d.queue, d.filter)
}

// report prints how many messages were dealt with, also ahead of an error.
func (d *deadLetters) report(in *invocation, verb string, n int, err error) error {
	if err == nil && n == 0 && d.filter.Ref != "" {
		return fmt.Errorf("no message of %q is parked under --ref %s", d.queue, d.filter.Ref)
	}
	if err != nil && n == 0 {
		return err
	}
	counts := map[string]any{"queue": d.queue, strings.ToLower(verb): n}
	return errors.Join(err, in.result(counts, "%s %s of %s.", verb, plural(n, "parked message"), d.queue))
}

func runDeadList(ctx context.Context, in *invocation) error {
	d, err := in.deadLetters()
	if err != nil {
		return err
	}
	if in.outIsFile() {
		defer in.progress(d.status)()
	}
	listed := 0
	err = d.List(ctx, d.queue, d.filter, func(m *deadletter.Message) error {
		listed++
		if in.asJSON.Load() {
			return in.json(m)
		}
		printParked(in.console, m)
		_, err := in.out.WriteString("\n") // also reports an earlier failed write
		return err
	})
	if err == nil && !in.asJSON.Load() {
		in.linef("%s.", plural(listed, "parked message"))
	}
	return err
}

func printParked(c *console, m *deadletter.Message) {
	facts := []string{m.Ref(), "key " + strconv.Quote(m.RoutingKey), plural(m.Attempts, "attempt")}
	if m.Reason != "" {
		facts = append(facts, m.Reason)
	}
	if !m.FailedAt.IsZero() {
		facts = append(facts, m.FailedAt.Local().Format(time.RFC3339))
	}
	c.linef("%s", strings.Join(facts, "  "))
	if m.Task != "" {
		c.linef("  task:  %s", printable.Line(m.Task))
	}
	if id := cmp.Or(m.TaskID, m.ID); id != "" {
		c.linef("  id:    %s", printable.Line(id))
	}
	if m.Error != "" {
		c.linef("  error: %s", printable.Cut(m.Error, previewLength))
	}
	c.linef("  body:  %s", printable.Cut(string(m.Body), previewLength))
}

func runDeadReplay(ctx context.Context, in *invocation) error {
	d, err := in.deadLetters()
	if err != nil {
		return err
	}
	n, err := d.counted(ctx, in, d.Replay)
	return d.report(in, "Replayed", n, err)
}

func runDeadPurge(ctx context.Context, in *invocation) error {
	d, err := in.deadLetters()
	if err != nil {
		return err
	}
	if !in.Bool("yes") {
		n, err := d.counted(ctx, in, d.Count)
		if err != nil || n == 0 {
			return d.report(in, "Purged", 0, err)
		}
		if err := in.confirm(ctx, fmt.Sprintf("Delete %s of %s for good?", plural(n, "parked message"), d.queue)); err != nil {
			return err
		}
		d.filter.Limit = n // not those that were parked while the question stood
	}
	n, err := d.counted(ctx, in, d.Purge)
	return d.report(in, "Purged", n, err)
}
