package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/publisher"
)

func publishCommand() command {
	return command{
		name:    "publish",
		args:    "[TASK]",
		summary: "send messages, and wait until the broker has confirmed them",
		about: "Sends to where the file routes TASK, or to --exchange with --key. The message\n" +
			"is --body or else all of stdin; with --lines, each line of stdin is one.",
		examples: []string{
			`amqproute publish mail.welcome --body '{"user": 42}'`,
			"amqproute publish --exchange tasks --key report.sales -H region=eu < request.json",
			"amqproute publish mail.digest --lines --delay 1h < users.jsonl",
		},
		flags: []cli.Flag{
			&cli.StringFlag{Name: "exchange", Usage: "publish to the exchange `NAME`, in place of a TASK"},
			&cli.StringFlag{Name: "key", Usage: "the routing `KEY` for --exchange"},
			&cli.StringFlag{Name: "body", OnlyOnce: true, Usage: "send `TEXT` and do not read stdin"},
			&cli.BoolFlag{Name: "lines", Usage: "send each line of stdin that is not blank"},
			headerFlag(),
			&cli.StringFlag{Name: "content-type", Usage: "the body's media `TYPE`"},
			&cli.StringFlag{Name: "id", Usage: "the message `ID`, for a single message"},
			&cli.Uint8Flag{Name: "priority", Config: cli.IntegerConfig{Base: 10}, Usage: "a priority `N` from 0 to 255"},
			durationFlag("delay", "", "have the broker hold each message for `DURATION`"),
			durationFlag("expiry", "", "give up on a message that is not handled within `DURATION`"),
			durationFlag("timeout", "30s", "fail if the broker confirms nothing for `DURATION`; 0 waits for ever"),
		},
		run: runPublish,
	}
}

func runPublish(ctx context.Context, in *invocation) error {
	message, err := in.messageTemplate()
	if err != nil {
		return err
	}
	load := in.optionalTopology
	if message.Task != "" || message.Delay > 0 {
		load = in.topology
	}
	topo, err := load()
	if err != nil {
		return err
	}
	pub, err := publisher.New(ctx, publisher.Config{URL: in.url(), Topology: topo, Logger: in.log})
	if err != nil {
		return err
	}
	f := &feed{pub: pub, template: message, timeout: in.duration("timeout")}
	defer f.close()
	stop := func() {}
	if in.Bool("lines") && !isTerminal(in.stdin) {
		stop = in.progress(func() string { return plural(int(f.confirmed.Load()), "message") + " confirmed" })
	}
	err = f.run(ctx, in.bodies)
	stop()

	n := int(f.confirmed.Load())
	if err != nil && !in.Bool("lines") {
		return err
	}
	return errors.Join(f.explain(err), in.result(map[string]int{"published": n}, "Published %s.", plural(n, "message")))
}

// messageTemplate is what the flags say about every message.
func (in *invocation) messageTemplate() (m publisher.Message, err error) {
	for _, flag := range []string{"body", "id"} {
		if in.IsSet(flag) && in.Bool("lines") {
			return m, in.usagef("--%s is for a single message, and --lines sends many", flag)
		}
	}
	m = publisher.Message{
		ID: in.String("id"), ContentType: in.String("content-type"), Priority: in.Uint8("priority"),
		Delay: in.duration("delay"), Expiry: in.duration("expiry"),
	}
	if m.Task, m.Exchange, m.Key, err = in.destination(); err != nil {
		return m, err
	}
	m.Headers, err = in.headers()
	return m, err
}

// bodies yields what is to be sent, until ctx ends.
func (in *invocation) bodies(ctx context.Context) iter.Seq2[line, error] {
	if in.IsSet("body") {
		return func(yield func(line, error) bool) { yield(line{1, []byte(in.String("body"))}, nil) }
	}
	if isTerminal(in.stdin) {
		in.notef("Reading from the terminal. End with Ctrl-D.")
	}
	if in.Bool("lines") {
		return readLines(in.input(ctx))
	}
	return func(yield func(line, error) bool) {
		text, err := readBody(in.input(ctx))
		yield(line{1, text}, err)
	}
}

// A feed publishes lines through the publisher's window. It stops reading at
// the first failure and then accounts for every line it has sent.
type feed struct {
	pub      *publisher.Publisher
	template publisher.Message
	timeout  time.Duration

	confirmed   atomic.Int64
	lastSent    int      // line number
	unconfirmed [][2]int // runs of line numbers, first and last
}

type sentLine struct {
	number  int
	pending *publisher.Pending
}

func (f *feed) run(ctx context.Context, lines func(context.Context) iter.Seq2[line, error]) error {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	sent := make(chan sentLine, 8192)
	var collecting sync.WaitGroup
	var confirmErr, sendErr error
	collecting.Go(func() { confirmErr = f.collect(sent, stopReading) })

	for l, err := range lines(ctx) {
		if sendErr = cmp.Or(err, context.Cause(ctx)); sendErr != nil {
			break
		}
		message := f.template
		message.Body = l.text
		pending, err := f.pub.PublishAsync(ctx, message)
		if sendErr = err; err != nil {
			break
		}
		f.lastSent = l.number
		sent <- sentLine{l.number, pending}
	}
	close(sent)
	collecting.Wait()
	return cmp.Or(confirmErr, sendErr)
}

// collect awaits the confirms in order, also after an interrupt, and returns the first failure.
func (f *feed) collect(sent <-chan sentLine, stopReading func()) (first error) {
	patience, previousFailed := f.timeout, false
	for s := range sent {
		err := awaitConfirm(s.pending, patience)
		switch {
		case err == nil:
			f.confirmed.Add(1)
		case previousFailed:
			f.unconfirmed[len(f.unconfirmed)-1][1] = s.number
		default:
			f.unconfirmed = append(f.unconfirmed, [2]int{s.number, s.number})
			first = cmp.Or(first, err)
			stopReading()
		}
		previousFailed = err != nil
		if errors.Is(err, context.DeadlineExceeded) {
			patience = time.Nanosecond // the rest have waited as long
		}
	}
	return first
}

func awaitConfirm(pending *publisher.Pending, patience time.Duration) error {
	ctx := context.Background()
	select {
	case <-pending.Done():
	default:
		if patience > 0 {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, patience)
			defer cancel()
		}
	}
	return pending.Wait(ctx)
}

// explain adds to a failure which lines have to be sent again.
func (f *feed) explain(err error) error {
	if err == nil {
		return nil
	}
	var runs []string
	for _, run := range f.unconfirmed {
		if run[0] == run[1] {
			runs = append(runs, fmt.Sprint(run[0]))
		} else {
			runs = append(runs, fmt.Sprintf("%d-%d", run[0], run[1]))
		}
	}
	if len(runs) > 0 {
		err = fmt.Errorf("%w\nlines not confirmed: %s", err, strings.Join(runs, ", "))
	}
	return fmt.Errorf("%w\nnothing was sent from line %d on", err, f.lastSent+1)
}

// close does not wait for messages: run has reported on each.
func (f *feed) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = f.pub.Close(ctx)
}
