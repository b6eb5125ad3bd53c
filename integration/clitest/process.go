package clitest

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
)

// patience bounds every wait, so that a hang fails with the output so far.
const patience = 2 * time.Minute

// A Process is a run in the background. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdin          io.Writer
	stdout, stderr output
	done           chan struct{}
}

// Start runs the command in the background, with stdin open for [Process.Type].
func (s *Shell) Start(args ...string) *Process {
	s.t.Helper()
	cmd := s.Command(args...)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		s.t.Fatal(err)
	}
	p := s.Launch(cmd)
	p.stdin = stdin
	return p
}

// Launch starts a command from [Shell.Command], and collects whichever of
// stdout and stderr the test has not connected.
func (s *Shell) Launch(cmd *exec.Cmd) *Process {
	s.t.Helper()
	p := &Process{t: s.t, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second // a child of the command may hold its pipes
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	p.watch(func() {})
	return p
}

// Terminal is like [Shell.Start], but on a pseudo-terminal. All that the
// terminal shows counts as stdout.
func (s *Shell) Terminal(args ...string) *Process {
	s.t.Helper()
	return s.LaunchOnTerminal(s.Command(args...))
}

// LaunchOnTerminal is like [Shell.Launch], but puts the streams that the test
// has not connected on a pseudo-terminal. Stdin must be one of them.
func (s *Shell) LaunchOnTerminal(cmd *exec.Cmd) *Process {
	s.t.Helper()
	p := &Process{t: s.t, cmd: cmd, done: make(chan struct{})}
	terminal, err := pty.StartWithSize(p.cmd, &pty.Winsize{Rows: 40, Cols: 120})
	if err != nil {
		s.t.Fatal(err)
	}
	p.stdin = terminal
	p.watch(func() { _, _ = io.Copy(&p.stdout, terminal) })
	s.t.Cleanup(func() { _ = terminal.Close() })
	return p
}

func (p *Process) watch(readOutput func()) {
	go func() {
		defer close(p.done)
		readOutput()
		_ = p.cmd.Wait() // the exit code is in ProcessState
	}()
	p.t.Cleanup(func() { <-p.done })
}

// Type writes to the stdin of a process from Start or Terminal.
func (p *Process) Type(text string) {
	p.t.Helper()
	if _, err := io.WriteString(p.stdin, text); err != nil {
		p.t.Fatal(err)
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("%v: %v", err, p.Output())
	}
}

// Output returns what the process has written so far.
func (p *Process) Output() Result {
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), t: p.t, args: p.cmd.Args[1:]}
}

// Await blocks until stdout or stderr holds text.
func (p *Process) Await(text string) {
	p.t.Helper()
	deadline := time.After(patience)
	for ended := false; !strings.Contains(p.stdout.String()+p.stderr.String(), text); {
		if ended {
			p.t.Fatalf("want %q from %v", text, p.Output())
		}
		select {
		case <-p.done:
			ended = true
		case <-deadline:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Wait blocks until the process has exited.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("still running: %v", p.Output())
	}
	result := p.Output()
	result.Code = p.cmd.ProcessState.ExitCode()
	return result
}

// An output is a buffer that can be read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}
