// Command withbroker runs a command with a RabbitMQ at AMQPROUTE_TEST_URL and
// AMQPROUTE_TEST_MANAGEMENT_URL, and removes that broker afterwards. It lets
// all the packages of a test run share one broker.
//
//	withbroker go test ./...
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/testcontainers/testcontainers-go/log"

	"github.com/amqproute/amqproute/internal/testbed/throwaway"
)

func main() {
	err := run(os.Args[1:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "withbroker:", err)
		os.Exit(1)
	}
}

func run(command []string) error {
	if len(command) == 0 {
		return errors.New("usage: withbroker COMMAND [ARGUMENT...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	log.SetDefault(log.NewNoopLogger())
	fmt.Fprintln(os.Stderr, "Getting a RabbitMQ...")
	broker, err := throwaway.Get(ctx)
	if err != nil {
		return err
	}
	defer broker.Stop()
	fmt.Fprintf(os.Stderr, "Using RabbitMQ from %s.\n", broker.Source)

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), broker.Environ()...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	if err = cmd.Run(); cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil // also after a signal, if the command took that for its normal end
	}
	return err
}
