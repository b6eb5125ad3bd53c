package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/amqproute/amqproute/internal/printable"
)

// A console is the program's three streams. Results go to out, from one
// goroutine at a time. Notes, logs and progress go to stderr, from any.
//
// Its methods escape control characters, so that names and message text can be
// passed as they are. Only what is written straight to out goes unchanged.
type console struct {
	stdin, stdout, stderr *os.File

	// out buffers stdout. It is flushed before a prompt and when the command
	// returns, and a failed write fails the command then, so writers need not
	// check. A command that reports as it goes flushes for itself.
	out *bufio.Writer

	outIsTerminal bool
	errIsTerminal bool
	cleanUps      sync.Map // see whenForced
	asJSON        atomic.Bool

	mu     sync.Mutex // guards stderr and status
	status string     // the progress line now on the terminal
}

func newConsole(stdin, stdout, stderr *os.File) *console {
	return &console{
		stdin: stdin, stdout: stdout, stderr: stderr,
		out:           bufio.NewWriterSize(stdout, 64<<10),
		outIsTerminal: isTerminal(stdout),
		errIsTerminal: isTerminal(stderr),
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// linef writes one line of results.
func (c *console) linef(format string, a ...any) {
	_, _ = fmt.Fprintln(c.out, printable.Line(fmt.Sprintf(format, a...)))
}

// table writes rows in aligned columns. The first row is the heading.
func (c *console) table(rows [][]string) {
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable.Line(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
}

// json writes v as one line of JSON.
func (c *console) json(v any) error { return writeJSON(c.out, v, c.outIsTerminal) }

// result writes v under --json, and otherwise one line of text.
func (c *console) result(v any, format string, a ...any) error {
	if c.asJSON.Load() {
		return c.json(v)
	}
	c.linef(format, a...)
	return nil
}

func writeJSON(w io.Writer, v any, toTerminal bool) error {
	if toTerminal { // JSON may hold some control characters as they are
		var line strings.Builder
		if err := writeJSON(&line, v, false); err != nil {
			return err
		}
		_, err := io.WriteString(w, printable.JSON(line.String()))
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// notef tells the user something that is not a result.
func (c *console) notef(format string, a ...any) {
	note := fmt.Sprintf(format, a...)
	if c.asJSON.Load() {
		_ = writeJSON(c, map[string]string{"note": note}, c.errIsTerminal)
		return
	}
	_, _ = fmt.Fprintln(c, printable.Line(note))
}

// fail reports the error that ends the program.
func (c *console) fail(err error) {
	if c.asJSON.Load() {
		_ = writeJSON(c, map[string]string{"error": err.Error()}, c.errIsTerminal)
		return
	}
	_, _ = fmt.Fprintln(c, "amqproute:", printable.Text(strings.TrimRight(err.Error(), "\n")))
}

// Write sends whole lines to stderr, above the progress line if there is one.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status != "" {
		_, _ = c.stderr.WriteString(eraseLine)
		defer func() { _, _ = c.stderr.WriteString(c.status) }()
	}
	return c.stderr.Write(p)
}

func (c *console) newLogger(levelName string) (*slog.Logger, error) {
	level := slog.LevelWarn
	if levelName != "" && level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level is debug, info, warn or error, not %q", levelName)
	}
	if c.asJSON.Load() {
		return slog.New(slog.NewJSONHandler(c, &slog.HandlerOptions{Level: level})), nil
	}
	log.SetOutput(c) // slog's default handler writes the shortest lines, through package log
	if c.errIsTerminal {
		log.SetFlags(log.Ltime)
	}
	slog.SetLogLoggerLevel(level)
	return slog.Default(), nil
}

// plural spells a count, as in "1 message" and "2 messages".
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
