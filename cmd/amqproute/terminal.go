package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/amqproute/amqproute/internal/printable"
)

const (
	eraseLine        = "\r\x1b[K"
	progressInterval = 200 * time.Millisecond
)

// progress keeps one line on the terminal up to date until stop is called,
// which erases it. It calls describe from another goroutine. Work that ends
// quickly shows nothing, and neither does a stderr that is not a terminal.
func (c *console) progress(describe func() string) (stop func()) {
	if !c.errIsTerminal || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.setStatus(describe())
			case <-done:
				c.setStatus("")
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		drawing.Wait()
	})
}

// outIsFile reports whether results can flow while progress shows. Through a
// pipe they may reach the terminal too, and garble the line.
func (c *console) outIsFile() bool {
	info, err := c.stdout.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (c *console) setStatus(status string) {
	status = printable.Line(status)
	if width, _, err := term.GetSize(int(c.stderr.Fd())); err == nil && width > 2 {
		status = printable.Cut(status, width-2) // a wrapped line cannot be erased
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if status != c.status {
		c.status = status
		_, _ = c.stderr.WriteString(eraseLine + status)
	}
}

// errDeclined is the user's "no".
var errDeclined = errors.New("not confirmed, so nothing was changed")

// interactive reports whether there is someone to ask.
func (c *console) interactive() bool { return c.errIsTerminal && isTerminal(c.stdin) }

// confirm returns nil if --yes was given or the user agrees to the question.
// With no terminal to ask on, it fails and names the flag.
func (in *invocation) confirm(ctx context.Context, question string) error {
	if in.Bool("yes") {
		return nil
	}
	if !in.interactive() {
		return fmt.Errorf("%s There is no terminal to ask on: pass --yes to agree", printable.Line(question))
	}
	if err := in.out.Flush(); err != nil {
		return err
	}
	_, _ = fmt.Fprintf(in.console, "%s [y/N] ", printable.Line(question))
	answer, err := interruptible(ctx, func() (string, error) {
		return bufio.NewReader(in.stdin).ReadString('\n')
	})
	if err != nil {
		return errDeclined
	}
	switch strings.ToLower(strings.TrimSpace(answer)) {
	case "y", "yes":
		return nil
	}
	return errDeclined
}

// interruptible waits for read or for ctx to end. A read from stdin cannot be
// cancelled, so one that is abandoned lasts until the program exits.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := read()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
