//go:build unix

package service_test

import (
	"encoding/json"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
)

// untilReleased is a handler that runs until the file "released" exists.
var untilReleased = []string{"--", "sh", "-c", "echo started; until test -e released; do sleep 0.05; done"}

func TestTheFirstSignalLetsHandlersFinish(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	sh.Run("publish", "t", "--body", "slow").OK()
	p := sh.Start(append([]string{"consume", "jobs", "--json"}, untilReleased...)...)
	p.Await("started")
	p.Signal(syscall.SIGTERM)
	p.AwaitPage("/healthz", "503 stopping")
	p.AwaitPage("/livez", "200 ok")
	sh.Write("released", "")
	for line := range strings.Lines(p.Wait().OK().Stderr) {
		require.True(t, json.Valid([]byte(line)), "not JSON: %s", line)
	}
	require.Empty(t, sh.Run("consume", "jobs", "--idle", "300ms").OK().Stdout, "the message was acked")
}

func TestTheSecondSignalForcesTheStop(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	sh.Run("publish", "t", "--body", "slow").OK()
	p := sh.Start(append([]string{"consume", "jobs"}, untilReleased...)...)
	p.Await("started")
	p.Signal(syscall.SIGTERM)
	p.Await("INFO stopping")
	p.Signal(syscall.SIGTERM)
	p.Wait().Fails("second signal")
	sh.Run("consume", "jobs", "--count", "1").OK("slow")
}

func TestHealthFollowsTheBroker(t *testing.T) {
	t.Parallel()
	sh, vhost := newShell(t)
	proxy := faultproxy.New(t, vhost.URL)
	sh.Run("publish", "t", "--body", "one").OK()
	p := sh.Start("consume", "jobs", "--url", proxy.URL())
	p.AwaitPage("/metrics", `amqproute_handled_total{action="acked",queue="jobs"} 1`)
	p.AwaitPage("/metrics", "go_goroutines")
	proxy.Refuse()
	proxy.Cut()
	p.AwaitPage("/healthz", "503 ")
	p.AwaitPage("/metrics", "amqproute_healthy 0")
	p.AwaitPage("/livez", "200 ok")
	proxy.Resume()
	p.AwaitPage("/healthz", "200 ok")
}

func TestABusyAddressFailsBeforeAnyWork(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	sh.Run("publish", "t", "--body", "one").OK()
	require.Empty(t, sh.Run("consume", "jobs", "--listen", taken.Addr().String()).Fails("cannot serve health and metrics").Stdout)
}

func TestClosingTheTerminalStillStops(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	terminal, inside, err := pty.Open()
	require.NoError(t, err)
	defer inside.Close()
	cmd := sh.Command("consume", "jobs")
	cmd.Stdin, cmd.SysProcAttr = inside, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := sh.Launch(cmd)
	p.AwaitPage("/healthz", "200 ok")
	p.Signal(syscall.SIGHUP)
	p.Await("reloaded the topology")
	require.NoError(t, terminal.Close())
	p.Wait().OK()
}
