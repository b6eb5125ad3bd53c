package broker

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
)

func TestEndpoints(t *testing.T) {
	for _, tc := range []struct{ url, vhost, want string }{
		{"amqp://u:p@h", "", `[u@h:5672 (vhost "/")]`},
		{" amqp://u:p@h/\n", "shop", `[u@h:5672 (vhost "shop")]`},
		{"amqps://u:p%2F%40@h/a%2Fb?heartbeat=3", "a/b", `[u@h:5671 (vhost "a/b")]`},
		{"amqp://u:p,q@a/v, amqp://u:p@[::1]:1/v", "", `[u@a:5672 (vhost "v") u@[::1]:1 (vhost "v")]`},
		{"amqp://u:p;q@a/v;pyamqp://u:p@b/v; librabbitmq://c/v;", "", `[u@a:5672 (vhost "v") u@b:5672 (vhost "v") guest@c:5672 (vhost "v")]`},
		{"pyamqp://guest@a//;amqp://b", "", `[guest@a:5672 (vhost "/") guest@b:5672 (vhost "/")]`},
		{"amqp://a/v%3Bw", "", `[guest@a:5672 (vhost "v;w")]`},
		{"pyamqp://a/v?ssl=true", "", `[guest@a:5671 (vhost "v")]`},
		{"amqp://", "", `[guest@localhost:5672 (vhost "/")]`},
		{"amqp:///v", "", `[guest@localhost:5672 (vhost "v")]`},
	} {
		got, err := parseEndpoints(tc.url, tc.vhost)
		if err != nil || fmt.Sprint(got) != tc.want {
			t.Errorf("%q: got %v, %v; want %s", tc.url, got, err, tc.want)
		}
	}
}

func TestBadURLsAreExplainedWithoutThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                          "no broker URL",
		"amqp://u:s3cret/x@h/":                      "percent-encode",
		"amqp://u:123/s3cret@h/v":                   "percent-encode",
		"amqp://u:123?s3cret@h/v":                   "percent-encode",
		"amqp://u:123#s3cret@h/v":                   "percent-encode",
		"amqp://u:a@b/s3cret@h/v":                   "percent-encode",
		"amqp://u:s3cret%@h/":                       "percent-encode",
		"amqp://u:s3cret x@h/":                      "percent-encode",
		"amqp://u:s3cret@h:99999/":                  "does not parse",
		"amqp://u:s3cret":                           "does not parse",
		"u:s3cret@h":                                "does not parse",
		"http://u:s3cret@h/":                        "must start with amqp://",
		"amqp://u:s3cret@a,b/":                      "whole URLs",
		"amqp://u:s3cret@h/?cacertfile=x":           "needs amqps://",
		"amqps://u:s3cret@h/?certfile=x":            "both certfile and keyfile",
		"amqps://u:s3cret@h/?verify=verify_none":    `"verify" is unknown`,
		"amqp://u:s3cret@h/?heartbeat=soon":         "heartbeat must be a whole number",
		"amqp://u:s3cret@a/x,amqp://u:s3cret@b/y":   "URL 2 of 2",
		"amqp://u:s3cret@a/x,amqp://u:s3cret/@b/x ": "URL 2 of 2",

		"amqp://u:s3cret@a/v;b":                        "whole URLs",
		"amqp://u:s3cret@a;b/v":                        "whole URLs",
		"amqp://u:s3cret@a/v?heartbeat=1;b":            "whole URLs",
		"amqp://u:s3cret@a/v;redis://b/0":              "URL 2 of 2: redis:// is another kind of broker",
		"amqp://u:1;s3cret://x@a/":                     "URL 2 of 2",
		"sqs://u:s3cret@":                              "needs RabbitMQ",
		"['amqp://u:s3cret@a', 'amqp://u:s3cret@b']":   "quotes and brackets",
		"amqps://u:s3cret@a/;amqp://u:s3cret@b/":       "only some of the URLs use TLS",
		"amqp://u:s3cret@a/?ssl=1;amqp://u:s3cret@b/":  "only some of the URLs use TLS",
		"amqp://u:s3cret@h/?ssl=0":                     "any value of ssl",
		"pyamqp://u:s3cret@h/?ssl_cert_reqs=required":  "ssl_cert_reqs needs amqps://",
		"amqps://u:s3cret@h/?ssl_cert_reqs=CERT_NONE":  "would trust any server",
		"amqps://u:s3cret@h/?ssl_check_hostname=false": "server_name_indication",
		"amqps://u:s3cret@h/?cacertfile=100%.pem":      "parameters do not parse",
		"amqps://u:s3cret@h/?cacertfile=a&cacertfile=": "given twice",
		"amqps://h/?cacertfile=a&ssl_ca_certs=b":       "remove one",
		"amqp://u:s3cret@h/?connect_timeout=NaN":       "number of seconds",
	} {
		_, err := NewDialer(Options{URL: url})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want an error with %q and no password", url, err, want)
		}
		if shown := Redact(url); strings.Contains(shown, "s3cret") {
			t.Errorf("Redact(%q) = %q", url, shown)
		}
	}
}

func TestOptionsMustAgreeWithTheURL(t *testing.T) {
	if _, err := NewDialer(Options{URL: "amqp://h/%2F", VHost: "shop"}); err == nil || !strings.Contains(err.Error(), `"shop"`) {
		t.Errorf("another vhost: %v", err)
	}
	if _, err := NewDialer(Options{URL: "amqp://h/", TLS: new(tls.Config)}); err == nil {
		t.Error("a TLS configuration was ignored for amqp://")
	}
}

func TestCelerysParametersTakeEffect(t *testing.T) {
	got, err := parseEndpoints("pyamqp://u:p%2F@h//?ssl=1&ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs=%2Fca.pem&ssl_certfile=both.pem"+
		"&login_method=EXTERNAL&connect_timeout=2.5&heartbeat=7", "")
	if err != nil {
		t.Fatal(err)
	}
	e := got[0]
	if want := "amqps://u:p%2F@h//?auth_mechanism=EXTERNAL&connection_timeout=2500&heartbeat=7"; e.raw != want || !e.TLS {
		t.Errorf("dials %s, want %s", e.raw, want)
	}
	if want := (TLSSettings{caFile: "/ca.pem", certFile: "both.pem", keyFile: "both.pem"}); e.TLSSettings != want {
		t.Errorf("got %+v, want %+v", e.TLSSettings, want)
	}
}
