package backend_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	cron "github.com/netresearch/go-cron"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/topology"
)

// python runs a program in a folder, and returns what it prints.
func python(t *testing.T, dir, program string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), testbed.Python(t), append([]string{"-B", "-c", program}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, &stderr)
	return out
}

func TestBrokerURLsMeanWhatTheyDoToKombu(t *testing.T) {
	t.Parallel()
	urls := []string{
		"amqp://", "amqp://h", "amqp://h/", "amqp://h//", "pyamqp://guest@h//", "amqp://u:p@h:1/%2F", "amqp://h//v", "amqp://h/v/w",
		"amqp:///v", "amqp://u%40x:p%2F+q@h/a%20b", "amqps://h/v", "pyamqp://h/v?ssl=1", "amqp://h:5672/v?ssl=true&heartbeat=30",
		"amqp://a/v;amqp://b/v", "amqp://u:p@a:1//;pyamqp://w:q@b:2//", "amqps://a/v;amqps://[::1]/v",
	}
	const program = `
import json, sys
from kombu import Connection

def describe(url):
    c = Connection(url)
    i = c.transport.default_connection_params | {k: v for k, v in c.info().items() if v}
    host = c.hostname or "localhost"
    tls = str(bool(c.ssl)).lower()
    return f"{i['userid']}:{i['password']} {host} {i['port']} {i['virtual_host']} {tls}"

print(json.dumps([[describe(u) for u in Connection(url).alt or [url]] for url in sys.argv[1:]]))
`
	var theirs [][]string
	require.NoError(t, json.Unmarshal(python(t, "", program, urls...), &theirs))
	for i, url := range urls {
		dialer, err := broker.NewDialer(broker.Options{URL: url})
		require.NoError(t, err, url)
		var ours []string
		for _, e := range dialer.Endpoints() {
			ours = append(ours, fmt.Sprintf("%s:%s %s %d %s %t", e.User, e.Password, e.Host, e.Port, e.VHost, e.TLS))
		}
		require.Equal(t, theirs[i], ours, url)
	}
}

func TestACeleryFailoverListReachesTheSecondNode(t *testing.T) {
	t.Parallel()
	vhost := newVHost(t)
	down, err := url.Parse(vhost.URL)
	require.NoError(t, err)
	closed, err := child.FreePort()
	require.NoError(t, err)
	down.Host = child.Addr(closed)
	sh := clitest.New(t, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL,
		fmt.Sprintf("AMQPROUTE_URL=%s;py%s?login_method=AMQPLAIN&connect_timeout=60", down, vhost.URL))
	sh.Write("topology.yaml", file)
	sh.Run("plan").OK()
	sh.Run("call", "job.any").OK()
}

func TestCelerysTLSParametersReachRedis(t *testing.T) {
	t.Parallel()
	testbed.Program(t, "redis-server")
	authority := testbed.NewAuthority(t)
	server, client := authority.Issue(t, "redis"), authority.Issue(t, "app")
	port, err := child.FreePort()
	require.NoError(t, err)
	redis, err := testbed.StartRedis(t.Context(), "--tls-port", strconv.Itoa(port),
		"--tls-cert-file", server.CertFile, "--tls-key-file", server.KeyFile, "--tls-ca-cert-file", authority.File)
	require.NoError(t, err)
	t.Cleanup(redis.Stop)
	require.NoError(t, connect(t, strings.TrimSuffix(redis.URL, "0")+"2").Set(t.Context(), resultKey, success, 0).Err())

	sh := clitest.New(t)
	base := "rediss://" + child.Addr(port) + "/2?ssl_cert_reqs=required"
	login := "&ssl_certfile=" + url.QueryEscape(client.CertFile) + "&ssl_keyfile=" + url.QueryEscape(client.KeyFile)
	trust := "&ssl_ca_certs=" + url.QueryEscape(authority.File)
	sh.Run("result", "awaited", "--results", base+login+trust).OK("SUCCESS 42")
	sh.Run("schedule", "list", "--results", base+login+trust).OK()
	sh.Run("result", "awaited", "--results", base+login).Fails("unknown authority")
	sh.Run("result", "awaited", "--results", base+login+trust+"&server_name_indication=other").Fails("other")
	sh.Run("result", "awaited", "--results", base+trust).Fails("cannot use Redis")
}

func TestCronFieldsMeanWhatTheyDoToCelery(t *testing.T) {
	t.Parallel()
	specs := []string{
		"0 8 * * monday", "0 8 * * Mondays,TUES,weds,thurs", "0 8 * * monday-friday", "0 8 * * sat-sun", "0 8 * * mon-sunday",
		"0 0 1 january,Sept *", "0 0 1 november-february/2 *", "*/60 */24 */31 */12 *", "50-10/7 22-2 28-3/2 * *", "0 0 * * */7",
		"*/45 */5 */10 */5 *", "1-2/2 3,4-9/3 * may *",
	}
	for from := range 7 {
		for to := range 7 {
			for step := 1; step <= 3; step++ {
				specs = append(specs, fmt.Sprintf("0 0 * * %d-%d/%d", from, to, step))
			}
		}
	}
	const program = `
import json, sys
from celery.schedules import crontab

tabs = [crontab.from_string(spec) for spec in sys.argv[1:]]
fields = "minute hour day_of_month month_of_year day_of_week".split()
print(json.dumps([[sum(1 << n for n in getattr(tab, f)) for f in fields] for tab in tabs]))
`
	var theirs [][]uint64
	require.NoError(t, json.Unmarshal(python(t, "", program, specs...), &theirs))
	for i, spec := range specs {
		schedule, err := topology.ParseCron(spec)
		require.NoError(t, err)
		s := schedule.(*cron.SpecSchedule)
		const values = 1<<60 - 1 // the library marks a * in the highest bit
		require.Equal(t, theirs[i], []uint64{s.Minute & values, s.Hour & values, s.Dom & values, s.Month & values, s.Dow & (1<<7 - 1)}, spec)
	}
}
