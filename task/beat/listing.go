package beat

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

const (
	redisPoll    = time.Second
	redisTimeout = 3 * time.Second
)

// listing is the schedules at one moment. It never changes.
type listing struct {
	application
	// entries has the application's own first, and then those of other applications.
	entries []Entry
	partial bool // there is a Redis, which has not answered yet
}

// follower keeps a listing current as the file and Redis change. While Redis is
// down, what it last held stays in force.
type follower struct {
	store   *store // nil without Redis
	log     *slog.Logger
	changed chan struct{} // one slot

	revision string // belongs to whoever polls

	mu       sync.Mutex
	topology *topology.Topology
	records  map[string]namesakes
	current  *listing
	failure  error
}

func (f *follower) listing() *listing {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

func (f *follower) health() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failure
}

func (f *follower) setFile(topo *topology.Topology) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.topology = topo
	f.publish()
}

// publish is called with mu held.
func (f *follower) publish() {
	app := newApplication(f.topology)
	f.current = &listing{application: app, entries: slices.Concat(app.merge(f.records)), partial: f.store != nil && f.records == nil}
	for i := range f.current.entries {
		e := &f.current.entries[i]
		e.reaches = reached(f.topology, e.Task)
		if e.Problem != nil && !e.foreign {
			f.log.Error("a schedule cannot fire", "schedule", e.Name, "source", e.Source, "error", e.Problem)
		}
	}
	broker.Signal(f.changed)
}

func (f *follower) follow(ctx context.Context) {
	for broker.Sleep(ctx, redisPoll) {
		f.poll(ctx)
	}
}

func (f *follower) poll(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	var records map[string]namesakes
	revision, err := f.store.revision(bounded)
	if err == nil && (revision != f.revision || f.listing().partial) {
		records, err = f.store.read(bounded)
	}
	if ctx.Err() != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil && f.failure == nil:
		f.log.Warn("cannot read Redis; the schedules known so far keep firing", "error", err)
	case err == nil && f.failure != nil:
		f.log.Info("Redis answers again")
	}
	f.failure = err
	if records != nil {
		f.revision, f.records = revision, records
		f.publish()
	}
}
