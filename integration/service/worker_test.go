//go:build unix

package service_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/service"
	"github.com/amqproute/amqproute/topology"
)

func TestTheExampleWorkerRunsWhatBeatSends(t *testing.T) {
	t.Parallel()
	const example = "../../examples/service"
	binary := filepath.Join(t.TempDir(), "worker")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, example).CombinedOutput()
	require.NoError(t, err, "%s", out)
	text, err := os.ReadFile(example + "/config/topology.yaml")
	require.NoError(t, err)
	topo, err := topology.Parse("topology.yaml", text)
	require.NoError(t, err)

	sh := clitest.New(t, "AMQPROUTE_URL="+brokertest.New(t, topo).URL, "AMQPROUTE_HEALTH_LISTEN=127.0.0.1:0", "AMQPROUTE_FILE=topology.yaml")
	sh.Write("topology.yaml", string(text))
	cmd := sh.Command()
	cmd.Path = binary
	worker, beat := sh.Launch(cmd), sh.Start("beat", "--json")
	worker.AwaitPage("/healthz", "200 ok")
	beat.AwaitPage("/healthz", "200 ok")

	sh.Write("topology.yaml", strings.NewReplacer("every: 10s", "every: 200ms", "concurrency: 4", "concurrency: 7").Replace(string(text)))
	worker.Await(`"msg":"expiring sessions","idle_minutes":30`)
	worker.AwaitPage("/metrics", `amqproute_consumer_concurrency{queue="housekeeping"} 7`)
	worker.AwaitPage("/metrics", `amqproute_handled_total{action="acked",queue="housekeeping"}`)
	for _, p := range []*clitest.Process{beat, worker} {
		p.Signal(syscall.SIGTERM)
		for line := range strings.Lines(p.Wait().OK().Stderr) {
			require.True(t, json.Valid([]byte(line)), "not JSON: %s", line)
		}
	}
}

// TestMain makes the test binary, when asked, a program that is slow to stop.
func TestMain(m *testing.M) {
	if os.Getenv("SLOW_TO_STOP") == "" {
		os.Exit(m.Run())
	}
	ctx := service.UntilSignal()
	fmt.Println("running")
	<-ctx.Done()
	fmt.Println("draining")
	select {}
}

func TestASecondSignalForcesAGoProgramToStop(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, "SLOW_TO_STOP=1")
	cmd := sh.Command()
	var err error
	cmd.Path, err = os.Executable()
	require.NoError(t, err)
	p := sh.Launch(cmd)
	p.Await("running")
	p.Signal(syscall.SIGTERM)
	p.Await("draining")
	p.Signal(os.Interrupt)
	p.Wait().Exits(1)
}

// part takes any topology, or none if it has a refusal, and fails when told to.
type part struct {
	refusal  error
	fail     chan error
	topology atomic.Pointer[topology.Topology]
	offers   atomic.Int32
}

func (p *part) Health() error { return nil }

func (p *part) Run(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case err := <-p.fail:
		return err
	}
}

func (p *part) SetTopology(topo *topology.Topology) error {
	defer p.offers.Add(1)
	if p.refusal == nil {
		p.topology.Store(topo)
	}
	return p.refusal
}

func TestPartsReloadAndStopTogether(t *testing.T) {
	t.Parallel()
	sh, vhost := newShell(t)
	svc, err := service.New(service.Config{URL: vhost.URL, Paths: []string{filepath.Join(sh.Dir, "topology.yaml")}})
	require.NoError(t, err)
	old := svc.Topology()
	sh.Write("topology.yaml", file(20))

	willing, refusing := &part{}, &part{refusal: errors.New("no"), fail: make(chan error)}
	done := make(chan error)
	go func() { done <- svc.Run(t.Context(), willing, refusing) }()
	testbed.Eventually(t, "the reload is undone", func() bool { return willing.offers.Load() >= 2 })
	refusing.fail <- os.ErrClosed
	require.ErrorIs(t, <-done, os.ErrClosed)
	require.Same(t, old, willing.topology.Load())
	require.Same(t, old, svc.Topology())
}
