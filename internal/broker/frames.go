package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"github.com/amqproute/amqproute/internal/wire"
)

const (
	readBuffer = 64 << 10

	// A frame is a type, a channel and the payload's size, then the payload, then one closing byte.
	frameStart    = 7
	methodFrame   = 1
	contentHeader = 2
	// greeting is the size of what a client sends before its first frame.
	greeting = 8

	// The payloads of connection.tune and connection.tune-ok start with these, and have frame_max at the same place.
	tune       = "\x00\x0a\x00\x1e"
	tuneOK     = "\x00\x0a\x00\x1f"
	frameMaxAt = 6
)

// frameAdapter stands between the client library and the connection, above TLS,
// so that no delivery can make the library close the connection. It has package
// wire adapt each content header, and passes the other frames on as they are.
//
// The broker delivers content headers that are larger than the agreed frame_max,
// which the library refuses. So the adapter tells the library that there is no
// limit, and tells the broker that its own limit is accepted.
//
// One goroutine may read while another writes.
type frameAdapter struct {
	net.Conn
	frameMax atomic.Uint32 // the broker's

	reader  *bufio.Reader
	tuned   bool
	adapted []byte
	unread  []byte // the end of adapted
	passIn  int64  // bytes of the current frame that are still to be read as they are

	answered bool   // the library has sent tune-ok
	outgoing []byte // the start of a frame, until there is enough of it to act on
	out      []byte
	passOut  int
}

func newFrameAdapter(conn net.Conn) *frameAdapter {
	return &frameAdapter{Conn: conn, reader: bufio.NewReaderSize(conn, readBuffer), passOut: greeting}
}

func frameLength(start []byte) int64 {
	return frameStart + int64(binary.BigEndian.Uint32(start[3:])) + 1
}

// appendFrame appends a whole frame to out, with its payload passed through adapt.
func appendFrame(out, frame []byte, adapt func(out, payload []byte) []byte) []byte {
	start, end := len(out), len(frame)-1
	out = adapt(append(out, frame[:frameStart]...), frame[frameStart:end])
	binary.BigEndian.PutUint32(out[start+3:], uint32(len(out)-start-frameStart))
	return append(out, frame[end])
}

// reuse empties a buffer, or lets go of one that a rare large frame has grown.
func reuse(buffer []byte) []byte {
	if cap(buffer) > 4*readBuffer {
		return nil
	}
	return buffer[:0]
}

func (a *frameAdapter) Read(p []byte) (int, error) {
	if len(a.unread) == 0 && a.passIn == 0 {
		if err := a.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(a.unread) > 0 {
		n := copy(p, a.unread)
		a.unread = a.unread[n:]
		return n, nil
	}
	n, err := a.reader.Read(p[:min(int64(len(p)), a.passIn)])
	a.passIn -= int64(n)
	return n, err
}

// nextFrame sets unread or passIn.
func (a *frameAdapter) nextFrame() error {
	start, err := a.reader.Peek(frameStart)
	if err != nil {
		return err
	}
	length, adapt := frameLength(start), wire.AdaptIncoming
	switch {
	case a.tuned && start[0] == contentHeader:
	case !a.tuned && start[0] == methodFrame && length <= readBuffer:
		adapt = a.liftLimit
	default:
		a.passIn = length
		return nil
	}
	frame, err := a.take(length)
	if err != nil {
		return err
	}
	a.adapted = appendFrame(reuse(a.adapted), frame, adapt)
	a.unread = a.adapted
	return nil
}

// take reads n bytes, which are valid until the next read.
func (a *frameAdapter) take(n int64) ([]byte, error) {
	if n > readBuffer {
		var frame bytes.Buffer
		_, err := io.CopyN(&frame, a.reader, n)
		return frame.Bytes(), err
	}
	frame, err := a.reader.Peek(int(n))
	if err == nil {
		_, err = a.reader.Discard(len(frame))
	}
	return frame, err
}

// frameMaxIn returns the place of frame_max in a payload of that method, or nil in any other.
func frameMaxIn(payload []byte, method string) []byte {
	if len(payload) < frameMaxAt+4 || string(payload[:len(method)]) != method {
		return nil
	}
	return payload[frameMaxAt:]
}

func (a *frameAdapter) liftLimit(out, payload []byte) []byte {
	if field := frameMaxIn(payload, tune); field != nil {
		a.tuned = true
		a.frameMax.Store(binary.BigEndian.Uint32(field))
		binary.BigEndian.PutUint32(field, 0)
	}
	return append(out, payload...)
}

func (a *frameAdapter) acceptLimit(out, payload []byte) []byte {
	if field := frameMaxIn(payload, tuneOK); field != nil {
		a.answered = true
		binary.BigEndian.PutUint32(field, a.frameMax.Load())
	}
	return append(out, payload...)
}

// Write keeps back a part of a frame that it has to adapt. The library always
// writes the rest before it waits for anything.
func (a *frameAdapter) Write(p []byte) (int, error) {
	if len(p) <= a.passOut { // the middle of a large body, which is not worth copying
		a.passOut -= len(p)
		return a.Conn.Write(p)
	}
	a.out = reuse(a.out)
	for rest := p; len(rest) > 0; {
		if n := min(a.passOut, len(rest)); n > 0 {
			a.out, rest, a.passOut = append(a.out, rest[:n]...), rest[n:], a.passOut-n
		} else {
			rest = a.gather(rest)
		}
	}
	if _, err := a.Conn.Write(a.out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// gather adds to the outgoing frame, moves that to out if it is ready, and returns what is left of p.
func (a *frameAdapter) gather(p []byte) (rest []byte) {
	want := frameStart
	if len(a.outgoing) >= frameStart {
		want = int(frameLength(a.outgoing))
	}
	n := min(want-len(a.outgoing), len(p))
	a.outgoing = append(a.outgoing, p[:n]...)
	switch frame := a.outgoing; {
	case len(frame) < want:
		return nil
	case frame[0] != contentHeader && a.answered:
		a.out, a.passOut = append(a.out, frame...), int(frameLength(frame))-frameStart
	case want == frameStart:
		return p[n:]
	case frame[0] == contentHeader:
		a.out = appendFrame(a.out, frame, wire.AdaptOutgoing)
	default:
		a.out = appendFrame(a.out, frame, a.acceptLimit)
	}
	a.outgoing = reuse(a.outgoing)
	return p[n:]
}
