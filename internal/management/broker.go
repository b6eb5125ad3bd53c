package management

import (
	"crypto/tls"
	"net"

	"github.com/amqproute/amqproute/internal/broker"
)

// ForBroker returns a client for the cluster at endpoints, with their login and
// their TLS settings laid over config, which may be nil. If url is empty, the
// API is taken to be on each node's own host and the plugin's usual port.
func ForBroker(url string, endpoints []broker.Endpoint, config *tls.Config) (*Client, error) {
	first := endpoints[0]
	config, err := first.TLSConfig(config)
	if err != nil {
		return nil, err
	}
	if url != "" {
		config.ServerName = "" // it names the AMQP host
		return New(Options{URL: url, User: first.User, Password: first.Password, TLS: config})
	}
	nodes := make([]node, len(endpoints))
	for i, e := range endpoints {
		nodes[i] = node{base: DefaultURL(e) + "/api", user: e.User, password: e.Password}
	}
	return newClient(nodes, config), nil
}

// DefaultURL is where a node usually serves the API. It holds no credentials.
func DefaultURL(e broker.Endpoint) string {
	if e.TLS {
		return "https://" + net.JoinHostPort(e.Host, "15671")
	}
	return "http://" + net.JoinHostPort(e.Host, "15672")
}
