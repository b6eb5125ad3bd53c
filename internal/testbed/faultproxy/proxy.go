// Package faultproxy is a loopback TCP proxy that breaks on request, so that a
// test can put a bad network between a client and a real server.
package faultproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// A Proxy forwards connections to one server. A link is one client connection
// together with its connection to the server. All methods are safe for
// concurrent use.
type Proxy struct {
	url      string
	target   string
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup

	requests, replies gate
	tripwire          atomic.Pointer[tripwire]

	mu       sync.Mutex
	links    map[*link]struct{}
	accepted int
	refusing bool
}

// New starts a proxy for serverURL that closes when the test ends.
func New(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	p, err := Listen(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// Listen starts a proxy for serverURL, which may have any scheme. Without a
// port it means AMQP's. The caller closes the proxy.
func Listen(serverURL string) (*Proxy, error) {
	u, err := url.Parse(serverURL)
	if err != nil {
		return nil, errors.New("faultproxy: the server URL does not parse")
	}
	target := u.Host
	if u.Port() == "" {
		target = net.JoinHostPort(u.Hostname(), "5672")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	u.Host = listener.Addr().String()

	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{url: u.String(), target: target, listener: listener, stop: stop, links: map[*link]struct{}{}}
	p.running.Go(func() { p.accept(ctx) })
	return p, nil
}

// URL is the server's URL with the proxy's address in it.
func (p *Proxy) URL() string { return p.url }

// Cut resets every link, at both ends. Bytes held by a stall are lost. New
// connections are not affected.
func (p *Proxy) Cut() { p.eachLink((*link).cut) }

// HalfOpen resets the server's end of every link and leaves the client's end
// open and silent for good, as a firewall does that has forgotten a
// connection. New connections are not affected.
func (p *Proxy) HalfOpen() { p.eachLink((*link).orphan) }

// Stall holds all bytes in both directions, on new links too, until Resume.
func (p *Proxy) Stall() {
	p.requests.shut()
	p.replies.shut()
}

// StallReplies holds only what the server sends, until Resume. The server
// still acts on what the client sends.
func (p *Proxy) StallReplies() { p.replies.shut() }

// Before calls do, once, when a client next writes text in one piece. The server
// gets that write only after do has returned.
func (p *Proxy) Before(text string, do func()) { p.tripwire.Store(&tripwire{[]byte(text), do}) }

type tripwire struct {
	text []byte
	do   func()
}

func (p *Proxy) inspect(request []byte) {
	if w := p.tripwire.Load(); w != nil && bytes.Contains(request, w.text) && p.tripwire.CompareAndSwap(w, nil) {
		w.do()
	}
}

// Refuse resets each new connection until Resume. Open links are not affected.
func (p *Proxy) Refuse() { p.setRefusing(true) }

// Resume ends a stall and a refusal. Held bytes go on in order.
func (p *Proxy) Resume() {
	p.setRefusing(false)
	p.requests.open()
	p.replies.open()
}

// Accepted counts the connections that clients have made, refused ones included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Close ends every link and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.running.Wait()
}

func (p *Proxy) setRefusing(refusing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = refusing
}

func (p *Proxy) eachLink(do func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		do(l)
	}
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.serve(ctx, client) })
	}
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	p.mu.Lock()
	p.accepted++
	refusing := p.refusing
	p.mu.Unlock()
	if refusing {
		reset(client)
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		reset(client)
		return
	}

	l := newLink(ctx, client, server)
	p.mu.Lock()
	p.links[l] = struct{}{}
	p.mu.Unlock()

	l.run(&p.requests, &p.replies, p.inspect)

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}
