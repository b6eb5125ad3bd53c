package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
)

var (
	tlsParams = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}
	// celeryTLSParams are the names in Celery's URLs.
	celeryTLSParams = []string{"ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"}
)

// TLSSettings are what the parameters of a URL say about TLS. None turns a check off.
type TLSSettings struct {
	caFile, certFile, keyFile, serverName string
}

// TLSParam returns the name of a parameter that is about TLS, or "" if there is none.
func TLSParam(params url.Values) string {
	for _, name := range slices.Concat(tlsParams, celeryTLSParams) {
		if params.Has(name) {
			return name
		}
	}
	return ""
}

// TakeTLSSettings removes the parameters about TLS, under RabbitMQ's names or Celery's. It reads no file.
func TakeTLSSettings(params url.Values) (TLSSettings, error) {
	// To a client, Python's "optional" is the same as "required".
	switch strings.TrimPrefix(strings.ToLower(params.Get("ssl_cert_reqs")), "cert_") {
	case "", "required", "optional":
	case "none":
		return TLSSettings{}, errors.New("ssl_cert_reqs=none would trust any server: write ssl_cert_reqs=required, " +
			"with ssl_ca_certs=FILE if the server's certificate is from a private CA")
	default:
		return TLSSettings{}, errors.New("ssl_cert_reqs must be required or CERT_REQUIRED")
	}
	if !slices.Contains([]string{"", "1", "true", "yes"}, strings.ToLower(params.Get("ssl_check_hostname"))) {
		return TLSSettings{}, errors.New("ssl_check_hostname cannot be turned off: " +
			"remove it, and give the name in the server's certificate as server_name_indication=NAME")
	}
	if params.Has("ssl_certfile") && !params.Has("keyfile") { // Python then finds the key in the same file
		params.Set("ssl_keyfile", cmp.Or(params.Get("ssl_keyfile"), params.Get("ssl_certfile")))
	}
	err := cmp.Or(RenameParam(params, "ssl_ca_certs", "cacertfile"),
		RenameParam(params, "ssl_certfile", "certfile"), RenameParam(params, "ssl_keyfile", "keyfile"))
	if err == nil && params.Has("certfile") != params.Has("keyfile") {
		err = errors.New("a client certificate needs both certfile and keyfile")
	}
	settings := TLSSettings{params.Get("cacertfile"), params.Get("certfile"), params.Get("keyfile"), params.Get("server_name_indication")}
	for _, name := range slices.Concat(tlsParams, celeryTLSParams) {
		params.Del(name)
	}
	return settings, err
}

// TLSConfig returns a new configuration: base, which may be nil, plus the
// URL's parameters. Files are read on every call, so renewed certificates take
// effect at the next reconnect.
func (s TLSSettings) TLSConfig(base *tls.Config) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if base != nil {
		config = base.Clone()
	}
	if s.serverName != "" {
		config.ServerName = s.serverName
	}
	if s.caFile != "" {
		var err error
		if config.RootCAs, err = ReadCAs(s.caFile); err != nil {
			return nil, err
		}
	}
	if s.certFile != "" {
		certificate, err := tls.LoadX509KeyPair(s.certFile, s.keyFile)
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
