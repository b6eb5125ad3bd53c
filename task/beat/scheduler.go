package beat

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

// stopGrace is how long a stopping scheduler waits for its last confirms.
const stopGrace = 10 * time.Second

// Headers of a scheduled task.
const (
	// HeaderSchedule holds the schedule's name.
	HeaderSchedule = "periodic_task_name"
	// HeaderScheduledAt holds the time for which it fired, in RFC 3339.
	HeaderScheduledAt = "scheduled_at"
)

// Scheduler fires the schedules that it leads, and stands by for the rest of its
// own. It is safe for concurrent use.
type Scheduler struct {
	config   Config
	log      *slog.Logger
	dialer   *broker.Dialer
	vigil    lock.Vigil
	leading  atomic.Bool
	follower *follower
	failing  atomic.Pointer[error] // the schedules whose last send failed

	mu       sync.Mutex
	topology *topology.Topology
	client   *task.Client // nil until Run has connected
	used     bool

	// The rest belongs to Run's goroutine.
	id      string // in the checkpoint
	started time.Time
	agenda  // outlasts a connection, and so do firings that could not be written down
}

// New checks the configuration. It does not connect; Run does.
func New(config Config) (*Scheduler, error) {
	if config.Topology == nil {
		return nil, errors.New("a scheduler needs a Topology to route its tasks")
	}
	dialer, err := config.dialer()
	if err != nil {
		return nil, err
	}
	store, err := config.store(dialer)
	if err != nil {
		return nil, err
	}
	s := &Scheduler{config: config, log: dialer.Logger(), id: newID(), dialer: dialer, topology: config.Topology, agenda: newAgenda()}
	s.follower = &follower{store: store, log: s.log, changed: make(chan struct{}, 1)}
	s.follower.setFile(config.Topology)
	return s, nil
}

func newID() string { return rand.Text()[:12] }

// Run takes part until ctx ends. It then finishes the firings under way, writes
// the checkpoint and returns nil. It fails only at the start, if the broker
// cannot be reached or refuses it. Run can be called once.
func (s *Scheduler) Run(ctx context.Context) error {
	client, err := s.connect(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	var following sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	if s.follower.store != nil {
		s.follower.poll(ctx)
		following.Go(func() { s.follower.follow(ctx) })
	}
	s.started = time.Now()
	err = s.vigil.Run(ctx, s.dialer, s.config.name(), s.stand)
	stop()
	s.follower.store.close()
	following.Wait()

	// Whatever is still unconfirmed is not in the checkpoint, and so is the next leader's.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = client.Close(closing)
	return err
}

func (s *Scheduler) connect(ctx context.Context) (*task.Client, error) {
	s.mu.Lock()
	topo, used := s.topology, s.used
	s.used = true
	s.mu.Unlock()
	if used {
		return nil, errors.New("Run was already called: make a new Scheduler")
	}
	client, err := task.NewClient(ctx, task.Config{
		URL: s.config.URL, Topology: topo, Results: task.ResultsDisabled,
		TLS: s.config.TLS, Name: broker.DefaultName("beat (tasks)"), Logger: s.log,
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client = client
	return client, client.SetTopology(s.topology) // it may have changed meanwhile
}

// send waits for the broker's confirm for as long as ctx allows.
func (s *Scheduler) send(ctx context.Context, f Firing) error {
	var arguments protocol.Arguments
	if len(f.Entry.Args) > 0 {
		if err := json.Unmarshal(f.Entry.Args, &arguments.Args); err != nil {
			return err
		}
	}
	if len(f.Entry.Kwargs) > 0 {
		if err := json.Unmarshal(f.Entry.Kwargs, &arguments.Kwargs); err != nil {
			return err
		}
	}
	_, err := task.Define[protocol.Arguments, struct{}](f.Entry.Task).Delay(ctx, s.client, arguments,
		task.ID(f.TaskID()),
		task.Header(HeaderSchedule, f.Entry.Name), task.Header(HeaderScheduledAt, protocol.FormatTime(f.At)))
	return err
}

// SetTopology switches to the schedules and routes of another topology, which
// must already be applied. Schedules that keep their name and timing miss nothing.
func (s *Scheduler) SetTopology(topo *topology.Topology) error {
	if topo == nil {
		return errors.New("the topology is nil")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.dialer.CheckVHost(topo.VHost); err != nil {
		return err
	}
	if s.client != nil {
		if err := s.client.SetTopology(topo); err != nil {
			return err
		}
	}
	s.topology = topo
	s.follower.setFile(topo)
	return nil
}

// Leading reports whether this scheduler fires any schedule, or has none to stand by for.
func (s *Scheduler) Leading() bool { return s.leading.Load() }

// Health is nil while the scheduler leads or stands by, Redis answers, and no
// schedule's last firing has failed. It does not block.
func (s *Scheduler) Health() error {
	problems := []error{s.vigil.Health(), s.follower.health()}
	if failing := s.failing.Load(); failing != nil {
		problems = append(problems, *failing)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		problems = append(problems, s.client.Health())
	}
	return errors.Join(problems...)
}
