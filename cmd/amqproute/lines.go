package main

import (
	"bufio"
	"bytes"
	"context"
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
// their LF, CRLF or CR. A line that an error cuts short is not yielded. A
// line's text is valid until the next one.
func readLines(input io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		scanner := bufio.NewScanner(withoutBOM(input))
		scanner.Buffer(make([]byte, blockSize), blockSize)
		scanner.Split(splitAfterLineEnd)
		var text body
		number, afterCR := 0, false
		endLine := func(whole []byte) bool {
			number++
			return len(bytes.TrimSpace(whole)) == 0 || yield(line{number, whole}, nil)
		}
		for scanner.Scan() {
			piece := scanner.Bytes()
			content, secondHalf := bytes.TrimRight(piece, "\r\n"), afterCR && piece[0] == '\n'
			afterCR = piece[len(piece)-1] == '\r'
			ends := len(content) < len(piece) && !secondHalf
			if !ends || text.size > 0 { // the line spans reads
				if _, err := text.Write(content); err != nil {
					yield(line{number: number + 1}, err)
					return
				}
			}
			if ends && text.size > 0 {
				content = text.take()
			}
			if ends && !endLine(content) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(line{number: number + 1}, err)
			return
		}
		endLine(text.take())
	}
}

// splitAfterLineEnd gives what has arrived, up to the first CR or LF.
func splitAfterLineEnd(data []byte, _ bool) (int, []byte, error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	for _, end := range []byte{'\n', '\r'} {
		if i := bytes.IndexByte(data, end); i >= 0 {
			data = data[:i+1]
		}
	}
	return len(data), data, nil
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

const (
	// maxBody is the most that any release of RabbitMQ takes by default.
	maxBody   = 128 << 20
	blockSize = 64 << 10
)

var errBodyTooLarge = fmt.Errorf("%w: publish reads at most %d MiB for one message", wire.ErrTooLarge, maxBody>>20)

// A body collects one message in blocks. A single slice would leave several
// times its size behind as it grows.
type body struct {
	blocks [][]byte
	size   int
}

func (b *body) Write(p []byte) (int, error) {
	if b.size += len(p); b.size > maxBody {
		return 0, errBodyTooLarge
	}
	if last := len(b.blocks) - 1; last >= 0 && len(b.blocks[last])+len(p) <= blockSize/2 {
		b.blocks[last] = append(b.blocks[last], p...)
	} else {
		b.blocks = append(b.blocks, bytes.Clone(p))
	}
	return len(p), nil
}

// take returns the message, and starts the next one.
func (b *body) take() []byte {
	whole := bytes.Join(b.blocks, nil)
	*b = body{}
	return whole
}

// readBody reads all of input as one message.
func readBody(input io.Reader) ([]byte, error) {
	var b body
	if _, err := io.Copy(&b, input); err != nil {
		return nil, err
	}
	return b.take(), nil
}

// A readerFunc is a function that reads.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// input is stdin, with reads that fail once ctx has ended.
func (c *console) input(ctx context.Context) io.Reader {
	buffer := make([]byte, blockSize) // an abandoned read must not touch the caller's
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := interruptible(ctx, func() (int, error) { return c.stdin.Read(buffer[:min(len(p), len(buffer))]) })
		return copy(p, buffer[:n]), err
	})
}
