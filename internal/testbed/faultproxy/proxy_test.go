package faultproxy_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
)

type fixture struct {
	*testing.T
	*faultproxy.Proxy
	listener net.Listener
}

func setUp(t *testing.T) fixture {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return fixture{t, faultproxy.New(t, "tcp://"+listener.Addr().String()), listener}
}

func (f fixture) dial() (net.Conn, error) {
	return net.Dial("tcp", strings.TrimPrefix(f.URL(), "tcp://"))
}

// connect returns both ends of a link that has carried a byte.
func (f fixture) connect() (client, server net.Conn) {
	f.Helper()
	client, err := f.dial()
	if err != nil {
		f.Fatal(err)
	}
	if server, err = f.listener.Accept(); err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { client.Close(); server.Close() })
	f.send(client, "?")
	f.wantText(server, "?")
	return client, server
}

func (f fixture) send(conn net.Conn, text string) {
	f.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		f.Fatal(err)
	}
}

func read(conn net.Conn, n int, patience time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	buf := make([]byte, n)
	_, err := io.ReadFull(conn, buf)
	return string(buf), err
}

func (f fixture) wantText(conn net.Conn, want string) {
	f.Helper()
	if got, err := read(conn, len(want), time.Minute); err != nil || got != want {
		f.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func (f fixture) wantSilence(conn net.Conn) {
	f.Helper()
	if got, err := read(conn, 1, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		f.Fatalf("read %q, %v; want silence", got, err)
	}
}

func (f fixture) wantClosed(conn net.Conn) {
	f.Helper()
	if got, err := read(conn, 1, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		f.Fatalf("read %q, %v; want a closed connection", got, err)
	}
}

func TestCutClosesBothEnds(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	client, server := f.connect()
	f.Cut()
	f.wantClosed(client)
	f.wantClosed(server)
	f.connect()
}

func TestStallHoldsBytesAndTheClose(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	client, server := f.connect()
	f.Stall()
	f.send(client, "held")
	client.Close()
	f.wantSilence(server)
	f.Resume()
	f.wantText(server, "held")
	f.wantClosed(server)
}

func TestStallRepliesLetsRequestsThrough(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	client, server := f.connect()
	f.StallReplies()
	f.send(server, "reply")
	f.send(client, "request")
	f.wantText(server, "request")
	f.wantSilence(client)
	f.Resume()
	f.wantText(client, "reply")
}

func TestHalfOpenTellsOnlyTheServer(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	client, server := f.connect()
	f.HalfOpen()
	f.wantClosed(server)
	f.send(client, "into the void")
	f.wantSilence(client)
	f.connect()
}

func TestRefuseLastsUntilResume(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.Refuse()
	if client, err := f.dial(); err == nil { // the reset can overtake the dial
		defer client.Close()
		f.wantClosed(client)
	}
	f.Resume()
	f.connect()
	if got := f.Accepted(); got != 2 {
		t.Errorf("accepted %d connections, want 2", got)
	}
}
