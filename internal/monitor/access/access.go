// Package access decides where the dashboard may listen and which requests reach
// it. A [Gate] keeps out strangers, other sites that a user's browser visits, and
// names that an attacker's DNS has pointed at this machine.
package access

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// DefaultAddress is where the dashboard listens unless told otherwise.
const DefaultAddress = "127.0.0.1:5555"

// ErrNeedsLogin means that an address beyond loopback was asked for with no users.
var ErrNeedsLogin = errors.New("other machines could reach it, and nobody would have to log in")

// Config says who may use the dashboard. The zero value admits anyone on this machine.
type Config struct {
	// Address is HOST:PORT, by default DefaultAddress.
	Address string
	// Users must log in. Without any, Address must be a loopback address.
	Users Users
	// Hosts are further names by which the dashboard is reached, as through a proxy.
	Hosts []string
	// CertFile and KeyFile, in PEM, turn on TLS.
	CertFile, KeyFile string
	// ReadOnly refuses every change.
	ReadOnly bool
}

// Gate applies a Config. It is safe for concurrent use.
type Gate struct {
	config   Config
	loopback bool
	tls      *tls.Config
	origins  *http.CrossOriginProtection
}

// New checks the configuration. It neither listens nor looks up a name.
func New(config Config) (*Gate, error) {
	config.Address = cmp.Or(config.Address, DefaultAddress)
	host, port, err := net.SplitHostPort(config.Address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return nil, fmt.Errorf("write the address as HOST:PORT, such as %s", DefaultAddress)
	}
	if strings.EqualFold(host, "localhost") { // whatever the resolver would make of it
		host = "127.0.0.1"
		config.Address = net.JoinHostPort(host, port)
	}
	ip, _ := netip.ParseAddr(host)
	g := &Gate{config: config, loopback: ip.IsLoopback(), origins: http.NewCrossOriginProtection()}
	if !g.loopback && config.Users.Len() == 0 {
		return nil, fmt.Errorf("refusing to listen on %s: %w", config.Address, ErrNeedsLogin)
	}
	g.config.Hosts = nil
	for _, name := range config.Hosts {
		if name == "" || strings.ContainsAny(name, "/*@, ") {
			return nil, errors.New("write an allowed host as one plain name, such as queues.example.com")
		}
		g.config.Hosts = append(g.config.Hosts, hostName(name))
	}
	if (config.CertFile == "") != (config.KeyFile == "") {
		return nil, errors.New("TLS needs both a certificate and its key")
	}
	if config.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("loading the TLS certificate: %w", err)
		}
		g.tls = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	return g, nil
}

// Listen opens the address, and returns the URL to visit.
func (g *Gate) Listen() (listener net.Listener, url string, err error) {
	if listener, err = net.Listen("tcp", g.config.Address); err != nil {
		return nil, "", err
	}
	if g.tls != nil {
		return tls.NewListener(listener, g.tls), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// ReadOnly reports whether changes are refused.
func (g *Gate) ReadOnly() bool { return g.config.ReadOnly }

// Cleartext reports whether passwords would cross a network unencrypted.
func (g *Gate) Cleartext() bool { return !g.loopback && g.tls == nil }

// A Refusal is the answer to a request that may not pass.
type Refusal struct {
	Status int
	Reason string
}

// Check returns nil if the request may pass. Otherwise it has set any header
// that the refusal needs.
func (g *Gate) Check(w http.ResponseWriter, r *http.Request) *Refusal {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case !g.answersTo(hostName(r.Host)):
		return &Refusal{http.StatusMisdirectedRequest, "this host name is not allowed: start the monitor with --allow-host NAME to use it"}
	case g.origins.Check(r) != nil || embedded(r):
		return &Refusal{http.StatusForbidden, "requests from other sites are refused"}
	case !g.loggedIn(r):
		w.Header().Set("WWW-Authenticate", `Basic realm="amqproute", charset="UTF-8"`)
		return &Refusal{http.StatusUnauthorized, "log in with a user and a password"}
	case g.config.ReadOnly && !reads:
		return &Refusal{http.StatusForbidden, "the monitor is read-only"}
	}
	return nil
}

// answersTo stops DNS rebinding, which needs a name that the attacker controls.
// Beyond loopback the machine's names are unknown unless Hosts gives them, and
// the login stands in: a browser sends it only to the name it was typed for.
func (g *Gate) answersTo(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost" || slices.Contains(g.config.Hosts, host) ||
		!g.loopback && len(g.config.Hosts) == 0
}

func (g *Gate) loggedIn(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	return g.config.Users.Len() == 0 || g.config.Users.admit(user, password)
}

// embedded reports whether another site made the request other than by a link.
// Even a GET costs the broker work when it lists a dead queue.
func embedded(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

// hostName drops the port and spells the rest in one way.
func hostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}
