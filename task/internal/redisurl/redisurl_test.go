package redisurl

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCelerysURLsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"redis://":                                 "tcp localhost:6379 db=0 login=: tls=false",
		"redis://u:p%2F;q@h:1/2/\n":                "tcp h:1 db=2 login=u:p/;q tls=false",
		"redis://h/1?password=p&username=u":        "tcp h:6379 db=1 login=u:p tls=false",
		"rediss://:p@h/3?ssl_cert_reqs=required":   "tcp h:6379 db=3 login=:p tls=true",
		"rediss://h?ssl_cert_reqs=CERT_OPTIONAL":   "tcp h:6379 db=0 login=: tls=true",
		"redis+socket:///run/r@1?virtual_host=4":   "unix /run/r@1 db=4 login=: tls=false",
		"socket://:p@/run/r.sock":                  "unix /run/r.sock db=0 login=:p tls=false",
		"unix:///run/r.sock?db=5":                  "unix /run/r.sock db=5 login=: tls=false",
		"redis://h?health_check_interval=5&db=6":   "tcp h:6379 db=6 login=: tls=false",
		"rediss://h?ssl_check_hostname=True&db=07": "tcp h:6379 db=7 login=: tls=true",
	} {
		o, _, err := parse(url)
		require.NoError(t, err, url)
		verified := o.TLSConfig != nil && !o.TLSConfig.InsecureSkipVerify
		require.Equal(t, want, fmt.Sprintf("%s %s db=%d login=%s:%s tls=%t", o.Network, o.Addr, o.DB, o.Username, o.Password, verified), url)
	}
	o, _, err := parse("redis://h?socket_timeout=1.5&socket_connect_timeout=2&max_connections=3&socket_keepalive=1&retry_on_timeout=true")
	require.NoError(t, err)
	require.Equal(t, "1.5s 2s 3", fmt.Sprint(o.ReadTimeout, o.DialTimeout, o.PoolSize))
}

func TestOtherURLsGetAdviceWithoutThePassword(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"rediss://:s3cret@h?ssl_cert_reqs=CERT_NONE":                 "skip_verify=true",
		"rediss://:s3cret@h?ssl_cert_reqs=maybe":                     "must be required",
		"rediss://:s3cret@h?ssl_cert_reqs=required&skip_verify=true": "remove one",
		"rediss://:s3cret@h?ssl_ca_certs=absent.pem":                 "absent.pem",
		"rediss://:s3cret@h?ssl_ca_certs=a;b":                        "parameters do not parse",
		"rediss://:s3cret@h?ssl_ca_path=x":                           "unexpected option: ssl_ca_path",
		"redis://:s3cret@h?ssl_cert_reqs=required":                   "needs rediss://",
		"redis://:s3cret@h?ssl=true":                                 "write rediss://",
		"redis://:s3cret@h?virtual_host=1":                           "database as the path",
		"redis://h?password=s3cret&socket_timeout=0":                 "positive number",
		"redis://:s3cret@h/results":                                  "invalid database number",
		"redis://:123#s3cret@h":                                      "percent-encode",
		"redis://:123/s3cret@h":                                      "percent-encode",
		"redis://:s3cret@a/0;redis://:s3cret@b/0":                    "several servers",
		"sentinel://:s3cret@a:26379;sentinel://b:26379":              "leads to the primary",
		"db+postgresql://u:s3cret@h/results":                         "backend db is not supported",
		"django-db":                                                  "backend django-db is not supported",
		"rpc://u:s3cret@h//":                                         "rpc:// and nothing after it",
		"rpc":                                                        "rpc:// and nothing after it",
		":s3cret@h":                                                  "is not a Redis URL",
	} {
		_, err := NewClient(url)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "s3cret")
	}
}
