package monitor

import (
	"context"
	"sync"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/beat"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reload"
)

// A file is the topology as workers would have it: it follows each change that
// is valid and applied. It is safe for concurrent use.
type file struct {
	watcher *reload.Watcher // nil if the monitor has no file
	dialer  *broker.Dialer
	beat    beat.Config

	mu      sync.RWMutex // held for reading while catalog is in use
	catalog *beat.Catalog
}

func openFile(config Config) (_ *file, err error) {
	f := &file{beat: beat.Config{URL: config.URL, Redis: config.Results, Group: config.Group, Logger: config.Logger}}
	options := broker.Options{URL: config.URL}
	if len(config.Paths) > 0 {
		if f.watcher, err = reload.Open(reload.Config{URL: config.URL, Paths: config.Paths, Logger: config.Logger}); err != nil {
			return nil, err
		}
		options.VHost = f.topology().VHost
	}
	if f.dialer, err = broker.NewDialer(options); err != nil {
		return nil, err
	}
	f.beat.Topology = f.topology()
	f.catalog, err = beat.NewCatalog(f.beat)
	return f, err
}

// topology is nil if there is no file.
func (f *file) topology() *topology.Topology {
	if f.watcher == nil {
		return nil
	}
	return f.watcher.Topology()
}

// refusal says why the file as it stands is not the one shown, or is nil.
func (f *file) refusal() error {
	if f.watcher == nil {
		return nil
	}
	return f.watcher.Refusal()
}

// follow returns when ctx ends, or at once if there is no file.
func (f *file) follow(ctx context.Context) {
	if f.watcher != nil {
		f.watcher.Run(ctx, f.adopt)
	}
}

func (f *file) adopt(topo *topology.Topology) error {
	if err := f.dialer.CheckVHost(topo.VHost); err != nil {
		return err
	}
	config := f.beat
	config.Topology = topo
	catalog, err := beat.NewCatalog(config)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.catalog.Close()
	f.catalog = catalog
	return nil
}

// schedules lends the catalog until done is called.
func (f *file) schedules() (_ *beat.Catalog, done func()) {
	f.mu.RLock()
	return f.catalog, f.mu.RUnlock
}

// close is called once nothing else uses f.
func (f *file) close() { f.catalog.Close() }
