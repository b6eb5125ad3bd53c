// Package reload follows a topology's files, and hands a running program each
// new version that is valid and whose objects are on the broker.
//
//	watcher, err := reload.Open(reload.Config{URL: url, Paths: []string{"topology.yaml"}})
//	c, err := consumer.New(consumer.Config{URL: url, Topology: watcher.Topology()})
//	go watcher.Run(ctx, c.SetTopology)
package reload

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

const (
	// settleTime is how long files must stay the same before they are read.
	settleTime = 250 * time.Millisecond
	// pollInterval catches what sends no notice, such as a network file system,
	// and spaces out the questions about a topology that is not applied yet.
	pollInterval = 3 * time.Second
	askTimeout   = 30 * time.Second
)

// ErrNotApplied means that a topology has queues or exchanges that the broker lacks.
var ErrNotApplied = errors.New("the topology is not applied")

// Config configures a Watcher. URL and Paths are required.
type Config struct {
	// URL is the broker on which a new version's objects must exist.
	URL string
	// Paths are files or folders, as for [topology.Load].
	Paths []string
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Logger reports each reload and each refusal. The default is slog.Default.
	Logger *slog.Logger
}

// Watcher holds the topology in force. It is safe for concurrent use.
type Watcher struct {
	paths  []string
	dialer *broker.Dialer
	log    *slog.Logger
	asked  chan struct{} // one slot

	// These belong to Run.
	seen    fingerprint
	waiting *topology.Topology // valid, but not applied when last asked

	mu       sync.Mutex
	topology *topology.Topology
	refusal  error
}

// Open loads the files, without touching the network. A change from now on is
// picked up, even one that comes before Run.
func Open(config Config) (*Watcher, error) {
	seen := look(config.Paths)
	topo, err := topology.Load(config.Paths...)
	if err != nil {
		return nil, err
	}
	dialer, err := broker.NewDialer(broker.Options{
		URL: config.URL, VHost: topo.VHost, TLS: config.TLS, Name: broker.DefaultName("reload"), Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	return &Watcher{
		paths: slices.Clone(config.Paths), dialer: dialer, log: dialer.Logger(), asked: make(chan struct{}, 1),
		seen: seen, topology: topo,
	}, nil
}

// Topology returns the version in force.
func (w *Watcher) Topology() *topology.Topology {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.topology
}

// Refusal says why the files as they stand are not in force, or is nil if they are.
func (w *Watcher) Refusal() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refusal
}

// Reload has Run read the files even if they seem unchanged. It does not block.
func (w *Watcher) Reload() {
	select {
	case w.asked <- struct{}{}:
	default:
	}
}

// Run calls adopt with each acceptable version until ctx ends. If adopt fails,
// the old version stays in force. One that was refused for missing objects is
// adopted once they appear. Call Run from one goroutine.
func (w *Watcher) Run(ctx context.Context, adopt func(*topology.Topology) error) {
	if w.seen.readOnce() {
		return
	}
	notices := newNotifier(w.log)
	defer notices.close()
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for asked := false; ; {
		notices.watch(w.paths)
		if now, settled := w.settled(ctx); settled && (asked || !now.equal(w.seen)) {
			w.seen, asked = now, false
			w.load(ctx, adopt)
		} else if !settled && ctx.Err() == nil {
			continue
		}
		select {
		case <-notices.events():
		case <-notices.errors(): // notices were dropped, so look
		case <-w.asked:
			asked = true
		case <-poll.C:
			if w.waiting != nil && look(w.paths).equal(w.seen) {
				w.offer(ctx, w.waiting, adopt)
			}
		case <-ctx.Done():
			return
		}
	}
}

// settled waits out a save that comes in steps. The pause also keeps a busy
// neighbour of the files, such as a log, from costing much.
func (w *Watcher) settled(ctx context.Context) (fingerprint, bool) {
	before := look(w.paths)
	if !broker.Sleep(ctx, settleTime) {
		return nil, false
	}
	return before, look(w.paths).equal(before)
}

func (w *Watcher) load(ctx context.Context, adopt func(*topology.Topology) error) {
	w.waiting = nil
	topo, err := topology.Load(w.paths...)
	switch {
	case !look(w.paths).equal(w.seen): // written to while it was read
		w.Reload()
	case err != nil:
		w.refuse(err)
	default:
		w.offer(ctx, topo, adopt)
	}
}

func (w *Watcher) offer(ctx context.Context, topo *topology.Topology, adopt func(*topology.Topology) error) {
	if err := w.dialer.CheckVHost(topo.VHost); err != nil {
		w.refuse(err)
		return
	}
	if err := w.checkApplied(ctx, topo); err != nil {
		if ctx.Err() == nil && (w.waiting != topo || err.Error() != w.Refusal().Error()) {
			w.refuse(err)
		}
		w.waiting = topo
		return
	}
	w.waiting = nil
	if err := adopt(topo); err != nil {
		w.refuse(err)
		return
	}
	w.mu.Lock()
	w.topology, w.refusal = topo, nil
	w.mu.Unlock()
	w.log.Info("reloaded the topology", "files", topo.Files)
}

func (w *Watcher) refuse(err error) {
	w.mu.Lock()
	w.refusal = err
	w.mu.Unlock()
	w.log.Error("not reloading; the old topology stays in force", "error", err)
}
