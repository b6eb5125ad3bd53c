package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/printable"
	"github.com/amqproute/amqproute/task/internal/tether"
	"github.com/amqproute/amqproute/topology"
)

const (
	// commandTimeout bounds a command that waits for the broker or Redis, and so holds up the next.
	commandTimeout  = 5 * time.Second
	commandBacklog  = 16 << 20
	commandPrefetch = 4
	// maxReply stays below the smallest of RabbitMQ's default message limits.
	maxReply = 15 << 20
	// maxEcho is how much of a sender's text an error repeats.
	maxEcho = 300
)

// Worker is what a Server inspects and steers. Its methods are called one at a
// time, with arguments that have been checked for form. An error's text is sent
// to whoever gave the command.
type Worker interface {
	// Totals counts the tasks started, by name.
	Totals() map[string]int64
	// Registered names the tasks that have a handler.
	Registered() []string
	// Active lists the running tasks, and Reserved those fetched and not yet started.
	Active() []Request
	Reserved() []Request
	// Queues lists the queues being consumed, and Pools has the state of each.
	Queues() []Queue
	Pools() map[string]QueuePool
	// Revoked lists the revoked ids in memory.
	Revoked() []string
	// Settings are shown by "celery inspect conf". They must hold no secret.
	Settings() map[string]string

	AddConsumer(ctx context.Context, queue string) error
	CancelConsumer(ctx context.Context, queue string) error
	SetConcurrency(queue string, least, most int) error
	// SetRateLimit and SetTimeLimit lift the limit when given zero.
	SetRateLimit(task string, rate topology.Rate) error
	SetTimeLimit(task string, limit time.Duration) error
	Revoke(ctx context.Context, ids []string, terminate bool) error
	// SetEvents turns task events on or off, and reports whether that was a change.
	SetEvents(on bool) (changed bool)
	Heartbeat()
	// Shutdown begins a graceful stop, and does not wait for it.
	Shutdown()
}

// Server answers commands for one worker, on a connection of its own.
type Server struct {
	name    string
	worker  Worker
	tether  *tether.Tether
	log     *slog.Logger
	started time.Time

	// Owned by Run.
	node  broker.Endpoint
	clock int64 // commands taken
}

// NewServer checks the configuration. It does not connect; Run does. name is
// what commands address the worker by.
func NewServer(config Config, name string, worker Worker) (*Server, error) {
	if name == "" || worker == nil {
		return nil, errors.New("a control server needs a worker and its name")
	}
	t, err := tether.New("remote control", broker.Options(config))
	if err != nil {
		return nil, err
	}
	return &Server{name: name, worker: worker, tether: t, log: cmp.Or(config.Logger, slog.Default()), started: time.Now()}, nil
}

// Run carries out commands, one at a time, until ctx ends. It connects and
// reconnects for ever, and misses the commands sent in between. Call it once.
func (s *Server) Run(ctx context.Context) { s.tether.Hold(ctx, s.serve) }

// Started closes when Run is receiving commands, or has failed to for the first time.
func (s *Server) Started() <-chan struct{} { return s.tether.Started() }

// Health is nil while commands are being received, and otherwise says why not. It does not block.
func (s *Server) Health() error { return s.tether.Health() }

func (s *Server) serve(ctx context.Context, session *tether.Session) error {
	if err := declareExchanges(session.Channel); err != nil {
		return err
	}
	// The random part keeps a namesake, or this worker's own dead connection, from holding the queue.
	queue := fmt.Sprintf("%s.%.8s.%s", printable.Cut(s.name, 50), rand.Text(), commandExchange)
	inbox := tether.Inbox{Name: queue, Exchange: commandExchange, MaxBytes: commandBacklog, Prefetch: commandPrefetch}
	deliveries, err := inbox.Open(session.Channel)
	if err != nil {
		return err
	}
	s.node = session.Conn.Endpoint
	session.Up()
	return tether.Drain(ctx, deliveries, func(d *amqp.Delivery) error {
		key, reply, ok := s.answer(ctx, d.Body)
		if !ok {
			return nil
		}
		return session.Publish(replyExchange, key, false, false, reply)
	})
}

// answer carries out a command if it is for this worker, and returns the reply if one is wanted.
func (s *Server) answer(ctx context.Context, body []byte) (key string, reply amqp.Publishing, ok bool) {
	c, mine, err := receive(body, s.name)
	if err != nil {
		s.log.Warn("ignoring a malformed control command", "error", printable.Cut(err.Error(), maxEcho))
	}
	if !mine {
		return "", reply, false
	}
	s.clock++
	value, err := s.carryOut(ctx, c)
	if err != nil {
		refusal := printable.Cut(err.Error(), maxEcho)
		s.log.Warn("refused a control command", "method", printable.Cut(c.method, maxEcho), "error", refusal)
		value = verdict{Error: refusal}
	}
	if !c.wantsReply {
		return "", reply, false
	}
	reply = message(s.encode(value))
	reply.Headers = amqp.Table{"ticket": c.ticket, "clock": s.clock}
	return c.replyKey, reply, true
}

func (s *Server) carryOut(ctx context.Context, c received) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	name := cmp.Or(aliases[c.method], c.method)
	if report, ok := reports[name]; ok {
		return report(s), nil
	}
	change, ok := changes[name]
	if !ok && name != "query_task" {
		return nil, fmt.Errorf("a Go worker has no command %q", name)
	}
	a, err := c.object("arguments")
	if err != nil {
		return nil, err
	}
	if !ok {
		ids, err := a.texts("ids")
		return s.queryTasks(ids), err
	}
	done, err := change(s, ctx, a)
	if err != nil {
		return nil, err
	}
	level := slog.LevelInfo
	if name == "enable_events" || name == "heartbeat" { // dashboards repeat these every few seconds
		level = slog.LevelDebug
	}
	s.log.Log(ctx, level, "carried out a control command", "method", name, "result", printable.Cut(done, maxEcho))
	return verdict{OK: done}, nil
}

func (s *Server) encode(value any) []byte {
	body, err := json.Marshal(map[string]any{s.name: value})
	if len(body) > maxReply {
		err = fmt.Errorf("it has %d bytes, and the limit is %d", len(body), maxReply)
	}
	if err != nil {
		return s.encode(verdict{Error: "cannot send the reply: " + err.Error()})
	}
	return body
}
