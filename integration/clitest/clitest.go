// Package clitest runs the built amqproute command in tests, as a user would.
package clitest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// build compiles the command into the checkout's bin folder, with the race
// detector if the tests have it. Test binaries take turns, so one link serves
// them all.
var build = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	dir, args := filepath.Join(root, "bin", "test"), []string{"build"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, args = dir+"-race", append(args, "-race")
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	unlock, err := lockedfile.MutexAt(filepath.Join(dir, "lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	binary := filepath.Join(dir, "amqproute")
	cmd := exec.Command("go", append(args, "-o", binary, "./cmd/amqproute")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return binary, nil
})

// Binary returns the path of the command, which it builds on first use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// A Shell runs the command in a folder of its own.
type Shell struct {
	Dir string   // the working folder
	Env []string // NAME=value; the test's own AMQPROUTE_ variables are not passed on

	t testing.TB
}

// New returns a shell in an empty folder, with env added to its environment.
func New(t testing.TB, env ...string) *Shell {
	return &Shell{Dir: t.TempDir(), Env: env, t: t}
}

// Write saves a file in the shell's folder and returns its path.
func (s *Shell) Write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.Dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(content), 0o666)); err != nil {
		s.t.Fatal(err)
	}
	return path
}

// Command prepares a run, for a test that connects the streams itself. The
// process is killed when the test ends.
func (s *Shell) Command(args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), Binary(s.t), args...)
	cmd.Dir = s.Dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "AMQPROUTE_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0 halt_on_error=1", "TERM=xterm")
	cmd.Env = append(cmd.Env, s.Env...)
	return cmd
}

// Run runs the command to its end, with nothing on stdin.
func (s *Shell) Run(args ...string) Result {
	s.t.Helper()
	return s.Pipe("", args...)
}

// Pipe runs the command to its end, with stdin as its input.
func (s *Shell) Pipe(stdin string, args ...string) Result {
	s.t.Helper()
	cmd := s.Command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return s.Launch(cmd).Wait()
}

// A Result is what a finished run left behind.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal killed it

	t    testing.TB
	args []string
}

func (r Result) String() string {
	return fmt.Sprintf("amqproute %q: exit %d\nstdout:\n%.4000s\nstderr:\n%.4000s", r.args, r.Code, r.Stdout, r.Stderr)
}

// OK stops the test unless the run succeeded and stdout holds each text.
func (r Result) OK(texts ...string) Result {
	r.t.Helper()
	return r.expect(0, r.Stdout, texts)
}

// Fails stops the test unless the run exited with 1 and stderr holds each text.
func (r Result) Fails(texts ...string) Result {
	r.t.Helper()
	return r.expect(1, r.Stderr, texts)
}

// Exits stops the test unless the run exited with code and stdout holds each text.
func (r Result) Exits(code int, texts ...string) Result {
	r.t.Helper()
	return r.expect(code, r.Stdout, texts)
}

func (r Result) expect(code int, output string, texts []string) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("want exit %d from %v", code, r)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Fatalf("want %q from %v", text, r)
		}
	}
	return r
}

// Lines decodes every JSON value on the run's stdout.
func Lines[T any](r Result) []T {
	r.t.Helper()
	var values []T
	for decoder := json.NewDecoder(strings.NewReader(r.Stdout)); ; {
		var value T
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values
		} else if err != nil {
			r.t.Fatalf("%v in the JSON from %v", err, r)
		}
		values = append(values, value)
	}
}

// JSON decodes the one JSON value on the run's stdout.
func JSON[T any](r Result) T {
	r.t.Helper()
	values := Lines[T](r)
	if len(values) != 1 {
		r.t.Fatalf("want one JSON value from %v", r)
	}
	return values[0]
}
