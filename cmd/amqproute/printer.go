package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/jsonview"
)

const (
	// exactLines are written one at a time, so that head takes no more than it shows.
	exactLines = 100
	// A batch grows to these limits while the reader takes each within quickBatch.
	batchLines = 512
	batchBytes = 1 << 20
	quickBatch = 100 * time.Millisecond
	// lastCall is how long the reader has for the lines under way after a signal.
	lastCall = 2 * time.Second
	// unreadAfter is when a reader that has not begun is pointed out.
	unreadAfter = 3 * time.Second
	// atomicWrite is what a pipe takes whole or not at all, on Linux.
	atomicWrite = 4096
)

var errCannotPrint = errors.New("cannot print the message")

// A printer writes messages as JSON lines, and has each acked once it is safe.
//
// In a pipe, a line is not safe until it has been read. Nor is that enough, since
// a reader such as head takes a block and drops what it does not need. So the
// last line of a batch is written only when the pipe is empty. A reader that comes
// back for it has used the others, and has no lines behind it to drop.
type printer struct {
	out        *os.File
	toTerminal bool
	toPipe     bool
	captured   bool // the parent process keeps the pipe to read later, like a file
	offsets    bool
	fail       func(error) // stops the consumer
	notef      func(format string, a ...any)

	mu      sync.Mutex
	changed sync.Cond
	next    batch // filled while the one before it is written
	room    int   // lines in a batch
	closed  bool
}

type batch struct {
	text bytes.Buffer
	last int // where the last line starts
	done []func(error)
}

// startPrinter prints until shortly after ctx ends. Call stop when the consumer has returned.
func startPrinter(ctx context.Context, con *console, offsets bool, fail func(error)) (p *printer, stop func()) {
	p = &printer{out: con.stdout, toTerminal: con.outIsTerminal, offsets: offsets, fail: fail, notef: con.notef, room: 1}
	p.changed.L = &p.mu
	if info, err := p.out.Stat(); err == nil {
		p.toPipe = info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	}
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { p.run(writing) })
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-writing.Done():
		}
		p.close()
		broker.Sleep(writing, lastCall)
		abandon()
	})
	return p, func() { abandon(); running.Wait() }
}

func (p *printer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.changed.Broadcast()
}

// handle adds a line to the next batch, and blocks while that is full.
func (p *printer) handle(_ context.Context, m *consumer.Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed && p.full() {
		p.changed.Wait()
	}
	if p.closed {
		return consumer.Requeue
	}
	start := p.next.text.Len()
	if err := writeJSON(&p.next.text, p.view(m), p.toTerminal); err != nil {
		return fmt.Errorf("%w: %w", errCannotPrint, err)
	}
	p.next.last, p.next.done = start, append(p.next.done, m.Defer())
	p.changed.Broadcast()
	return nil
}

func (p *printer) full() bool { return len(p.next.done) >= p.room || p.next.text.Len() >= batchBytes }

// run writes the batches, until the printer is closed and has none left.
func (p *printer) run(ctx context.Context) {
	var b batch
	var result error
	for printed, room := 0, 1; ; {
		wasFull := p.take(&b, room)
		if len(b.done) == 0 {
			return
		}
		began := time.Now()
		if result == nil {
			result = p.print(ctx, &b, printed == 0)
		}
		for _, done := range b.done {
			done(result)
		}
		switch printed += len(b.done); {
		case time.Since(began) > quickBatch:
			room = max(room/4, 1)
		case wasFull && printed >= exactLines:
			room = min(2*room, batchLines)
		}
		if result != nil {
			b = batch{} // an abandoned write may still hold its text
		}
	}
}

// take waits for lines and swaps them for b. The batch after them gets the given room.
func (p *printer) take(b *batch, room int) (wasFull bool) {
	b.text.Reset()
	clear(b.done)
	b.done = b.done[:0]
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed && len(p.next.done) == 0 {
		p.changed.Wait()
	}
	wasFull = p.full()
	*b, p.next, p.room = p.next, *b, room
	p.changed.Broadcast()
	return wasFull
}

// print returns the result for all the messages of a batch.
func (p *printer) print(ctx context.Context, b *batch, first bool) error {
	text, last := b.text.Bytes(), b.last
	_, err := interruptible(ctx, func() (int, error) {
		if !p.toPipe {
			return p.out.Write(text)
		}
		if first {
			defer time.AfterFunc(unreadAfter, func() {
				p.notef("Waiting: stdout is not being read, and a message is acked only once its line has been.")
			}).Stop()
		}
		if err := p.handOver(text[:last], false); err != nil {
			return 0, err
		}
		return 0, p.handOver(text[last:], first)
	})
	if err == nil {
		return nil
	}
	if ctx.Err() == nil {
		p.fail(fmt.Errorf("%w: %w", errCannotPrint, err))
	}
	return consumer.Requeue
}

// handOver writes to the pipe, and returns nil once the reader has it all.
// Each write is of whole lines and, unless one is long, atomic. So neither another
// writer nor the end of this process cuts a line in two.
func (p *printer) handOver(text []byte, first bool) error {
	size := len(text)
	if size == 0 {
		return nil
	}
	for len(text) > 0 {
		n := bytes.LastIndexByte(text[:min(len(text), atomicWrite)], '\n') + 1
		if n == 0 {
			n = bytes.IndexByte(text, '\n') + 1
		}
		if _, err := p.out.Write(text[:n]); err != nil {
			return err
		}
		text = text[n:]
	}
	if p.captured = p.captured || first && leftForLater(p.out, size); p.captured {
		return nil
	}
	return awaitRead(p.out)
}

// A messageView is a line of the output.
type messageView struct {
	jsonview.Body
	RoutingKey      string         `json:"routing_key"`
	Exchange        string         `json:"exchange"`
	Queue           string         `json:"queue"`
	Attempt         int            `json:"attempt"`
	Offset          *int64         `json:"offset,omitempty"`
	Task            string         `json:"task,omitempty"`
	ID              string         `json:"id,omitempty"`
	CorrelationID   string         `json:"correlation_id,omitempty"`
	ReplyTo         string         `json:"reply_to,omitempty"`
	ContentType     string         `json:"content_type,omitempty"`
	ContentEncoding string         `json:"content_encoding,omitempty"`
	Priority        uint8          `json:"priority,omitempty"`
	Timestamp       string         `json:"timestamp,omitempty"`
	Headers         map[string]any `json:"headers,omitempty"`
}

func (p *printer) view(m *consumer.Message) messageView {
	var offset *int64
	if p.offsets {
		offset = &m.Offset
	}
	return messageView{
		jsonview.NewBody(m.Body), m.RoutingKey, m.Exchange, m.Queue, m.Attempt, offset, m.Task, m.ID, m.CorrelationID, m.ReplyTo,
		m.ContentType, m.ContentEncoding, m.Priority, jsonview.Time(m.Timestamp), jsonview.Headers(m.Headers),
	}
}
