package throwaway

import (
	"testing"

	"github.com/amqproute/amqproute/internal/broker"
)

func TestWithVHost(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		"amqp://host":                            "amqp://host/new",
		"amqp://u:p@host:5673/":                  "amqp://u:p@host:5673/new",
		"amqp://u:a,b%2F@[::1]/old":              "amqp://u:a,b%2F@[::1]/new",
		"amqps://u:p@host/%2F?cacertfile=/a/pem": "amqps://u:p@host/new?cacertfile=/a/pem",
		"amqp://u:p@one,amqp://u:p@two/old":      "amqp://u:p@one/new,amqp://u:p@two/new",
	} {
		if got := withVHost(given, "new"); got != want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}

func TestManagementURL(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		given string
		tls   bool
		want  string
	}{
		{"", false, "http://app:p%40ss@host:15672"},
		{"", true, "https://app:p%40ss@host:15671"},
		{"http://other:80/prefix", false, "http://app:p%40ss@other:80/prefix"},
		{"http://admin:own@other", false, "http://admin:own@other"},
	} {
		node := broker.Endpoint{Host: "host", User: "app", Password: "p@ss", TLS: c.tls}
		if got := managementURL(c.given, node); got != c.want {
			t.Errorf("%q became %s, want %s", c.given, got, c.want)
		}
	}
}
