package beat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// ErrOtherApplication comes with ErrNotFound if an entry of that name was added for a queue outside the file.
	ErrOtherApplication = errors.New("an entry of this name was added with another file")
	// ErrAmbiguous means that a Catalog without a Topology found several schedules of the name.
	ErrAmbiguous = errors.New("several applications have a schedule of this name")
)

// Catalog lists the file's schedules together with those in Redis, and changes
// the latter. With a Topology it keeps to that application's schedules, and
// leaves those of the same name in other applications alone. Running schedulers
// follow a change within about a second. A Catalog never contacts the broker,
// and is safe for concurrent use.
type Catalog struct {
	topology *topology.Topology
	app      application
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
	app := newApplication(config.Topology)
	if config.AddedFor != "" {
		app = application{hasQueue: func(name string) bool { return name == config.AddedFor }}
	}
	return &Catalog{topology: config.Topology, app: app, store: store}, nil
}

// Close releases the connections to Redis.
func (c *Catalog) Close() { c.store.close() }

// List returns the application's schedules, by name. If Redis cannot be read,
// it returns the file's along with the error.
func (c *Catalog) List(ctx context.Context) ([]Entry, error) {
	own, _, err := c.ListAll(ctx)
	return own, err
}

// ListAll is List that also returns the entries in Redis that were added for
// queues outside the file. Config.AddedFor lets a Catalog change those.
func (c *Catalog) ListAll(ctx context.Context) (own, others []Entry, err error) {
	var records map[string]namesakes
	if c.store != nil {
		records, err = c.store.read(ctx)
	}
	own, others = c.app.merge(records)
	return own, others, err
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
	err := c.change(ctx, e.Name, func(records namesakes) (int, record, error) {
		fresh = newRecord(e, time.Now())
		fresh.Queues = reached(c.topology, e.Task)
		if _, ok := c.app.inFile(e.Name); ok {
			return 0, fresh, fmt.Errorf("%w: %w", ErrExists, ErrInFile)
		}
		slot, err := c.app.find(records, record.defines)
		switch {
		case slot < 0:
			return records.free(), fresh, err
		case !replace:
			return slot, fresh, ErrExists
		}
		old := records[slot]
		if old.problem == nil && old.entry(e.Name).When() == e.When() {
			fresh.Since = old.Since // a firing that is due stays due
		}
		if c.topology == nil {
			fresh.Queues = old.Queues // it stays that application's
		}
		fresh.Paused = old.Paused
		return slot, fresh, nil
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
	return c.change(ctx, name, func(records namesakes) (int, record, error) {
		slot, err := c.app.find(records, record.defines)
		if slot >= 0 || err != nil {
			return slot, record{}, err
		}
		if _, ok := c.app.inFile(name); ok {
			return slot, record{}, fmt.Errorf("%w: remove it there, or pause it", ErrInFile)
		}
		return slot, record{}, c.app.notFound(records)
	})
}

// Pause stops a schedule from firing, whether it is in Redis or in the file.
func (c *Catalog) Pause(ctx context.Context, name string) error { return c.setPaused(ctx, name, true) }

// Resume undoes Pause. The firings that fell in the pause are not made up for.
func (c *Catalog) Resume(ctx context.Context, name string) error {
	return c.setPaused(ctx, name, false)
}

func (c *Catalog) setPaused(ctx context.Context, name string, paused bool) error {
	return c.change(ctx, name, func(records namesakes) (slot int, r record, err error) {
		if e, ok := c.app.inFile(name); ok {
			slot, r = c.recordFor(e, records)
		} else if slot, err = c.findPausable(records); err == nil {
			r = records[slot]
		}
		if err = cmp.Or(err, r.problem); err == nil && r.Paused != paused {
			r.Paused, r.Since, r.Scoped = paused, time.Now().UTC(), true
		}
		return slot, r, err
	})
}

// recordFor returns a record for one of the file's schedules alone, in the state that the schedule has now.
func (c *Catalog) recordFor(e Entry, records namesakes) (slot int, r record) {
	slot, direct := c.app.pauseOf(e, records)
	if !direct {
		slot = records.free()
	}
	now := c.app.state(e, records)
	return slot, record{Version: recordVersion, FileTask: e.Task, Queues: e.Queues, Scoped: true, Paused: now.Paused, Since: now.Since}
}

// findPausable finds a name that is not in the file. A Catalog without a file
// can also undo the pause of a file's schedule.
func (c *Catalog) findPausable(records namesakes) (int, error) {
	slot, err := c.app.find(records, func(r record) bool { return r.defines() || r.Paused && c.topology == nil })
	if slot < 0 && err == nil {
		err = c.app.notFound(records)
	}
	return slot, err
}

func (c *Catalog) change(ctx context.Context, name string, choose edit) error {
	if c.store == nil {
		return ErrNoRedis
	}
	if err := c.store.change(ctx, name, choose); err != nil {
		return fmt.Errorf("schedule %q: %w", name, err)
	}
	return nil
}
