package command_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/amqproute/amqproute/integration/clitest"
)

// piped starts the command with its stdout in a pipe, and returns the other end.
func piped(t *testing.T, sh *clitest.Shell, open func() (r, w *os.File, err error), args ...string) (*clitest.Process, *os.File) {
	t.Helper()
	r, w, err := open()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	t.Cleanup(func() { _ = r.Close() })
	cmd := sh.Command(args...)
	cmd.Stdout = w
	return sh.Launch(cmd), r
}

// head reads as the program of that name does: in blocks, of which it drops the rest.
func head(t *testing.T, r io.ReadCloser, n int) (bodies []string) {
	t.Helper()
	defer r.Close()
	for lines := bufio.NewReaderSize(r, 1<<20); len(bodies) < n; {
		var m message
		if line, err := lines.ReadBytes('\n'); err != nil || json.Unmarshal(line, &m) != nil {
			t.Fatalf("read %q, %v", line, err)
		}
		bodies = append(bodies, m.Body)
	}
	return bodies
}

// remaining empties the queue mail, and returns what it held.
func remaining(t *testing.T, sh *clitest.Shell) (bodies []string) {
	t.Helper()
	sh.Run("publish", "mail.a", "--body", "end").OK()
	p, r := piped(t, sh, os.Pipe, "consume", "mail")
	for decoder := json.NewDecoder(r); ; {
		var m message
		if err := decoder.Decode(&m); err != nil {
			t.Fatalf("%v after %d lines from %v", err, len(bodies), p.Output())
		}
		if m.Body == "end" {
			p.Signal(syscall.SIGTERM)
			p.Wait().OK()
			return bodies
		}
		bodies = append(bodies, m.Body)
	}
}

func TestHeadTakesOnlyTheMessagesThatItShows(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(300), "publish", "mail.a", "--lines").OK()
	var got []string
	for _, n := range []int{1, 1, 10, 100} {
		p, r := piped(t, sh, os.Pipe, "consume", "mail")
		got = append(got, head(t, r, n)...)
		p.Wait().Fails()
	}
	if got = append(got, remaining(t, sh)...); !slices.Equal(got, strings.Fields(numbered(300))) {
		t.Errorf("got %v", got)
	}
}

func TestAReaderThatLeavesInTheMiddleOfABatchLosesNothing(t *testing.T) {
	t.Parallel()
	socketPair := func() (r, w *os.File, err error) {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
		return os.NewFile(uintptr(ends[0]), "r"), os.NewFile(uintptr(ends[1]), "w"), err
	}
	for name, open := range map[string]func() (r, w *os.File, err error){"pipe": os.Pipe, "socket": socketPair} {
		t.Run(name, func(t *testing.T) {
			const total, shown = 4000, 2345
			sh, _ := applied(t, file)
			sh.Pipe(numbered(total), "publish", "mail.a", "--lines").OK()
			p, r := piped(t, sh, open, "consume", "mail")
			head(t, r, shown)
			p.Wait().Fails()
			rest := remaining(t, sh)
			for i := shown; i < total; i++ {
				if !slices.Contains(rest, strconv.Itoa(i)) {
					t.Fatalf("message %d is lost", i)
				}
			}
			if twice := len(rest) - (total - shown); twice > 512 {
				t.Errorf("%d messages came again, which is more than a batch", twice)
			}
		})
	}
}

func TestASignalHandsBackWhatTheReaderHasNotTaken(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(5), "publish", "mail.a", "--lines").OK()
	p, r := piped(t, sh, os.Pipe, "consume", "mail", "--count", "3")
	if _, err := r.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	p.Signal(syscall.SIGTERM)
	p.Wait().OK()
	if got := remaining(t, sh); !slices.Equal(got, strings.Fields(numbered(5))) {
		t.Errorf("left in the queue: %v", got)
	}
}

// An endless is input with no line end.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'x'
	}
	e.read += len(p)
	return len(p), nil
}

func TestEndlessInputIsRefusedAtTheLimit(t *testing.T) {
	sh, _ := applied(t, file)
	for _, flag := range []string{"--lines=false", "--lines"} {
		var input endless
		cmd := sh.Command("publish", "mail.a", flag)
		cmd.Stdin = &input
		sh.Launch(cmd).Wait().Fails("too large", "128 MiB")
		if input.read > 130<<20 {
			t.Errorf("%s: it read %d MiB", flag, input.read>>20)
		}
	}
}

func TestAClosedPipeCostsAProgramsMessagesNothing(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(5), "publish", "mail.a", "--lines").OK()
	closed := func() (r, w *os.File, err error) {
		r, w, err = os.Pipe()
		return r, w, errors.Join(err, r.Close())
	}
	p, _ := piped(t, sh, closed, "consume", "mail", "--count", "10", "--", "cat")
	p.Wait().Fails()
	if got := remaining(t, sh); !slices.Equal(got, strings.Fields(numbered(5))) {
		t.Errorf("left in the queue: %v", got)
	}
}

func TestAParentMayWaitForTheExitBeforeItReads(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(5), "publish", "mail.a", "--lines").OK()
	p, r := piped(t, sh, os.Pipe, "consume", "mail", "--count", "3")
	if runtime.GOOS == "linux" {
		p.Wait().OK()
	}
	if got := append(head(t, r, 3), remaining(t, sh)...); !slices.Equal(got, strings.Fields(numbered(5))) {
		t.Errorf("got %v", got)
	}
}

func TestANextProgramThatEndsWithoutReadingLosesNothing(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(5), "publish", "mail.a", "--lines").OK()
	next := exec.CommandContext(t.Context(), "sleep", "600")
	intoNext := func() (r, w *os.File, err error) {
		r, w, err = os.Pipe()
		next.Stdin = r
		return r, w, errors.Join(err, next.Start(), r.Close())
	}
	p, _ := piped(t, sh, intoNext, "consume", "mail", "--count", "3")
	p.Await("stdout is not being read")
	_, _ = next.Process.Kill(), next.Wait()
	p.Wait().Fails()
	if got := remaining(t, sh); !slices.Equal(got, strings.Fields(numbered(5))) {
		t.Errorf("left in the queue: %v", got)
	}
}

func TestALateReaderIsPointedOutAndNeverFindsHalfALine(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(strings.Repeat(strings.Repeat("x", 1000)+"\n", 2000), "publish", "mail.a", "--lines").OK()
	p, r := piped(t, sh, os.Pipe, "consume", "mail", "--count", "2000")
	if _, err := r.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	p.Await("stdout is not being read")
	for block := make([]byte, 1<<20); ; {
		n, err := r.Read(block)
		if err != nil {
			break
		}
		if block[n-1] != '\n' && runtime.GOOS == "linux" {
			t.Fatalf("the pipe held %d bytes, which end inside a line", n)
		}
	}
	p.Wait().OK()
}
