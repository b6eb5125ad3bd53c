// Package redisurl makes the Redis clients of the task packages, from a URL as
// go-redis or Celery's result_backend spells it.
package redisurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/internal/broker"
)

// NewClient checks the URL without touching the network. The client honours
// contexts and gives up early, because its callers retry, and know for how long.
func NewClient(raw string) (*redis.Client, error) {
	options, settings, err := parse(raw)
	if err != nil {
		return nil, fmt.Errorf("result backend: %w", err)
	}
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = 1, 1, true
	plain := redis.Options{DialTimeout: options.DialTimeout, TLSConfig: options.TLSConfig}
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, plain, settings, network, addr)
		if err != nil {
			return nil, dialError{err}
		}
		return conn, nil
	}
	return redis.NewClient(options), nil
}

// dial reads the certificate files each time, so that renewed ones take effect.
func dial(ctx context.Context, options redis.Options, settings broker.TLSSettings, network, addr string) (_ net.Conn, err error) {
	if options.TLSConfig != nil {
		if options.TLSConfig, err = settings.TLSConfig(options.TLSConfig); err != nil {
			return nil, err
		}
	}
	return redis.NewDialer(&options)(ctx, network, addr)
}

func parse(raw string) (*redis.Options, broker.TLSSettings, error) {
	var none broker.TLSSettings
	u, err := parseAddress(raw)
	if err != nil {
		return nil, none, err
	}
	params, err := broker.Params(u)
	if err != nil {
		return nil, none, err
	}
	settings, err := takeTLS(u.Scheme, params)
	if err = cmp.Or(err, fromCelery(u, params)); err != nil {
		return nil, none, err
	}
	u.RawQuery = params.Encode()
	options, err := redis.ParseURL(u.String())
	if err != nil { // the URL parses, so the text quotes only a path or a parameter
		return nil, none, fmt.Errorf("it is not a Redis URL such as %s: %s", example, strings.TrimPrefix(err.Error(), "redis: "))
	}
	if options.TLSConfig != nil {
		_, err = settings.TLSConfig(nil) // a wrong path is no outage to wait out
	}
	return options, settings, err
}

const example = "redis://:password@host:6379/0"

// parseAddress returns a URL with one of the schemes that go-redis knows.
func parseAddress(raw string) (*url.URL, error) {
	list := broker.SplitURLs(raw)
	scheme, rest, _ := strings.Cut(list[0], "://")
	scheme, parser := strings.TrimPrefix(strings.ToLower(scheme), "redis+"), broker.ParseURL
	switch scheme {
	case "redis", "rediss":
	case "unix", "socket":
		scheme, parser = "unix", url.Parse // the path of a socket may hold an @
	default:
		return nil, otherBackend(scheme)
	}
	if len(list) > 1 {
		return nil, errors.New("it lists several servers, and results are kept in one: give the address of the primary")
	}
	u, err := parser(scheme + "://" + rest)
	if err != nil { // its text can hold the password
		return nil, errors.New("it is not a Redis URL such as " + example + ": percent-encode any of / ? # @ % or a space in the password")
	}
	return u, nil
}

func takeTLS(scheme string, params url.Values) (settings broker.TLSSettings, err error) {
	name := broker.TLSParam(params)
	unchecked := params.Get("skip_verify") == "true" || params.Get("skip_verify") == "1"
	switch {
	case name != "" && scheme != "rediss":
		return settings, fmt.Errorf("%s needs rediss://; %s:// would connect without TLS", name, scheme)
	case strings.HasSuffix(strings.ToLower(params.Get("ssl_cert_reqs")), "none"):
		_, err = broker.TakeTLSSettings(params)
		return settings, fmt.Errorf("%w; to go without the check all the same, write skip_verify=true in its place", err)
	case unchecked && (params.Has("ssl_cert_reqs") || params.Has("ssl_ca_certs") || params.Has("cacertfile") || params.Has("ssl_check_hostname")):
		return settings, errors.New("skip_verify turns off the check of the certificate that another parameter asks for: remove one")
	}
	return broker.TakeTLSSettings(params)
}
