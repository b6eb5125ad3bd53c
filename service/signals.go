package service

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/amqproute/amqproute/internal/interrupt"
)

// UntilSignal returns a context that ends at the first SIGINT or SIGTERM. The
// second one ends the process at once, with status 1. Call it once, from main.
func UntilSignal() context.Context {
	ctx, stop := context.WithCancel(context.Background())
	interrupt.Notify(stop, func() { os.Exit(1) })
	return ctx
}

// onHangUp calls reload at each SIGHUP until release is called. It calls stop
// instead if the signal has its old meaning: the terminal has been closed.
func onHangUp(reload, stop func()) (release func()) {
	hadTerminal := hasTerminal() && !signal.Ignored(syscall.SIGHUP)
	signals, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		defer close(done)
		for range signals {
			if hadTerminal && !hasTerminal() {
				stop()
			} else {
				reload()
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
		<-done
	}
}

// hasTerminal turns false when the terminal hangs up, since it then answers nothing.
func hasTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) || term.IsTerminal(int(os.Stderr.Fd()))
}
