// Command amqproute checks, applies and operates a RabbitMQ topology that is
// written in YAML.
//
// The package turns flags into library calls and results into text or JSON.
// Each command has a file of its own and a line in [commands].
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"

	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/amqproute/amqproute/internal/interrupt"
)

// version is set at link time by release builds.
var version string

// commands lists every command, in the order that help shows them.
func commands() []command {
	return []command{
		initCommand(),
		checkCommand(),
		routeCommand(),
		graphCommand(),
		exportCommand(),
		planCommand(),
		applyCommand(),
		publishCommand(),
		consumeCommand(),
		statusCommand(),
		deadCommand(),
		callCommand(),
		resultCommand(),
		beatCommand(),
		scheduleCommand(),
		controlCommand(),
		monitorCommand(),
		schemaCommand(),
	}
}

// An exitStatus ends the program with that status and no further message. A
// command returns one when its output has already said everything.
type exitStatus int //nolint:errname // it is a status first, and an error only to travel up

//nolint:errname // see exitStatus
const (
	exitFailure exitStatus = 1
	exitDrift   exitStatus = 2
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// errInterrupted is why a command's context ends at the first signal.
var errInterrupted = errors.New("interrupted")

func main() {
	con := newConsole(os.Stdin, os.Stdout, os.Stderr)
	redislog.Disable() // it repeats the errors that it returns, outside our log's format
	ctx, stop := context.WithCancelCause(context.Background())

	// With SIGPIPE caught, writing to a closed pipe is an error that a command
	// can act on, and does not kill it in the middle of its work.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var exiting sync.Mutex // whoever takes it decides the exit status
	interrupt.Notify(func() {
		stop(errInterrupted)
		if con.errIsTerminal {
			con.notef("Stopping. Press Ctrl-C again to stop at once.")
		}
	}, func() {
		exiting.Lock()
		con.force()
		con.fail(errors.New("stopped by a second signal"))
		os.Exit(int(exitFailure))
	})

	err := newRoot(con).Run(ctx, os.Args)
	if errors.Is(err, context.Canceled) {
		err = errors.New(strings.Replace(err.Error(), context.Canceled.Error(), errInterrupted.Error(), 1))
	}
	exiting.Lock()
	os.Exit(int(con.finish(err)))
}

// finish flushes the results, reports err and returns the status to exit with.
func (c *console) finish(err error) exitStatus {
	if flushErr := c.out.Flush(); err == nil {
		err = flushErr
	}
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return status
	case !isClosedPipe(err): // whoever closed the pipe has seen enough
		c.fail(err)
	}
	return exitFailure
}

// whenForced has a second signal call cleanUp before the program exits, until forget is called.
func (c *console) whenForced(cleanUp func()) (forget func()) {
	c.cleanUps.Store(&cleanUp, cleanUp)
	return func() { c.cleanUps.Delete(&cleanUp) }
}

func (c *console) force() {
	for _, value := range c.cleanUps.Range {
		if cleanUp, ok := value.(func()); ok {
			cleanUp()
		}
	}
}

// closedPipe is the error that a write to f would give.
func closedPipe(f *os.File) error {
	return &os.PathError{Op: "write", Path: f.Name(), Err: syscall.EPIPE}
}

func isClosedPipe(err error) bool {
	var pathErr *os.PathError // tells stdout from a socket
	return errors.As(err, &pathErr) && errors.Is(pathErr.Err, syscall.EPIPE)
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
