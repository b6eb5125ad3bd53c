package harness

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/amqproute/amqproute/topology"
)

// A Run is one run of one side. It is not safe for concurrent use.
type Run struct {
	*Env
	record   func(Metric, float64)
	cleanups []func() error
	watched  []int
}

// Record reports this run's value of a metric.
func (r *Run) Record(m Metric, value float64) { r.record(m, value) }

// Cleanup calls f after the side has returned, the last one added first.
func (r *Run) Cleanup(f func() error) { r.cleanups = append(r.cleanups, f) }

// Watch counts the CPU of a running process, and of its children, as the
// client's. It must stay alive until Time returns.
func (r *Run) Watch(pid int) { r.watched = append(r.watched, pid) }

// Time runs work, which does count items, and records Rate, ClientCPU and, for
// a broker that is a process of this machine, BrokerCPU. The client is this
// process, the children that it waits for meanwhile, and those given to Watch.
func (r *Run) Time(count int, work func() error) error {
	runtime.GC()
	clientCPU := func() time.Duration { return ownCPU() + treeCPU(r.watched...) }
	broker, client, start := treeCPU(r.brokerPIDs...), clientCPU(), time.Now()
	if err := work(); err != nil {
		return err
	}
	elapsed, client := time.Since(start), clientCPU()-client

	n := float64(count)
	r.Record(Rate, n/elapsed.Seconds())
	r.Record(ClientCPU, client.Seconds()*1e6/n)
	if len(r.brokerPIDs) > 0 {
		r.Record(BrokerCPU, (treeCPU(r.brokerPIDs...)-broker).Seconds()*1e6/n)
	}
	return nil
}

// Elapsed runs work and records how long it took as Millis.
func (r *Run) Elapsed(work func() error) error {
	runtime.GC()
	start := time.Now()
	if err := work(); err != nil {
		return err
	}
	r.Record(Millis, time.Since(start).Seconds()*1e3)
	return nil
}

// TempDir returns a folder that lasts for this run.
func (r *Run) TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "amqproute-bench-")
	if err == nil {
		r.Cleanup(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// A VHost lasts for one run.
type VHost struct {
	Name, URL, ManagementURL string
	// Topology is nil for an empty vhost.
	Topology *topology.Topology
	// Dir is an empty folder, but for the topology as topology.yaml.
	Dir string
}

// VHost makes a fresh vhost and applies the topology file text to it, unless that is empty.
func (r *Run) VHost(ctx context.Context, text string) (*VHost, error) {
	broker, err := r.broker()
	if err != nil {
		return nil, err
	}
	created, err := broker.CreateVHost(ctx, "bench-"+rand.Text()[:10])
	if err != nil {
		return nil, err
	}
	r.Cleanup(func() error { return created.Delete(context.WithoutCancel(ctx)) })
	v := &VHost{Name: created.Name, URL: created.URL, ManagementURL: created.ManagementURL}
	if v.Dir, err = r.TempDir(); err != nil || text == "" {
		return v, err
	}

	file := filepath.Join(v.Dir, "topology.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	if v.Topology, err = topology.Load(file); err != nil {
		return nil, err
	}
	return v, created.Apply(ctx, v.Topology)
}
