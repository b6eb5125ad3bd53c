package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/amqproute/amqproute/internal/wire"
)

// A line is one message of --lines input, with its number in that input.
type line struct {
	number int
	text   []byte
}

// readLines yields the lines that are not blank, as they arrive and without
// their LF, CRLF or CR. A line that an error cuts short is not yielded.
func readLines(input io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		scanner := bufio.NewScanner(withoutBOM(input))
		scanner.Buffer(make([]byte, 64<<10), wire.MaxBody)
		scanner.Split(splitAfterLineEnd())
		number, afterCR := 0, false
		for scanner.Scan() {
			raw := scanner.Bytes()
			text := bytes.TrimRight(raw, "\r\n")
			if len(text) == len(raw) && scanner.Err() != nil {
				break
			}
			if !afterCR || raw[0] != '\n' {
				number++
			}
			afterCR = raw[len(raw)-1] == '\r'
			if len(bytes.TrimSpace(text)) > 0 && !yield(line{number, bytes.Clone(text)}, nil) {
				return
			}
		}
		err := scanner.Err()
		if errors.Is(err, bufio.ErrTooLong) {
			err = errBodyTooLarge
		}
		if err != nil {
			yield(line{number: number + 1}, err)
		}
	}
}

// splitAfterLineEnd returns a split function for one scanner. The scanner
// offers an unfinished line again after each read, and only its new part is searched.
func splitAfterLineEnd() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end = searched + i + 1
		} else if !atEOF || end == 0 {
			searched = end
			return 0, nil, nil
		}
		searched = 0
		return end, data[:end], nil
	}
}

// withoutBOM drops a byte-order mark, and turns the UTF-16 that one announces
// into UTF-8. Other input passes byte for byte.
func withoutBOM(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	if first, _ := buffered.Peek(1); len(first) == 1 && first[0] < 0x80 {
		return buffered // the decoder would hold back a first line of under three bytes
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

var errBodyTooLarge = fmt.Errorf("%w: no broker takes a body of over %d MiB", wire.ErrTooLarge, wire.MaxBody>>20)

// readBody reads all of input as one message.
func readBody(input io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(input, wire.MaxBody+1))
	if len(body) > wire.MaxBody {
		return nil, errBodyTooLarge
	}
	return body, err
}

// A readerFunc is a function that reads.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// input is stdin, with reads that fail once ctx has ended.
func (c *console) input(ctx context.Context) io.Reader {
	buffer := make([]byte, 64<<10) // an abandoned read must not touch the caller's
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := interruptible(ctx, func() (int, error) { return c.stdin.Read(buffer[:min(len(p), len(buffer))]) })
		return copy(p, buffer[:n]), err
	})
}
