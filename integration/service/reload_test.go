//go:build unix

package service_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology"
)

// file is a topology whose version shows in the consumer's metrics.
func file(concurrency int) string {
	return fmt.Sprintf("queues: {jobs: {concurrency: %d}}\nroutes: [{task: '#', queue: jobs}]\n", concurrency)
}

func newShell(t *testing.T) (*clitest.Shell, *brokertest.VHost) {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file(1)))
	require.NoError(t, err)
	vhost := brokertest.New(t, topo)
	sh := clitest.New(t, "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_LOG_LEVEL=info", "AMQPROUTE_HEALTH_LISTEN=127.0.0.1:0")
	sh.Write("topology.yaml", file(1))
	return sh, vhost
}

func awaitConcurrency(p *clitest.Process, n int) {
	p.AwaitPage("/metrics", fmt.Sprintf("amqproute_consumer_concurrency{queue=\"jobs\"} %d\n", n))
}

// swapLink points a symbolic link at target in one step.
func swapLink(t *testing.T, target, link string) {
	t.Helper()
	require.NoError(t, os.Symlink(target, link+"_tmp"))
	require.NoError(t, os.Rename(link+"_tmp", link))
}

func TestEveryWayOfSavingIsPickedUp(t *testing.T) {
	t.Parallel()
	configMap := func(t *testing.T, sh *clitest.Shell, n int) {
		dir := filepath.Join(sh.Dir, "etc")
		sh.Write(fmt.Sprintf("etc/..%d/t.yaml", n), file(n))
		swapLink(t, fmt.Sprintf("..%d", n), dir+"/..data")
		if n == 1 {
			swapLink(t, "..data/t.yaml", dir+"/t.yaml")
		}
		require.NoError(t, os.RemoveAll(fmt.Sprintf("%s/..%d", dir, n-1)))
	}
	for name, c := range map[string]struct {
		path string
		save func(t *testing.T, sh *clitest.Shell, n int)
	}{
		"in place": {"t.yaml", func(_ *testing.T, sh *clitest.Shell, n int) { sh.Write("t.yaml", file(n)) }},
		"by rename": {"t.yaml", func(t *testing.T, sh *clitest.Shell, n int) {
			require.NoError(t, os.Rename(sh.Write(".t.yaml.new", file(n)), filepath.Join(sh.Dir, "t.yaml")))
		}},
		"by Notepad, in a new folder": {"etc/t.yaml", func(t *testing.T, sh *clitest.Shell, n int) {
			require.NoError(t, os.RemoveAll(filepath.Join(sh.Dir, "etc")))
			sh.Write("etc/t.yaml", "\uFEFF"+strings.ReplaceAll(file(n), "\n", "\r\n"))
		}},
		"as a new file of a folder": {"etc", func(_ *testing.T, sh *clitest.Shell, n int) {
			_ = os.Remove(fmt.Sprintf("%s/etc/%d.yaml", sh.Dir, n-1))
			sh.Write(fmt.Sprintf("etc/%d.yaml", n), file(n))
		}},
		"in a ConfigMap":          {"etc/t.yaml", configMap},
		"in a ConfigMap's folder": {"etc", configMap},
		"by a release link": {"current/etc/t.yaml", func(t *testing.T, sh *clitest.Shell, n int) {
			sh.Write(fmt.Sprintf("v%d/etc/t.yaml", n), file(n))
			swapLink(t, fmt.Sprintf("v%d", n), filepath.Join(sh.Dir, "current"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sh, _ := newShell(t)
			c.save(t, sh, 1)
			p := sh.Start("consume", "jobs", "-f", c.path, "--", "true")
			awaitConcurrency(p, 1)
			for n := 2; n <= 3; n++ {
				c.save(t, sh, n)
				awaitConcurrency(p, n)
			}
		})
	}
}

func TestHangUpReloadsAFileThatSeemsUnchanged(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	p := sh.Start("consume", "jobs", "--", "true")
	awaitConcurrency(p, 1)
	require.NotContains(t, p.Output().Stderr, "reloaded")
	p.Signal(syscall.SIGHUP)
	p.Await("reloaded the topology")
	p.AwaitPage("/healthz", "200 ok")
}

func TestARefusedFileLeavesTheOldOneInForce(t *testing.T) {
	t.Parallel()
	sh, vhost := newShell(t)
	p := sh.Start("consume", "jobs", "--", "sh", "-c", `echo "got $(cat) on attempt $AMQPROUTE_ATTEMPT"; test $AMQPROUTE_ATTEMPT = 2`)
	awaitConcurrency(p, 1)
	retrying := strings.Replace(file(4), "concurrency", "retry: {delays: [10ms]}, concurrency", 1)
	for _, c := range []struct{ text, problem string }{
		{"", "the file is empty"},
		{strings.Replace(file(2), "concurrency", "concurency", 1), "has no key"},
		{"queues: {}", "the topology has no queue"},
		{"vhost: elsewhere\n" + file(3), "takes a restart"},
		{retrying, `lacks queue \"jobs.retry.10ms\"`},
	} {
		sh.Write("topology.yaml", c.text)
		p.Await(c.problem)
		p.AwaitPage("/metrics", "amqproute_topology_current 0")
		p.AwaitPage("/healthz", "200 ok")
		awaitConcurrency(p, 1)
	}
	sh.Run("publish", "t", "--body", "old").OK()
	p.Await("giving up on a message")

	sh.Run("apply", "--management-url", vhost.ManagementURL).OK()
	awaitConcurrency(p, 4)
	p.AwaitPage("/metrics", "amqproute_topology_current 1")
	sh.Run("publish", "t", "--body", "new").OK()
	p.Await("got new on attempt 2")
	require.NotContains(t, p.Output().Stdout+p.Output().Stderr, "got old on attempt 2")
}

func TestReloadsUnderLoadLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	p := sh.Start("consume", "jobs")
	feed := sh.Start("publish", "t", "--lines")
	p.AwaitPage("/healthz", "200 ok")
	sent := 0
	for reloads := 1; reloads <= 5; reloads++ {
		sh.Write("topology.yaml", strings.Replace(file(1), "concurrency", fmt.Sprintf("prefetch: %d, concurrency", 1+reloads%2*200), 1))
		testbed.Eventually(t, "the file is reloaded", func() bool {
			for range 100 {
				sent++
				feed.Type(strconv.Itoa(sent) + "\n")
			}
			return strings.Count(p.Output().Stderr, "reloaded the topology") >= reloads
		})
	}
	testbed.Eventually(t, "all are printed", func() bool { return strings.Count(p.Output().Stdout, "\n") >= sent })
	p.Signal(syscall.SIGTERM)
	lines := clitest.Lines[struct{ Body string }](p.Wait().OK())
	require.Len(t, lines, sent)
	for i, line := range lines {
		require.Equal(t, strconv.Itoa(i+1), line.Body)
	}
}

func TestAFileFromAPipeIsReadOnce(t *testing.T) {
	t.Parallel()
	sh, _ := newShell(t)
	sh.Run("publish", "t", "--body", "hello").OK()
	ended := sh.Pipe(file(1), "consume", "jobs", "-f", "/dev/stdin", "--idle", "1s").OK("hello")
	require.NotContains(t, ended.Stderr, "reload")
}
