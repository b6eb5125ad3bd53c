// Package broker connects to RabbitMQ: it checks URLs without ever showing a
// password, fails over between nodes, and hands out connections whose writes
// can be merged and whose Close never hangs.
package broker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Endpoint is one broker node, as its URL describes it. It prints without the password.
type Endpoint struct {
	Host     string
	Port     int
	User     string
	Password string
	VHost    string
	TLS      bool

	raw string
	uri amqp.URI
}

var (
	urlSeparator = regexp.MustCompile(`(?i)[,\s]+(amqps?://)`)
	tlsParams    = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}
	knownParams  = append([]string{"auth_mechanism", "channel_max", "connection_timeout", "heartbeat"}, tlsParams...)

	// The parser's own errors quote the URL, so they are never passed on.
	errMalformed = errors.New("it does not parse: write amqp://user:password@host:5672/vhost, " +
		"and percent-encode any of / ? # @ % or a space in the user, password or vhost")
)

// parseEndpoints reads one or several URLs. vhost is the one that the topology names, if any.
func parseEndpoints(urls, vhost string) ([]Endpoint, error) {
	urls = strings.TrimSpace(urls)
	if urls == "" {
		return nil, errors.New("no broker URL: give one such as amqp://user:password@localhost:5672/")
	}
	list := strings.Split(urlSeparator.ReplaceAllString(urls, "\x00$1"), "\x00")
	endpoints := make([]Endpoint, len(list))
	for i, raw := range list {
		e, err := parseEndpoint(raw, vhost)
		if err == nil && i > 0 && e.VHost != endpoints[0].VHost {
			err = fmt.Errorf("it names vhost %q, but the first URL names %q", e.VHost, endpoints[0].VHost)
		}
		switch {
		case err != nil && len(list) > 1:
			return nil, fmt.Errorf("broker URL %d of %d: %w", i+1, len(list), err)
		case err != nil:
			return nil, fmt.Errorf("broker URL: %w", err)
		}
		endpoints[i] = e
	}
	return endpoints, nil
}

func parseEndpoint(raw, vhost string) (Endpoint, error) {
	u, err := ParseURL(raw)
	if err != nil {
		return Endpoint{}, err
	}
	if u.Scheme != "amqp" && u.Scheme != "amqps" {
		return Endpoint{}, errors.New("it must start with amqp:// or amqps://")
	}
	if strings.Contains(u.Host, ",") {
		return Endpoint{}, errors.New("give several nodes as whole URLs with commas between them")
	}
	if err := checkParams(u); err != nil {
		return Endpoint{}, err
	}
	uri, err := amqp.ParseURI(raw)
	if err != nil || uri.Port < 1 || uri.Port > 65535 {
		return Endpoint{}, errMalformed
	}
	if u.Path == "//" && u.RawPath == "" {
		uri.Vhost = "/"
	}
	if vhost != "" {
		if len(u.Path) > 1 && uri.Vhost != vhost {
			return Endpoint{}, fmt.Errorf("it names vhost %q, but the topology is for vhost %q: remove one of the two", uri.Vhost, vhost)
		}
		uri.Vhost = vhost
	}
	return Endpoint{
		Host: uri.Host, Port: uri.Port, User: uri.Username, Password: uri.Password,
		VHost: uri.Vhost, TLS: u.Scheme == "amqps", raw: raw, uri: uri,
	}, nil
}

// ParseURL also refuses URLs that parse with part of the password taken for a
// port, path, query or fragment, from where it would reach an error message.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" {
		return nil, errMalformed
	}
	_, rest, _ := strings.Cut(raw, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 && strings.ContainsAny(rest[end:], "@#") {
		return nil, errMalformed
	}
	return u, nil
}

func checkParams(u *url.URL) error {
	params := u.Query()
	for name := range params {
		if !slices.Contains(knownParams, name) {
			return fmt.Errorf("parameter %q is unknown; the known ones are %s", name, strings.Join(knownParams, ", "))
		}
		if u.Scheme == "amqp" && slices.Contains(tlsParams, name) {
			return fmt.Errorf("%s needs amqps://; amqp:// would connect without TLS", name)
		}
	}
	for _, name := range []string{"channel_max", "connection_timeout", "heartbeat"} {
		if _, err := strconv.ParseUint(params.Get(name), 10, 32); params.Has(name) && err != nil {
			return fmt.Errorf("%s must be a whole number", name)
		}
	}
	if params.Has("certfile") != params.Has("keyfile") {
		return errors.New("a client certificate needs both certfile and keyfile")
	}
	return nil
}

// Redact returns a URL of any scheme in a form that is safe to show.
func Redact(raw string) string {
	u, err := ParseURL(raw)
	if err != nil {
		return "(a URL that does not parse)"
	}
	u.RawQuery = ""
	return u.Redacted()
}

// Addr is the node's host and port.
func (e Endpoint) Addr() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// String names the user, node and vhost.
func (e Endpoint) String() string { return fmt.Sprintf("%s@%s (vhost %q)", e.User, e.Addr(), e.VHost) }

func (e Endpoint) timeout() time.Duration {
	if e.uri.ConnectionTimeout > 0 {
		return time.Duration(e.uri.ConnectionTimeout) * time.Millisecond
	}
	return 10 * time.Second
}

// TLSConfig returns a new configuration: base, which may be nil, plus the
// URL's parameters. Files are read on every call, so renewed certificates take
// effect at the next reconnect.
func (e Endpoint) TLSConfig(base *tls.Config) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if base != nil {
		config = base.Clone()
	}
	if e.uri.ServerName != "" {
		config.ServerName = e.uri.ServerName
	}
	if e.uri.CACertFile != "" {
		var err error
		if config.RootCAs, err = ReadCAs(e.uri.CACertFile); err != nil {
			return nil, err
		}
	}
	if e.uri.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(e.uri.CertFile, e.uri.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("certfile and keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// ReadCAs reads the file that a URL's cacertfile parameter names.
func ReadCAs(path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cacertfile: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("cacertfile %s holds no PEM certificate", path)
	}
	return pool, nil
}
