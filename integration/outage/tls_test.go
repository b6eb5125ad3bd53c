package outage_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/publisher"
)

// A secureNode demands a client certificate on AMQP, can take the user's name
// from it, and serves the management API over HTTPS as well.
type secureNode struct {
	*rabbitnode.Node
	ca              *testbed.Authority
	amqps, httpsAPI string // host and port
}

func newSecureNode(t *testing.T) secureNode {
	t.Helper()
	amqpsPort, err1 := child.FreePort()
	httpsPort, err2 := child.FreePort()
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	n := secureNode{ca: testbed.NewAuthority(t), amqps: child.Addr(amqpsPort), httpsAPI: child.Addr(httpsPort)}
	server := n.ca.Issue(t, "broker")
	n.Node = rabbitnode.New(t, rabbitnode.Options{
		Plugins: []string{"rabbitmq_auth_mechanism_ssl"},
		Config: fmt.Sprintf(`
listeners.ssl.default = %[1]s
ssl_options.cacertfile = %[3]s
ssl_options.certfile = %[4]s
ssl_options.keyfile = %[5]s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
ssl_cert_login_from = common_name
management.ssl.ip = 127.0.0.1
management.ssl.port = %[2]d
management.ssl.certfile = %[4]s
management.ssl.keyfile = %[5]s
`, n.amqps, httpsPort, n.ca.File, server.CertFile, server.KeyFile),
	})
	return n
}

// url names its certificates by file. An empty login means EXTERNAL.
func (n secureNode) url(login, caFile string, client testbed.Certificate) string {
	query := url.Values{"cacertfile": {caFile}}
	if client.CertFile != "" {
		query["certfile"], query["keyfile"] = []string{client.CertFile}, []string{client.KeyFile}
	}
	if login == "" {
		query.Set("auth_mechanism", "external")
	}
	return "amqps://" + login + n.amqps + "/?" + query.Encode()
}

func TestTLS(t *testing.T) {
	t.Parallel()
	node := newSecureNode(t)
	guest, stranger := node.ca.Issue(t, "guest"), node.ca.Issue(t, "stranger")
	external := node.url("", node.ca.File, guest)

	t.Run("a password with a tls.Config, and EXTERNAL across a reconnect", func(t *testing.T) {
		s := stage(t, node.Node)
		pub := s.publisher(publisher.Config{
			URL: "amqps://guest:guest@" + node.amqps,
			TLS: &tls.Config{RootCAs: node.ca.Pool, Certificates: []tls.Certificate{stranger.Certificate}},
		})
		proxy := faultproxy.New(t, external)
		c := s.consume(consumer.Config{URL: proxy.URL()}, nil)
		s.must(pub.Publish(t.Context(), job("first")))
		s.awaitHandled("first")

		before := proxy.Accepted()
		proxy.Cut()
		s.until("the consumer is back", func() bool { return proxy.Accepted() > before && c.Health() == nil })
		s.must(pub.Publish(t.Context(), job("second")))
		s.awaitHandled("second")
	})

	t.Run("the command", func(t *testing.T) {
		sh := clitest.New(t, "AMQPROUTE_URL="+external, "AMQPROUTE_MANAGEMENT_URL=https://guest:guest@"+node.httpsAPI)
		sh.Write("topology.yaml", "version: 1\nqueues: {secure: {}}\nroutes: [{task: job, queue: secure}]")
		sh.Run("apply").OK("queue secure")
		sh.Run("publish", "job", "--body", "sealed").OK()
		sh.Run("consume", "secure", "--count", "1").OK("sealed")
	})

	other := testbed.NewAuthority(t)
	for name, c := range map[string]struct{ url, cause string }{
		"a broker that is not trusted":   {node.url("", other.File, guest), "unknown authority"},
		"a plain URL on the TLS port":    {"amqp://guest:guest@" + node.amqps, "amqps://"},
		"a broker under another name":    {external + "&server_name_indication=other.invalid", "other.invalid"},
		"no client certificate":          {node.url("guest:guest@", node.ca.File, testbed.Certificate{}), "certificate"},
		"a certificate from elsewhere":   {node.url("", node.ca.File, other.Issue(t, "guest")), "certificate"},
		"a certificate of no known user": {node.url("", node.ca.File, stranger), "access refused"},
	} {
		t.Run("refused: "+name, func(t *testing.T) {
			t.Parallel()
			pub, err := publisher.New(t.Context(), publisher.Config{URL: c.url})
			if err == nil {
				_ = pub.Close(t.Context())
				t.Fatal("it connected")
			}
			if !strings.Contains(err.Error(), c.cause) {
				t.Errorf("the error does not name %q: %v", c.cause, err)
			}
		})
	}
}
