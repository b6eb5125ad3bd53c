package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/testbed/throwaway"
)

// An Env is what all suites share. The broker is started, and the command
// built, when a side first asks.
type Env struct {
	// Short is set for a quick look, whose figures are not for quoting.
	Short bool

	broker     func() (*throwaway.Broker, error)
	brokerPIDs []int
	binary     func() (string, error)
	closers    []func()
}

func newEnv(ctx context.Context, short bool) *Env {
	e := &Env{Short: short}
	e.broker = sync.OnceValues(func() (*throwaway.Broker, error) { return e.startBroker(ctx) })
	e.binary = sync.OnceValues(func() (string, error) { return e.buildCommand(ctx) })
	return e
}

// Size returns full, or short under -short.
func (e *Env) Size(full, short int) int {
	if e.Short {
		return short
	}
	return full
}

// Command prepares a run of amqproute in v's folder, pointed at v.
func (e *Env) Command(ctx context.Context, v *VHost, args ...string) (*exec.Cmd, error) {
	binary, err := e.binary()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir = v.Dir
	cmd.Env = append(os.Environ(), "AMQPROUTE_URL="+v.URL, "AMQPROUTE_MANAGEMENT_URL="+v.ManagementURL)
	return cmd, nil
}

func (e *Env) close() {
	for _, f := range e.closers {
		f()
	}
}

func (e *Env) buildCommand(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "amqproute-bench-")
	if err != nil {
		return "", err
	}
	e.closers = append(e.closers, func() { _ = os.RemoveAll(dir) })
	binary := filepath.Join(dir, "amqproute")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/amqproute/amqproute/cmd/amqproute")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build amqproute (run bench from the top of the checkout): %w\n%s", err, out)
	}
	return binary, nil
}

func (e *Env) startBroker(ctx context.Context) (*throwaway.Broker, error) {
	b, err := throwaway.Get(ctx)
	if err != nil {
		return nil, err
	}
	e.closers = append(e.closers, b.Stop)

	probe, err := b.CreateVHost(ctx, fmt.Sprint("bench-", os.Getpid()))
	if err != nil {
		return nil, err
	}
	if err := probe.Delete(ctx); err != nil {
		return nil, err
	}
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	var nodes []struct {
		PID string `json:"os_pid"`
	}
	if err := GetJSON(ctx, probe.ManagementURL+"/api/overview", &overview); err != nil {
		return nil, err
	}
	// A new node shows its process id only with its first statistics.
	for began := time.Now(); time.Since(began) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
		if err := GetJSON(ctx, probe.ManagementURL+"/api/nodes", &nodes); err != nil {
			return nil, err
		}
		if len(nodes) > 0 && nodes[0].PID != "" {
			break
		}
	}
	for _, node := range nodes {
		if pid, err := strconv.Atoi(node.PID); err == nil && isErlang(pid) {
			e.brokerPIDs = append(e.brokerPIDs, pid)
		}
	}
	fmt.Printf("  (RabbitMQ %s, from %s)\n", overview.Version, b.Source)
	return b, nil
}

// GetJSON reads the answer to a GET, and fails on any status but 200.
func GetJSON[T any](ctx context.Context, url string, into *T) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", request.URL.Redacted(), response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}
