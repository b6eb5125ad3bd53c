package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/topology"
)

func consumeCommand() command {
	return command{
		name:    "consume",
		args:    "QUEUE [-- COMMAND...]",
		summary: "print a queue's messages as JSON lines, or run a command on each",
		about: "A printed message is acked once its line is written, and in a pipe, read.\n\n" +
			"COMMAND gets the body on stdin, and AMQPROUTE_ROUTING_KEY and AMQPROUTE_ATTEMPT\n" +
			"in its environment. Exit 0 acks the message, and 65 parks it at once. Any other\n" +
			"status retries it as the file says, and then parks it with the end of stderr.",
		examples: []string{
			"amqproute consume mail --count 10",
			"amqproute consume mail --idle 5s > mail.jsonl",
			"amqproute consume mail -- ./send-mail.sh",
		},
		flags: []cli.Flag{
			countFlag("count", "stop after `N` messages; a retry counts again"),
			durationFlag("idle", "", "stop after `DURATION` with nothing to do"),
			countFlag("concurrency", "run `N` COMMANDs at once (default the file's, or else 1)"),
			&cli.StringFlag{Name: "from", Usage: "read a stream from `POSITION`: first, next, an offset, an age or a time", DefaultText: "first"},
			listenFlag(),
		},
		run: runConsume,
	}
}

func runConsume(ctx context.Context, in *invocation) error {
	queue, args := in.Args().First(), in.Args().Tail()
	options, err := in.consumeOptions(args)
	if err != nil {
		return err
	}
	svc, err := in.service()
	if err != nil {
		return err
	}
	topo := svc.Topology()
	c, err := consumer.New(consumer.Config{
		URL: in.url(), ManagementURL: in.String("management-url"), Topology: topo, Logger: in.log,
		Hooks: svc.Hooks(), Limit: in.Int("count"), Idle: in.duration("idle"),
	})
	if err != nil {
		return err
	}

	// A failure of ours is not the message's: hand it back, and stop.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var broken atomic.Pointer[error]
	var handled atomic.Int64
	fail := func(err error) {
		broken.CompareAndSwap(nil, &err)
		stop()
	}
	var work consumer.Handler
	if len(args) == 0 {
		p, stopPrinter := startPrinter(ctx, in.console, in.IsSet("from") || isStream(topo, queue), fail)
		defer stopPrinter()
		work = p.handle
	} else {
		p, err := newProgram(in.console, args)
		if err != nil {
			return err
		}
		work = p.handle
		if topo == nil {
			in.notef("With no topology file, a message that fails is parked only if the management API shows a dead-letter exchange for the queue, and is otherwise tried again for ever.")
		}
	}
	c.Handle(queue, func(ctx context.Context, m *consumer.Message) error {
		if broken.Load() != nil {
			return consumer.Requeue
		}
		err := work(ctx, m)
		if errors.Is(err, errCannotStart) || errors.Is(err, errCannotPrint) {
			fail(err)
			return consumer.Requeue
		}
		handled.Add(1)
		return err
	}, options...)
	if len(args) == 0 && in.outIsFile() {
		defer in.progress(func() string { return fmt.Sprintf("%s: %s", queue, plural(int(handled.Load()), "message")) })()
	}
	err = svc.Run(ctx, c)
	if failure := broken.Load(); failure != nil {
		return *failure
	}
	return err
}

// consumeOptions checks the flags against args, the COMMAND if there is one.
func (in *invocation) consumeOptions(args []string) (options []consumer.Option, err error) {
	switch {
	case len(args) > 0 && !in.afterDashes(args):
		return nil, in.usagef("unexpected argument %q: consume takes one QUEUE, and a COMMAND goes after --", args[0])
	case len(args) == 0 && in.IsSet("concurrency"):
		return nil, in.usagef("--concurrency needs a COMMAND: messages are printed in order")
	case len(args) == 0 || in.IsSet("concurrency"):
		options = append(options, consumer.Concurrency(cmp.Or(in.Int("concurrency"), 1)))
	}
	if len(args) == 0 {
		options = append(options, consumer.Harmless())
	}
	if in.IsSet("from") {
		position, ok := parsePosition(in.String("from"))
		if !ok {
			return nil, in.usagef("--from takes first, next, an offset, an age such as 2h, or a time such as 2027-01-31T09:00:00Z, not %q", in.String("from"))
		}
		options = append(options, consumer.From(position))
	}
	return options, nil
}

func parsePosition(text string) (consumer.Position, bool) {
	if offset, err := strconv.ParseInt(text, 10, 64); err == nil {
		return consumer.Offset(offset), offset >= 0
	}
	if age, err := topology.ParseDuration(text); err == nil {
		return consumer.Since(time.Now().Add(-age)), true
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return consumer.Since(at), true
	}
	position, ok := map[string]consumer.Position{"first": consumer.First(), "next": consumer.Next()}[text]
	return position, ok
}

func isStream(topo *topology.Topology, queue string) bool {
	if topo == nil {
		return false
	}
	q, ok := topo.Queue(queue)
	return ok && q.Type == topology.Stream
}
