package task

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
	"github.com/amqproute/amqproute/topology"
)

const (
	replyPrefix = "amqproute.reply."
	// sparePrefix starts the queue of a client with Redis. Only a worker without Redis replies to it.
	sparePrefix = replyPrefix + "spare."
	// spareLasts is how long that queue outlives its client. It is nearly always empty, so it is not kept as results are.
	spareLasts = 5 * time.Minute
	// closeGrace is how long close may take to delete the queue.
	closeGrace = 2 * time.Second
)

var (
	errClientClosed = errors.New("the client is closed")
	errRepliesLost  = fmt.Errorf("%w: the client's reply queue expired or was deleted, and the task may or may not have run", ErrNoResult)
)

// replies receives a client's results, as Celery's rpc:// does. Its queue is
// durable, so that replies wait through a reconnect or a broker restart. A
// client with Redis stores them, as the worker would have.
type replies struct {
	config  Config
	store   *result.Store // nil without Redis
	queue   string
	refused atomic.Bool   // the user may not declare it, and Redis has to do
	opening chan struct{} // one slot, held by whoever opens or closes
	open    atomic.Bool
	trouble atomic.Pointer[error] // why the queue was not being consumed at the last look
	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup

	mu sync.Mutex
	// A mailbox lives as long as its Result, so results that nobody can ask for take no memory.
	mailboxes map[string][]weak.Pointer[mailbox]
	// tenure ends, for the mailboxes made during it, when the queue is lost or the client closed.
	tenure    context.Context
	endTenure context.CancelCauseFunc
}

func newReplies(config Config, store *result.Store) *replies {
	r := &replies{
		config: config, store: store, queue: replyPrefix + uuid.NewString(), opening: make(chan struct{}, 1),
		mailboxes: map[string][]weak.Pointer[mailbox]{},
	}
	if store != nil {
		r.queue = sparePrefix + uuid.NewString()
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.tenure, r.endTenure = context.WithCancelCause(r.life)
	return r
}

// ensure declares and consumes the queue, the first time that a result is wanted.
func (r *replies) ensure(ctx context.Context) error {
	if r.open.Load() || r.refused.Load() {
		return nil
	}
	select {
	case r.opening <- struct{}{}:
		defer func() { <-r.opening }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.life.Err() != nil {
		return errClientClosed
	}
	if r.open.Load() || r.refused.Load() {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	if err := r.onChannel(ctx, true, r.declare); r.store != nil && broker.HasCode(err, amqp.AccessRefused) {
		r.config.Logger.Warn("may not declare a queue for replies, so only workers with the same Redis can give results", "error", err)
		r.refused.Store(true)
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot declare a queue for results (IgnoreResult or ResultsDisabled does without): %w", err)
	}
	r.running.Go(r.consume)
	r.open.Store(true)
	return nil
}

func (r *replies) declare(channel *amqp.Channel) error {
	unusedFor := min(max(r.config.ResultExpiry, time.Minute), 30*24*time.Hour)
	if r.store != nil {
		unusedFor = min(unusedFor, spareLasts)
	}
	_, err := channel.QueueDeclare(r.queue, true, false, false, false, amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueTTLArg: unusedFor.Milliseconds(),
	})
	return err
}

// replaceIfLost declares the queue again if it is gone, and then fails the
// results that are awaited, since their replies may have gone with it. While
// the queue's node is merely down, the declaration fails.
func (r *replies) replaceIfLost() {
	err := r.onChannel(r.life, false, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(r.queue, true, false, false, false, nil)
		return err
	})
	if !broker.HasCode(err, amqp.NotFound) || r.onChannel(r.life, false, r.declare) != nil {
		return
	}
	r.config.Logger.Error("the queue for results was gone, and is declared again", "queue", r.queue)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endTenure(errRepliesLost)
	r.tenure, r.endTenure = context.WithCancelCause(r.life)
}

func (r *replies) onChannel(ctx context.Context, patient bool, f func(*amqp.Channel) error) error {
	dialer, err := r.config.dialer("results")
	if err != nil {
		return err
	}
	conn, err := dialer.Dial(ctx)
	if err != nil && patient {
		conn, err = dialer.Redial(ctx)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	defer conn.AbortOn(ctx)()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(channel)
}

// close deletes the queue even if ctx is over, as it is in a program that stops on a signal.
func (r *replies) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeGrace)
	defer cancel()
	r.end(errClientClosed)
	select {
	case r.opening <- struct{}{}:
		defer func() { <-r.opening }()
	case <-ctx.Done():
	}
	r.running.Wait()
	if !r.open.Swap(false) {
		return
	}
	// If this fails, the queue expires.
	_ = r.onChannel(ctx, false, func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(r.queue, false, false, false)
		return err
	})
}

// health is nil unless the queue is in use and, a second ago at most, was not being consumed.
func (r *replies) health() error {
	if err := r.trouble.Load(); err != nil && *err != nil {
		return fmt.Errorf("cannot receive results: %w", *err)
	}
	return nil
}

// consume runs until close. A consumer recovers by itself once it has started.
func (r *replies) consume() {
	var backoff broker.Backoff
	for {
		err := r.run()
		r.trouble.Store(&err)
		if !backoff.Wait(r.life) {
			return
		}
		r.config.Logger.Warn("cannot receive results; trying again", "error", err)
		r.replaceIfLost()
	}
}

func (r *replies) run() error {
	// The consumer takes its vhost from a topology, and then wants the queue in it.
	file := fmt.Sprintf("version: 1\nqueues: {%s: {external: true, dead_letter: none}}\n", r.queue)
	topo, err := topology.Parse("replies", []byte(file))
	if err != nil {
		return err
	}
	topo.VHost = r.config.Topology.VHost
	c, err := consumer.New(consumer.Config{
		URL: r.config.URL, Topology: topo, TLS: r.config.TLS, Name: r.config.connectionName("results"), Logger: r.config.Logger,
	})
	if err != nil {
		return err
	}
	c.Handle(r.queue, r.receive)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	ctx, stop := context.WithCancel(r.life)
	defer stop()
	keeper.Go(func() {
		for broker.Sleep(ctx, time.Second) {
			err := c.Health()
			if r.trouble.Store(&err); err != nil {
				r.replaceIfLost()
			}
		}
	})
	return c.Run(ctx)
}

func (r *replies) receive(_ context.Context, m *consumer.Message) error {
	status, err := protocol.DecodeStatus(m.Body)
	if err != nil {
		status = protocol.Status{ID: m.CorrelationID, State: protocol.Failure, Result: exception(err).Value()}
	}
	if r.store == nil {
		r.post(status)
		return nil
	}
	if status.State.Done() && status.Finished.IsZero() {
		status.Finished = time.Now()
	}
	for backoff := (broker.Backoff{}); ; {
		err := r.store.Set(r.life, &status)
		if errors.Is(err, result.ErrUnavailable) && backoff.Wait(r.life) {
			continue
		}
		if err != nil && r.life.Err() == nil {
			r.config.Logger.Error("cannot store a result that came by reply", "id", status.ID, "error", err)
		}
		return nil
	}
}
