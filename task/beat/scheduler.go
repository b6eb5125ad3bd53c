package beat

import (
	"context"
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

const (
	// stopGrace is how long a stopping leader waits for its last confirms.
	stopGrace = 10 * time.Second
	// compareAfter gives the leader time to load a changed file as well.
	compareAfter = 5 * time.Second
)

// Headers of a scheduled task.
const (
	// HeaderSchedule holds the schedule's name.
	HeaderSchedule = "periodic_task_name"
	// HeaderScheduledAt holds the time for which it fired, in RFC 3339.
	HeaderScheduledAt = "scheduled_at"
)

// Scheduler fires schedules while it leads, and stands by otherwise. It is safe
// for concurrent use.
type Scheduler struct {
	config   Config
	log      *slog.Logger
	election *lock.Election
	follower *follower
	failing  atomic.Pointer[error] // the schedules whose last send failed

	mu       sync.Mutex
	topology *topology.Topology
	client   *task.Client // nil until Run has connected
	used     bool

	// The rest belongs to Run's goroutine.
	started    time.Time
	seat       seat
	remembered map[string]mark // from this process's last term
}

// seat is a scheduler's place among the others, on one connection.
type seat struct {
	conn   *broker.Conn
	ledger *ledger
	// roll is started by a leader that owes nothing for an outage, and joined
	// only while it has a member. So a member that takes over knows that some
	// scheduler has been running ever since.
	roll *lock.Roll

	list      *listing
	compareAt time.Time // zero once list has been compared with the leader's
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
	s := &Scheduler{config: config, log: dialer.Logger(), topology: config.Topology}
	s.election = &lock.Election{Dialer: dialer, Name: config.name(), Grace: stopGrace, Attend: s.attend, Lead: s.lead}
	s.follower = &follower{store: store, log: s.log, changed: make(chan struct{}, 1)}
	s.follower.setFile(fileEntries(config.Topology))
	return s, nil
}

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
	err = s.election.Run(ctx)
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
		task.ID(TaskID(f.Entry.Name, f.At)),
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
	if err := s.election.Dialer.CheckVHost(topo.VHost); err != nil {
		return err
	}
	if s.client != nil {
		if err := s.client.SetTopology(topo); err != nil {
			return err
		}
	}
	s.topology = topo
	s.follower.setFile(fileEntries(topo))
	return nil
}

// Leading reports whether this scheduler is the one that fires.
func (s *Scheduler) Leading() bool { return s.election.Leading() }

// Health is nil while the scheduler leads or stands by, Redis answers, and no
// schedule's last firing has failed. It does not block.
func (s *Scheduler) Health() error {
	problems := []error{s.election.Health(), s.follower.health()}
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

func (s *Scheduler) attend(ctx context.Context, conn *broker.Conn) (err error) {
	if s.seat.conn != conn {
		s.seat = seat{conn: conn}
		if s.seat.ledger, err = openLedger(conn, s.config.name(), s.log); err != nil {
			return err
		}
		if s.seat.roll, err = lock.OpenRoll(conn, "amqproute."+s.config.name()+".members"); err != nil {
			return err
		}
	}
	if err := s.compareWithLeader(ctx); err != nil || s.seat.roll.Joined() {
		return err
	}
	if occupied, err := s.seat.roll.Occupied(); !occupied {
		return err
	}
	return s.seat.roll.Join()
}

// compareWithLeader reports, once for each listing, the file's schedules that
// nobody fires because the leader runs from another file.
func (s *Scheduler) compareWithLeader(ctx context.Context) error {
	if list := s.follower.listing(); list != s.seat.list {
		s.seat.list, s.seat.compareAt = list, time.Now().Add(compareAfter)
	}
	if s.seat.compareAt.IsZero() || time.Now().Before(s.seat.compareAt) {
		return nil
	}
	s.seat.compareAt = time.Time{}
	stored, err := s.seat.ledger.read(ctx)
	var strangers []string
	for _, e := range s.seat.list.entries {
		if e.Source == File && stored.Sequence > 0 && stored.Marks[e.Name].When != e.When() {
			strangers = append(strangers, e.Name)
		}
	}
	if strangers != nil {
		s.log.Warn("the leader runs from another file, so these do not fire as written here: "+
			"update it, or give each application its own group", "schedules", strangers)
	}
	return err
}
