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
