package task

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/topology"
)

const replyPrefix = "amqproute.reply."

var (
	errClientClosed = errors.New("the client is closed")
	errRepliesLost  = fmt.Errorf("%w: the client's reply queue expired or was deleted, and the task may or may not have run", ErrNoResult)
)

// replies receives a client's results, as Celery's rpc:// does. Its queue is
// durable, so that replies wait through a reconnect or a broker restart.
type replies struct {
	config  Config
	queue   string
	opening chan struct{} // one slot, held by whoever opens or closes
	open    atomic.Bool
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

func newReplies(config Config) *replies {
	r := &replies{
		config: config, queue: replyPrefix + uuid.NewString(), opening: make(chan struct{}, 1),
		mailboxes: map[string][]weak.Pointer[mailbox]{},
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.tenure, r.endTenure = context.WithCancelCause(r.life)
	return r
}

// ensure declares and consumes the queue, the first time that a result is wanted.
func (r *replies) ensure(ctx context.Context) error {
	if r.open.Load() {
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
	if r.open.Load() {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	if err := r.onChannel(ctx, true, r.declare); err != nil {
		return fmt.Errorf("cannot declare a queue for results (IgnoreResult or ResultsDisabled does without): %w", err)
	}
	r.running.Go(r.consume)
	r.open.Store(true)
	return nil
}

func (r *replies) declare(channel *amqp.Channel) error {
	unusedFor := min(max(r.config.ResultExpiry, time.Minute), 30*24*time.Hour)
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
	dial := dialer.Dial
	if patient {
		dial = dialer.Redial
	}
	conn, err := dial(ctx)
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

func (r *replies) close(ctx context.Context) {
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
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	// If this fails, the queue expires.
	_ = r.onChannel(ctx, false, func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(r.queue, false, false, false)
		return err
	})
}

// consume runs until close. A consumer recovers by itself once it has started.
func (r *replies) consume() {
	var backoff broker.Backoff
	for {
		err := r.run()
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
			if c.Health() != nil {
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
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pointer := range r.mailboxes[status.ID] {
		if box := pointer.Value(); box != nil {
			box.put(status)
		}
	}
	return nil
}

// expect returns a mailbox for the replies of these tasks.
func (r *replies) expect(ids []string) *mailbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	box := &mailbox{tenure: r.tenure}
	pointer := weak.Make(box)
	for _, id := range ids {
		r.mailboxes[id] = append(r.mailboxes[id], pointer)
	}
	runtime.AddCleanup(box, r.forget, ids)
	return box
}

func (r *replies) forget(ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		r.mailboxes[id] = slices.DeleteFunc(r.mailboxes[id], func(p weak.Pointer[mailbox]) bool { return p.Value() == nil })
		if len(r.mailboxes[id]) == 0 {
			delete(r.mailboxes, id)
		}
	}
}

// mailbox holds the replies for one Result.
type mailbox struct {
	tenure context.Context // its cause says why no more replies can be counted on

	mu      sync.Mutex
	log     []protocol.Status // only grows
	changed chan struct{}     // nil while nobody waits
}

func (b *mailbox) put(status protocol.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.log = append(b.log, status)
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// read returns the replies so far, and a channel that closes at the next one.
func (b *mailbox) read() ([]protocol.Status, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.log, b.changed
}

// watch calls see with each reply until it returns true.
func (b *mailbox) watch(ctx context.Context, see func(protocol.Status) bool) error {
	for seen := 0; ; {
		log, changed := b.read()
		if slices.ContainsFunc(log[seen:], see) {
			return nil
		}
		seen = len(log)
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-b.tenure.Done():
			return context.Cause(b.tenure)
		}
	}
}
