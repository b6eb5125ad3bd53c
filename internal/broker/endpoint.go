// Package broker connects to RabbitMQ: it checks URLs without ever showing a
// password, fails over between nodes, and hands out connections whose writes
// can be merged and whose Close never hangs.
package broker

import (
	"errors"
	"fmt"
	"net"
	"net/url"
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
	TLSSettings

	raw string // as the AMQP library reads it
	uri amqp.URI
}

var (
	urlSeparator = regexp.MustCompile(`(?i)[,;\s]+([a-z][a-z\d+]*://)`)
	knownParams  = append([]string{"auth_mechanism", "channel_max", "connection_timeout", "heartbeat"}, tlsParams...)

	// The parser's own errors quote the URL, so they are never passed on.
	errMalformed = errors.New("it does not parse: write amqp://user:password@host:5672/vhost, " +
		"and percent-encode any of / ? # @ % or a space in the user, password or vhost")
)

// SplitURLs cuts a list of URLs at the commas, semicolons and spaces that a
// scheme follows, since a password may hold those too. It returns at least one item.
func SplitURLs(list string) []string {
	list = strings.TrimSuffix(strings.TrimSpace(list), ";")
	return strings.Split(urlSeparator.ReplaceAllString(list, "\x00$1"), "\x00")
}

// parseEndpoints reads one or several URLs. vhost is the one that the topology names, if any.
func parseEndpoints(urls, vhost string) ([]Endpoint, error) {
	list := SplitURLs(urls)
	switch {
	case list[0] == "":
		return nil, errors.New("no broker URL: give one such as amqp://user:password@localhost:5672/")
	case strings.ContainsAny(list[0][:1], `[('"`):
		return nil, errors.New("broker URL: leave out the quotes and brackets, and put commas between several URLs")
	}
	endpoints := make([]Endpoint, len(list))
	for i, raw := range list {
		e, err := parseEndpoint(raw, vhost)
		switch first := endpoints[0]; {
		case err != nil || i == 0:
		case e.VHost != first.VHost:
			err = fmt.Errorf("it names vhost %q, but the first URL names %q", e.VHost, first.VHost)
		case e.TLS != first.TLS:
			err = errors.New("only some of the URLs use TLS, so a failover could send the password in the clear: start each with amqps://")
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
	if err != nil || strings.Contains(raw, " ") {
		return Endpoint{}, errMalformed
	}
	if strings.Contains(u.Host, ",") || strings.Contains(u.Host+u.EscapedPath()+u.RawQuery, ";") {
		return Endpoint{}, errors.New("give several nodes as whole URLs, each with its amqp://, and write a semicolon in a vhost as %3B")
	}
	settings, err := normalize(u)
	if err != nil {
		return Endpoint{}, err
	}
	uri, err := amqp.ParseURI(u.String())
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
		VHost: uri.Vhost, TLS: u.Scheme == "amqps", TLSSettings: settings, raw: u.String(), uri: uri,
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

// Params returns a URL's parameters. Unlike u.Query it passes over none: it
// refuses one that does not parse, and one that has two values.
func Params(u *url.URL) (url.Values, error) {
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("its parameters do not parse: put & between them, and percent-encode any of % ; & in a value")
	}
	for name, values := range params {
		if name != "auth_mechanism" && len(slices.Compact(slices.Clone(values))) > 1 { // that one is a list
			return nil, fmt.Errorf("parameter %q is given twice", name)
		}
	}
	return params, nil
}

// RenameParam gives a parameter, if it is there, the name that its reader knows.
func RenameParam(params url.Values, from, to string) error {
	switch {
	case !params.Has(from):
		return nil
	case params.Has(to) && params.Get(to) != params.Get(from):
		return fmt.Errorf("%s and %s set the same thing: remove one", from, to)
	}
	params[to] = params[from]
	params.Del(from)
	return nil
}

// normalize checks the scheme and the parameters, and leaves in u what the AMQP library is to read.
func normalize(u *url.URL) (settings TLSSettings, err error) {
	params, err := Params(u)
	if err != nil {
		return settings, err
	}
	if err := fromCelery(u, params); err != nil {
		return settings, err
	}
	if name := TLSParam(params); name != "" && u.Scheme == "amqp" {
		return settings, fmt.Errorf("%s needs amqps://; amqp:// would connect without TLS", name)
	}
	if settings, err = TakeTLSSettings(params); err != nil {
		return settings, err
	}
	for name := range params {
		if !slices.Contains(knownParams, name) {
			return settings, fmt.Errorf("parameter %q is unknown; the known ones are %s", name, strings.Join(knownParams, ", "))
		}
	}
	for name, bits := range map[string]int{"channel_max": 16, "connection_timeout": 32, "heartbeat": 16} {
		if _, err := strconv.ParseUint(params.Get(name), 10, bits); params.Has(name) && err != nil {
			return settings, fmt.Errorf("%s must be a whole number below %d", name, uint64(1)<<bits)
		}
	}
	u.RawQuery = params.Encode()
	return settings, nil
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
