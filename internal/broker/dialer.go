package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ErrAccess means that the broker refused the login or the vhost.
var ErrAccess = errors.New("access refused")

// Options say where and how to connect. Only URL is required.
type Options struct {
	URL    string      // one URL, or several of one cluster with commas between them
	VHost  string      // the topology's vhost; a URL that names another one is an error
	TLS    *tls.Config // for amqps:// URLs
	Name   string      // shown in the broker's connection list; by default the program's name
	Logger *slog.Logger
}

// Dialer makes connections. It is safe for concurrent use.
type Dialer struct {
	options   Options
	endpoints []Endpoint
	preferred atomic.Int32 // index of the node that answered last
	failure   atomic.Pointer[error]
}

// NewDialer checks the options without touching the network.
func NewDialer(options Options) (*Dialer, error) {
	endpoints, err := parseEndpoints(options.URL, options.VHost)
	if err != nil {
		return nil, err
	}
	if options.TLS != nil && slices.ContainsFunc(endpoints, func(e Endpoint) bool { return !e.TLS }) {
		return nil, errors.New("a TLS configuration needs amqps:// URLs; amqp:// would connect without it")
	}
	if options.Logger == nil {
		options.Logger = slog.Default()
	}
	if options.Name == "" {
		options.Name = DefaultName("")
	}
	return &Dialer{options: options, endpoints: endpoints}, nil
}

// DefaultName names a connection after the program, its host and its role.
func DefaultName(role string) string {
	host, _ := os.Hostname()
	name := fmt.Sprintf("%s@%s", filepath.Base(os.Args[0]), host)
	if role == "" {
		return name
	}
	return name + " " + role
}

// Endpoints lists the nodes in the order given.
func (d *Dialer) Endpoints() []Endpoint { return slices.Clone(d.endpoints) }

// CheckVHost fails if a new topology names another vhost than the dialer's.
func (d *Dialer) CheckVHost(vhost string) error {
	if mine := d.endpoints[0].VHost; vhost != "" && vhost != mine {
		return fmt.Errorf("the topology is for vhost %q, but the connection is to %q: changing that takes a restart", vhost, mine)
	}
	return nil
}

// Logger is the logger from the options, never nil.
func (d *Dialer) Logger() *slog.Logger { return d.options.Logger }

// Dial tries each node once, starting with the one that answered last.
func (d *Dialer) Dial(ctx context.Context) (*Conn, error) {
	var failures []error
	first := int(d.preferred.Load())
	for i := range d.endpoints {
		at := (first + i) % len(d.endpoints)
		conn, err := d.dial(ctx, d.endpoints[at])
		if err == nil {
			d.preferred.Store(int32(at))
			d.failure.Store(nil)
			return conn, nil
		}
		failures = append(failures, fmt.Errorf("connect to %s: %w", d.endpoints[at], err))
		if ctx.Err() != nil {
			return nil, errors.Join(failures...)
		}
	}
	err := errors.Join(failures...)
	d.failure.Store(&err)
	return nil, err
}

// Redial keeps dialling, with jittered backoff, until it connects or ctx ends.
// It retries a refused login too: a node that drops the socket while it
// starts looks the same to the client.
func (d *Dialer) Redial(ctx context.Context) (*Conn, error) {
	var backoff Backoff
	for backoff.Wait(ctx) {
		conn, err := d.Dial(ctx)
		if err == nil {
			d.options.Logger.Info("reconnected to the broker", "connection", d.options.Name, "node", conn.Endpoint.Addr())
			return conn, nil
		}
		if ctx.Err() == nil {
			d.options.Logger.Warn("cannot reach the broker; still trying", "connection", d.options.Name, "error", err)
		}
	}
	return nil, errors.Join(context.Cause(ctx), d.Failure())
}

// Failure is why the latest Dial failed, or nil if it connected.
func (d *Dialer) Failure() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *Dialer) dial(ctx context.Context, e Endpoint) (*Conn, error) {
	var secure *tls.Config
	if e.TLS {
		var err error
		if secure, err = e.TLSConfig(d.options.TLS); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, e.timeout(), fmt.Errorf("no answer within %s", e.timeout()))
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", e.Addr())
	if err != nil {
		return nil, err
	}
	sock := newSocket(tcp)
	stop := context.AfterFunc(ctx, func() { _ = sock.Close() })
	connection, err := d.logIn(ctx, sock, e, secure)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = sock.Close()
		return nil, explainHandshake(err, e.TLS)
	}
	return newConn(connection, sock, e), nil
}

// logIn does the handshakes. The frame adapter has to see the plain text, so TLS
// is set up here, and the library is given an amqp:// URL.
func (d *Dialer) logIn(ctx context.Context, conn net.Conn, e Endpoint, secure *tls.Config) (*amqp.Connection, error) {
	if secure != nil {
		secure.ServerName = cmp.Or(secure.ServerName, e.uri.Host)
		client := tls.Client(conn, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		conn = client
	}
	adapter := newFrameAdapter(conn)
	_, afterScheme, _ := strings.Cut(e.raw, ":")
	connection, err := amqp.DialConfig("amqp:"+afterScheme, amqp.Config{
		Vhost: e.VHost, FrameSize: amqp.FrameSizeUnlimited,
		Properties: amqp.Table{"product": "amqproute", "platform": "Go", "connection_name": d.options.Name},
		Dial:       func(string, string) (net.Conn, error) { return adapter, nil },
	})
	if err != nil {
		return nil, err
	}
	// The library splits bodies by this field, and has its own copy of the limit on what it reads.
	connection.Config.FrameSize = int(adapter.frameMax.Load())
	return connection, nil
}

func explainHandshake(err error, secure bool) error {
	var refusal *amqp.Error
	switch {
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w: check the user name and password", ErrAccess)
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w: the broker does not offer this auth_mechanism", ErrAccess)
	case errors.Is(err, amqp.ErrVhost):
		return fmt.Errorf("%w: the vhost does not exist, or the user has no permission in it", ErrAccess)
	case HasCode(err, amqp.FrameError) && strings.Contains(err.Error(), "frame"):
		return fmt.Errorf("the answer is not AMQP: check the port, and whether it expects amqps:// (%w)", err)
	case errors.As(err, &refusal) && (refusal.Code == amqp.NotAllowed || refusal.Code == amqp.AccessRefused):
		return fmt.Errorf("%w: %s", ErrAccess, refusal.Reason)
	case secure && !strings.Contains(err.Error(), "tls:"):
		// TLS 1.3 refuses a client certificate after the handshake, and the hang-up can hide that alert.
		return fmt.Errorf("the broker hung up before the login: check the client certificate, and that the port is for TLS (%w)", err)
	}
	return err
}
