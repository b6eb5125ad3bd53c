package broker

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	keptBuffers   = 4 << 20 // a write buffer that grew past this is let go
	deadlineEvery = 50 * time.Millisecond
)

// socket merges the library's writes, of which there is one for every publish
// and ack. A write goes out at once unless the socket is corked or another
// goroutine is sending, which then takes it along. Nothing waits on a timer.
type socket struct {
	net.Conn
	opened     time.Time
	lastRead   atomic.Int64 // nanoseconds after opened
	open       context.Context
	markClosed func()

	mu      sync.Mutex
	pending []byte
	spare   []byte
	corks   int
	sending bool
	err     error
}

func newSocket(conn net.Conn) *socket {
	s := &socket{Conn: conn, opened: time.Now()}
	s.open, s.markClosed = context.WithCancel(context.Background())
	return s
}

func (s *socket) Close() error {
	s.markClosed()
	return s.Conn.Close()
}

// SetReadDeadline is called by the library's heartbeat goroutine alone, which
// every frame read or written wakes if it is free. Keeping it here for a moment
// saves two wake-ups a round trip. It renews the deadline that much later, which
// is nothing beside a heartbeat of seconds.
func (s *socket) SetReadDeadline(t time.Time) error {
	defer Sleep(s.open, deadlineEvery)
	return s.Conn.SetReadDeadline(t)
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.lastRead.Store(int64(time.Since(s.opened)))
	return n, err
}

func (s *socket) silence() time.Duration {
	return time.Since(s.opened) - time.Duration(s.lastRead.Load())
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.pending = append(s.pending, p...)
		if s.corks == 0 {
			s.send()
		}
	}
	if s.err != nil {
		return 0, s.err
	}
	return len(p), nil
}

func (s *socket) cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks++
}

func (s *socket) uncork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	s.send()
}

// send writes until nothing is pending. It is called with mu held, and
// releases it during each write.
func (s *socket) send() {
	if s.sending {
		return
	}
	s.sending = true
	for len(s.pending) > 0 && s.err == nil {
		out := s.pending
		s.pending, s.spare = s.spare[:0], nil
		s.mu.Unlock()
		_, err := s.Conn.Write(out)
		s.mu.Lock()
		if cap(out) <= keptBuffers {
			s.spare = out
		}
		if s.err = err; err != nil {
			_ = s.Close() // so that the reader reports the loss
		}
	}
	s.sending = false
}
