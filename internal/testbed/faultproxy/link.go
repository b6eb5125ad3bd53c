package faultproxy

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// A link joins one client connection to one server connection.
type link struct {
	client, server net.Conn
	ended          <-chan struct{}
	end            context.CancelFunc
	orphaned       atomic.Bool
}

func newLink(ctx context.Context, client, server net.Conn) *link {
	ctx, end := context.WithCancel(ctx)
	return &link{client: client, server: server, ended: ctx.Done(), end: end}
}

// run forwards until the link ends, then closes both connections. inspect sees each
// request first.
func (l *link) run(requests, replies *gate, inspect func([]byte)) {
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(l.server, l.client, requests, inspect) })
	pumps.Go(func() { l.pump(l.client, l.server, replies, func([]byte) {}) })
	<-l.ended
	_ = l.client.Close()
	_ = l.server.Close()
	pumps.Wait()
}

// pump copies one direction. The end of the stream waits at the gate like
// data, since a stalled network hides that too.
func (l *link) pump(dst, src net.Conn, g *gate, inspect func([]byte)) {
	buf := make([]byte, 64<<10)
	for {
		n, readErr := src.Read(buf)
		inspect(buf[:n])
		if !g.pass(l.ended) || l.orphaned.Load() {
			return
		}
		if _, writeErr := dst.Write(buf[:n]); readErr != nil || writeErr != nil {
			if !l.orphaned.Load() {
				l.end()
			}
			return
		}
	}
}

func (l *link) cut() {
	reset(l.client)
	reset(l.server)
	l.end()
}

func (l *link) orphan() {
	l.orphaned.Store(true)
	reset(l.server)
}

// reset closes conn with a TCP reset, dropping whatever it has not sent.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// A gate holds goroutines while it is shut. The zero gate is open.
type gate struct {
	mu     sync.Mutex
	opened chan struct{} // nil while open
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// pass blocks while the gate is shut. It reports false if abort closes first.
func (g *gate) pass(abort <-chan struct{}) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return true
	}
	select {
	case <-opened:
		return true
	case <-abort:
		return false
	}
}
