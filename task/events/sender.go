package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/internal/tether"
)

const (
	// heartbeatInterval is Celery's own.
	heartbeatInterval = 2 * time.Second
	// linger is how long an event waits for others to share its message.
	linger = 100 * time.Millisecond
)

// Load tells how many tasks a worker is running, and how many it has started in all.
type Load func() (active int, processed int64)

// Sender publishes the events of one worker, on a connection of its own. It is
// safe for concurrent use.
type Sender struct {
	hostname string
	identity object
	load     Load
	tether   *tether.Tether
	log      *slog.Logger
	backlog  *backlog
	beat     chan struct{}

	// Owned by Run.
	dropped  int64
	complain rate.Sometimes
}

// NewSender checks the configuration. It does not connect; Run does. hostname
// is the worker's name, and load is called for each heartbeat. A process that
// is no worker passes a nil load, and sends no heartbeats.
func NewSender(config Config, hostname string, load Load) (*Sender, error) {
	if hostname == "" || len(hostname) > maxText {
		return nil, fmt.Errorf("an event sender needs a name of 1 to %d bytes", maxText)
	}
	t, err := tether.New("event sender", broker.Options(config))
	if err != nil {
		return nil, err
	}
	return &Sender{
		hostname: hostname, identity: object{}.text("hostname", hostname).whole("pid", int64(os.Getpid())),
		load: load, tether: t, log: cmp.Or(config.Logger, slog.Default()),
		backlog: newBacklog(), beat: make(chan struct{}, 1), complain: rate.Sometimes{Interval: time.Minute},
	}, nil
}

// Send queues an event about a task, under the sender's hostname and pid. A
// zero Time is set to now. Send never waits for the broker and keeps no hold of
// e. While 4 MiB of events are waiting, it drops new ones, which Run logs.
func (s *Sender) Send(e *Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	s.backlog.add(e, s.identity)
}

// Heartbeat has a heartbeat sent now. It does not block.
func (s *Sender) Heartbeat() { broker.Signal(s.beat) }

// Health is nil while the sender is connected, and otherwise says why it is not. It does not block.
func (s *Sender) Health() error { return s.tether.Health() }

// Run announces the worker, and sends events and heartbeats until ctx ends. It
// then sends what is left and takes the worker's leave, for two seconds at
// most. It connects and reconnects for ever. Call it once.
func (s *Sender) Run(ctx context.Context) { s.tether.Hold(ctx, s.serve) }

func (s *Sender) serve(ctx context.Context, session *tether.Session) error {
	if err := declareExchange(session.Channel); err != nil {
		return err
	}
	session.Up()
	heartbeats := time.NewTicker(heartbeatInterval)
	defer heartbeats.Stop()
	due := time.NewTimer(0) // for what has waited since the last session
	defer due.Stop()

	err := s.report(session, WorkerOnline)
	for err == nil {
		select {
		case <-ctx.Done():
			return errors.Join(s.flush(session, true), s.report(session, WorkerOffline))
		case reason := <-session.Closed:
			return cmp.Or(reason, amqp.ErrClosed)
		case <-s.backlog.begun:
			due.Reset(linger)
		case <-s.backlog.filled:
			err = s.flush(session, false)
		case <-due.C:
			err = s.flush(session, true)
		case <-heartbeats.C:
			err = s.report(session, WorkerHeartbeat)
		case <-s.beat:
			err = s.report(session, WorkerHeartbeat)
		}
	}
	return err
}

func (s *Sender) flush(session *tether.Session, all bool) error {
	batches, dropped := s.backlog.take(all)
	if s.dropped += dropped; s.dropped > 0 {
		s.complain.Do(func() {
			s.log.Warn("dropped events that the broker was not taking; tasks are not affected", "count", s.dropped)
			s.dropped = 0
		})
	}
	for _, batch := range batches {
		if err := s.publish(session, "task.multi", batch); err != nil {
			return err
		}
		s.backlog.recycle(batch)
	}
	return nil
}

// report sends a worker event in a message of its own, which Python workers that listen for it need.
func (s *Sender) report(session *tether.Session, t Type) error {
	if s.load == nil {
		return nil
	}
	vitals := Vitals{
		Interval: heartbeatInterval, LoadAverage: loadAverage(),
		Software: "amqproute", Version: version(), System: runtime.GOOS,
	}
	vitals.Active, vitals.Processed = s.load()
	body := appendEvent(nil, &Event{Type: t, Time: time.Now(), Worker: &vitals}, s.identity)
	return s.publish(session, strings.ReplaceAll(string(t), "-", "."), body)
}

func (s *Sender) publish(session *tether.Session, key string, body []byte) error {
	return session.Publish(exchange, key, false, false, amqp.Publishing{
		Headers: amqp.Table{"hostname": s.hostname}, DeliveryMode: amqp.Transient,
		ContentType: "application/json", ContentEncoding: "utf-8", Body: body,
	})
}

// loadAverage is all zeros on a system without /proc.
func loadAverage() (load [3]float64) {
	text, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscan(string(text), &load[0], &load[1], &load[2])
	return load
}

// version is that of this module in the running program.
var version = sync.OnceValue(func() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == "github.com/amqproute/amqproute" && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
})
