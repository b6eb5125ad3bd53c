//go:build unix

package chaos_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const queue = "work"

// The queue holds two seconds' worth of messages, so that it can be filled.
const topologyFile = `
version: 1
exchanges: {tasks: {type: topic}}
queues:
  work:
    bindings: [{exchange: tasks, keys: [job]}]
    concurrency: 8
    retry: {delays: [500ms]}
    max_length: %d
routes: [{task: job, exchange: tasks}]
delayed_delivery: {max: 750ms}
`

// An arena is a cluster with a proxy before each node, and two publishing and
// two consuming processes that know every proxy.
type arena struct {
	*testing.T
	*ledger
	cluster    *rabbitnode.Cluster
	proxies    []*faultproxy.Proxy
	topology   *topology.Topology
	reconciler *reconcile.Reconciler

	role      role // what all workers have in common
	dir       string
	processes map[string]*child.Process
}

func (a *arena) must(err error) {
	a.Helper()
	if err != nil {
		a.Fatal(err)
	}
}

// newArena returns once messages flow, at rate a second.
func newArena(t *testing.T, nodes, rate int, ackFirst bool) *arena {
	t.Helper()
	a := &arena{T: t, dir: t.TempDir(), processes: map[string]*child.Process{}}
	a.cluster = rabbitnode.NewCluster(t, nodes, rabbitnode.Options{
		Config: "collect_statistics_interval = 1000",
		// A retry that finds its queue full is otherwise tried again only after three minutes.
		Intervals: map[string]time.Duration{"dead_letter_worker_publisher_confirm_timeout": 5 * time.Second},
	})
	var urls, managementURLs []string
	for _, node := range a.cluster.Nodes {
		proxy := faultproxy.New(t, node.URL())
		a.proxies = append(a.proxies, proxy)
		urls = append(urls, proxy.URL()+"?heartbeat=2") // finds a silent link sooner than the default
		managementURLs = append(managementURLs, node.ManagementURL())
	}
	a.role = role{
		Ledger: filepath.Join(a.dir, "ledger"), URL: strings.Join(urls, ","),
		Topology: fmt.Sprintf(topologyFile, 2*rate), Rate: rate / 2, AckFirst: ackFirst,
	}

	var err error
	a.ledger, err = openLedger(a.role.Ledger)
	a.must(err)
	a.topology, err = topology.Parse("topology.yaml", []byte(a.role.Topology))
	a.must(err)
	a.reconciler, err = reconcile.New(reconcile.Config{
		URL: a.cluster.URL(), ManagementURL: strings.Join(managementURLs, ","), Topology: a.topology,
	})
	a.must(err)
	t.Cleanup(func() { a.reconciler.Close() })
	_, err = a.reconciler.Apply(t.Context(), reconcile.ApplyOptions{})
	a.must(err)

	t.Cleanup(a.stopWorkers)
	for _, index := range []int{survivor, victim} {
		a.restart(true, index)
		a.restart(false, index)
	}
	a.awaitFlow()
	return a
}

// restart kills a worker with SIGKILL if it runs, and starts it.
func (a *arena) restart(isConsumer bool, index int) {
	r, name := a.role, fmt.Sprint("publisher-", index)
	r.Consumer, r.Index = isConsumer, index
	if isConsumer {
		name = fmt.Sprint("consumer-", index)
	}
	if old := a.processes[name]; old != nil {
		old.Kill()
	}
	if isConsumer {
		a.consumers[index].paused.Store(false)
		a.consumers[index].holding.Store(0)
	}

	text, err := json.Marshal(r)
	a.must(err)
	log, err := os.OpenFile(filepath.Join(a.dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	a.must(err)
	defer log.Close()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), envWorker+"="+string(text), "GORACE=halt_on_error=1")
	cmd.Stderr = log
	a.processes[name], err = child.Start(cmd)
	a.must(err)
}

// stopWorkers shows the end of their logs if the test has failed.
func (a *arena) stopWorkers() {
	for name, process := range a.processes {
		process.Kill()
		if a.Failed() {
			log, _ := os.ReadFile(filepath.Join(a.dir, name))
			lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool {
				return strings.Contains(line, "this one") // the failures that the handler stages
			})
			a.Logf("%s:\n%s", name, strings.Join(lines[max(0, len(lines)-60):], "\n"))
		}
	}
}

// until waits for a condition, and stops the test if a worker ends by itself.
func (a *arena) until(what string, done func() bool) {
	a.Helper()
	testbed.Eventually(a, what, func() bool {
		for name, process := range a.processes {
			select {
			case <-process.Done():
				a.Fatalf("%s ended by itself before %s", name, what)
			default:
			}
		}
		return done()
	})
}

// awaitFlow waits until each of the four workers has done a second's work.
func (a *arena) awaitFlow() {
	a.Helper()
	marks := map[*worker]int64{}
	for _, w := range []*worker{&a.publishers[0], &a.publishers[1], &a.consumers[0], &a.consumers[1]} {
		marks[w] = w.done.Load() + int64(a.role.Rate)
	}
	a.until("every publisher and consumer is at work", func() bool {
		for w, mark := range marks {
			if w.done.Load() < mark {
				return false
			}
		}
		return true
	})
}
