package beat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/topology"
)

var (
	// ErrNoRedis means that a change needs Config.Redis.
	ErrNoRedis = errors.New("schedules can be changed only where Redis keeps them")
	// ErrNotFound means that no schedule has the name.
	ErrNotFound = errors.New("no such schedule")
	// ErrExists means that another schedule has the name.
	ErrExists = errors.New("the name is taken")
	// ErrInFile means that only editing the file can make the change.
	ErrInFile = errors.New("it is written in the topology file")
)

// Catalog lists the file's schedules together with those in Redis, and changes
// the latter. Running schedulers follow a change within about a second. A
// Catalog never contacts the broker, and is safe for concurrent use.
type Catalog struct {
	topology *topology.Topology
	file     []Entry
	store    *store // nil without Redis
}

// NewCatalog checks the configuration without touching the network. It uses
// config.URL only for its vhost, and works without a Topology.
func NewCatalog(config Config) (*Catalog, error) {
	dialer, err := config.dialer()
	if err != nil {
		return nil, err
	}
	store, err := config.store(dialer)
	if err != nil {
		return nil, err
	}
	return &Catalog{topology: config.Topology, file: fileEntries(config.Topology), store: store}, nil
}

// Close releases the connections to Redis.
func (c *Catalog) Close() { c.store.close() }

// List returns every schedule, by name. If Redis cannot be read, it returns the
// file's along with the error.
func (c *Catalog) List(ctx context.Context) ([]Entry, error) {
	var records map[string]record
	var err error
	if c.store != nil {
		records, err = c.store.read(ctx)
	}
	return merge(c.file, records), err
}

// Add keeps a new schedule in Redis, and returns it as List would. It first
// fires at its next time.
func (c *Catalog) Add(ctx context.Context, e Entry) (Entry, error) { return c.put(ctx, e, false) }

// Replace is like Add, but takes the place of a schedule in Redis that has the
// same name. If that one is paused, so is the new one.
func (c *Catalog) Replace(ctx context.Context, e Entry) (Entry, error) { return c.put(ctx, e, true) }

func (c *Catalog) put(ctx context.Context, e Entry, replace bool) (Entry, error) {
	if err := cmp.Or(e.check(), c.checkRoute(e.Task)); err != nil {
		return Entry{}, fmt.Errorf("schedule %q: %w", e.Name, err)
	}
	var fresh record
	err := c.change(ctx, e.Name, func(old record) (record, error) {
		fresh = newRecord(e, time.Now())
		fresh.Queues = reached(c.topology, e.Task)
		switch {
		case c.inFile(e.Name):
			return old, fmt.Errorf("%w: %w", ErrExists, ErrInFile)
		case !old.defines():
			return fresh, nil
		case !replace:
			return old, ErrExists
		case old.problem == nil && old.entry(e.Name).When() == e.When():
			fresh.Since = old.Since // a firing that is due stays due
		}
		fresh.Paused = old.Paused
		return fresh, nil
	})
	if err != nil {
		return Entry{}, err
	}
	return fresh.entry(e.Name), nil
}

func (c *Catalog) checkRoute(task string) error {
	if c.topology == nil {
		return nil
	}
	exchange, _, ok := c.topology.Router().Resolve(task)
	if !ok {
		return fmt.Errorf("no route matches the task %q: add one under `routes`", task)
	}
	if e, ok := c.topology.Exchange(exchange); ok && e.External {
		return nil // its owner binds queues that the file does not know
	}
	if len(reached(c.topology, task)) == 0 {
		return fmt.Errorf("the task %q reaches no queue: 'amqproute route' shows why", task)
	}
	return nil
}

// reached returns the queues to which a topology, which may be nil, routes a task.
func reached(topo *topology.Topology, task string) []string {
	if topo == nil {
		return nil
	}
	exchange, key, ok := topo.Router().Resolve(task)
	if !ok {
		return nil
	}
	return topo.Router().AppendQueues(nil, exchange, key, map[string]any{"task": task})
}

// Remove deletes a schedule from Redis.
func (c *Catalog) Remove(ctx context.Context, name string) error {
	return c.change(ctx, name, func(old record) (record, error) {
		switch {
		case old.defines():
			return record{}, nil
		case c.inFile(name):
			return old, fmt.Errorf("%w: remove it there, or pause it", ErrInFile)
		}
		return old, ErrNotFound
	})
}

// Pause stops a schedule from firing, whether it is in Redis or in the file.
func (c *Catalog) Pause(ctx context.Context, name string) error { return c.setPaused(ctx, name, true) }

// Resume undoes Pause. The firings that fell in the pause are not made up for.
func (c *Catalog) Resume(ctx context.Context, name string) error {
	return c.setPaused(ctx, name, false)
}

func (c *Catalog) setPaused(ctx context.Context, name string, paused bool) error {
	return c.change(ctx, name, func(r record) (record, error) {
		switch {
		case r.problem != nil:
			return r, r.problem
		case !r.defines() && !r.Paused && !c.inFile(name):
			return r, ErrNotFound
		case r.Paused != paused:
			r.Version, r.Paused, r.Since = recordVersion, paused, time.Now().UTC()
		}
		return r, nil
	})
}

func (c *Catalog) change(ctx context.Context, name string, edit func(record) (record, error)) error {
	if c.store == nil {
		return ErrNoRedis
	}
	if err := c.store.change(ctx, name, edit); err != nil {
		return fmt.Errorf("schedule %q: %w", name, err)
	}
	return nil
}

func (c *Catalog) inFile(name string) bool {
	return slices.ContainsFunc(c.file, func(e Entry) bool { return e.Name == name })
}

// merge lays the records in Redis over the file's entries, and sorts by name.
// Where both define a name, the file's entry is the one that fires.
func merge(file []Entry, records map[string]record) []Entry {
	entries := slices.Clone(file)
	inFile := make(map[string]bool, len(file))
	for i, e := range entries {
		inFile[e.Name] = true
		entries[i].Paused, entries[i].since = records[e.Name].Paused, records[e.Name].Since
	}
	for name, r := range records {
		if !r.defines() {
			continue
		}
		e := r.entry(name)
		if inFile[name] {
			e.Problem = errors.New("the file has a schedule of this name, which fires instead: remove this one")
		}
		entries = append(entries, e)
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}
