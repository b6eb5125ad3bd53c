package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/amqproute/amqproute/consumer"
)

const (
	// exitDataError is EX_DATAERR of sysexits.h: the input is wrong, so a retry is useless.
	exitDataError = 65
	// stderrTail is how much of a failed program's stderr is kept as the message's error.
	stderrTail = 1 << 10
)

// errCannotStart is a failure of the program itself, and so not of any message.
var errCannotStart = errors.New("cannot run the command")

// A program is the COMMAND that consume runs for each message.
type program struct {
	*console
	args []string
}

func newProgram(con *console, args []string) (*program, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}
	return &program{con, args}, nil
}

// handle runs the program on one message. If ctx ends, as at the queue's
// timeout, it kills the program and what that has started.
func (p *program) handle(ctx context.Context, m *consumer.Message) error {
	var stderr tail
	cmd := exec.CommandContext(ctx, p.args[0], p.args[1:]...)
	cmd.Env = append(os.Environ(), messageEnv(m)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(m.Body), p.stdout, io.MultiWriter(&stderr, p.console)
	cmd.WaitDelay = time.Second // for a background process that keeps stderr open
	isolate(cmd)
	if err := cmd.Start(); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("%w: %w", errCannotStart, err)
	}
	defer p.whenForced(func() { _ = cmd.Cancel() })()

	err := cmd.Wait()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil
	}
	if readerGone(p.stdout) { // every other message would fail too
		return fmt.Errorf("%w: %w", errCannotPrint, closedPipe(p.stdout))
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", err, ctx.Err())
	}
	if said := strings.TrimSpace(string(stderr)); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	if cmd.ProcessState.ExitCode() == exitDataError {
		return consumer.Permanent(err)
	}
	return err
}

func messageEnv(m *consumer.Message) []string {
	env := []string{
		"AMQPROUTE_QUEUE=" + m.Queue,
		"AMQPROUTE_EXCHANGE=" + m.Exchange,
		"AMQPROUTE_ROUTING_KEY=" + m.RoutingKey,
		"AMQPROUTE_TASK=" + m.Task,
		"AMQPROUTE_ATTEMPT=" + strconv.Itoa(m.Attempt),
		"AMQPROUTE_MESSAGE_ID=" + m.ID,
		"AMQPROUTE_CONTENT_TYPE=" + m.ContentType,
	}
	for i, variable := range env {
		env[i] = strings.ReplaceAll(variable, "\x00", "\uFFFD") // no variable can hold one
	}
	return env
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(len(*t)-stderrTail, 0):]
	return len(p), nil
}
