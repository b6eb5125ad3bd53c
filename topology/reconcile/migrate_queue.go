package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// A queue is replaced in three parts, each of which can be repeated:
//
//  1. vacate: its bindings, and then its messages, go to a holding queue;
//  2. it is deleted and declared anew;
//  3. restore: the bindings, and then the messages, come back.
//
// Between them the two queues have every binding at all times. What a run finds
// on the broker tells it where to go on: at 1 if the queue is the old one, at 2
// if it is absent, and otherwise at 3. A migration that cannot reach 2 safely
// is undone by doing 3 on the old queue.

const (
	// maxMigrations is how many queues are out of service at once. Most of a
	// migration comes after that, as a wait for its holding queue's counts, so
	// maxUnderWay is larger.
	maxMigrations, maxUnderWay = 32, 128
	// maxTries bounds the contest with a program that redeclares or rebinds the old queue.
	maxTries = 3
	// overlap is how long both queues are bound, for a publish that is being routed.
	overlap = 25 * time.Millisecond
	// absence is how long a deleted quorum queue's name stays free on RabbitMQ 3.
	// If it is taken at once, the broker moves the consumers over without telling
	// them, and they never get another message.
	absence = time.Second
)

// migration replaces one queue. It belongs to one goroutine.
type migration struct {
	*run
	d      *comparison
	change Change
	ch     *channel
	// Messages travel on connections of their own. Those may have to be dropped
	// under an alarm, and the run's is then still there to restore the bindings.
	reader *broker.Conn
	box    *outbox.Box
	// moving ends at an alarm too, under which a publish would wait for ever.
	moving context.Context
	// passTurn lets another migration begin. It may be called many times.
	passTurn func()

	name             string
	holding          *topology.QueueObject
	oldRoom, newRoom limits
	feeders          []string

	// What this run has moved out of the old queue, and into the restored one.
	taken, returned tally
	largest         int64
	// lost reports the messages that a sentry took and could not pass on.
	lost error
}

// migrateQueues runs the migrations side by side. One that fails does not stop the others.
func (r *run) migrateQueues(ctx context.Context, d *comparison, changes []Change) error {
	if len(changes) == 0 {
		return nil
	}
	reader, err := r.dialer.Dial(ctx)
	if err != nil {
		return err
	}
	defer reader.Close()
	defer reader.AbortOn(ctx)()
	box, err := outbox.Open(ctx, r.dialer, outbox.Options{})
	if err != nil {
		return err
	}
	moving, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for broker.Sleep(moving, time.Second) {
			if errors.Is(r.checkAlarms(moving), errAlarm) {
				stop(errAlarm)
			}
		}
	})
	defer func() {
		stop(nil)
		watcher.Wait()
		_ = box.Close(moving) // whatever is unconfirmed was not acked
	}()

	queues := make([]string, len(changes))
	for i, c := range changes {
		queues[i] = c.Name
	}
	failures, feeders := make([]error, len(changes)), d.possibleFeeders(queues)
	var group errgroup.Group
	turns := make(chan struct{}, maxMigrations)
	group.SetLimit(min(maxUnderWay, max(int(r.conn.Config.ChannelMax)/4, 1)))
	for i, c := range changes {
		settings := d.policies.resolver.Queue(*c.queue)
		m := &migration{
			run: r, d: d, change: c, ch: &channel{conn: r.conn}, reader: reader, box: box, moving: moving, name: c.Name,
			holding: holdingQueue(c.queue, settings), newRoom: limitsOf(settings), feeders: feeders[c.Name],
		}
		if old := d.have.queues[c.Name]; old != nil {
			m.oldRoom = limitsOf(d.policies.resolver.Queue(*old))
		} else {
			m.oldRoom = m.newRoom
		}
		turns <- struct{}{}
		m.passTurn = sync.OnceFunc(func() { <-turns })
		group.Go(func() error {
			defer m.passTurn()
			defer m.ch.close()
			err := m.replace(ctx)
			failures[i] = r.finish(c, errors.Join(m.lost, err))
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(failures...)
}

// holdingQueue never drops a message by itself. One that its publisher gave an
// expiration goes where the new queue, with these settings, would have sent it.
func holdingQueue(wanted *topology.QueueObject, settings topology.QueueSettings) *topology.QueueObject {
	arguments := map[string]any{
		arg.QueueType: string(topology.Quorum), arg.DeliveryLimit: int64(math.MaxInt32), arg.Overflow: arg.RejectPublish, argHolds: wanted.Name,
	}
	if settings.DeadLetterExchange.IsSet() {
		for name, setting := range map[string]topology.Setting[string]{
			arg.DeadExchange: settings.DeadLetterExchange, arg.DeadKey: settings.DeadLetterKey, arg.DeadStrategy: settings.DeadLetterStrategy,
		} {
			if setting.IsSet() {
				arguments[name] = setting.Value
			}
		}
	}
	return &topology.QueueObject{Name: scaffoldName(holding, wanted.Name), Type: topology.Quorum, Durable: true, Arguments: arguments}
}

func (m *migration) replace(ctx context.Context) error {
	if err := m.scaffold(ctx); err != nil {
		return err
	}
	for try := 1; ; try++ {
		old, err := m.lookUp(ctx, m.name)
		if err != nil {
			return m.unfinished(err)
		}
		if old != nil && queueDifferences(old, m.change.queue) == nil {
			return m.unfinished(m.restore(ctx, m.newRoom))
		}
		if old != nil && try > maxTries {
			return m.undo(ctx, errors.New("a program keeps declaring it with the old settings: stop that program first"))
		}
		if old != nil {
			if err := m.vacate(ctx, old); err != nil {
				return m.undo(ctx, err)
			}
			m.step(StepDeleted)
			if old.Type == topology.Quorum && strings.HasPrefix(versionOf(m.conn), "3.") && !broker.Sleep(ctx, absence) {
				return m.unfinished(ctx.Err())
			}
		}
		// A refusal means that another program has just declared the old queue again.
		if err := m.ch.declareLasting(ctx, m.change.queue); err != nil && (try > maxTries || !declaredOtherwise(err)) {
			return m.unfinished(explainLimit(err))
		}
		m.step(StepDeclared)
	}
}

func (m *migration) step(step Step) { m.report(m.change, step) }

// unfinished adds to an error where the messages are, and what to do.
func (m *migration) unfinished(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w. %w: its messages are safe, some or all of them in %s; apply with %s again to finish",
		err, ErrUnfinished, m.holding.Name, FlagMigrate)
}

// undo puts the old queue back in service.
func (m *migration) undo(ctx context.Context, cause error) error {
	if ctx.Err() != nil || m.conn.IsClosed() {
		return m.unfinished(cause)
	}
	m.step(StepUndoing)
	if err := m.restore(ctx, m.oldRoom); errors.Is(cause, err) {
		return m.unfinished(cause)
	} else if err != nil {
		return m.unfinished(fmt.Errorf("%w; then, putting the old queue back: %w", cause, err))
	}
	return fmt.Errorf("%w. The old queue is back in service, with its messages", cause)
}

// lookUp returns a live queue, or nil if there is none.
func (m *migration) lookUp(ctx context.Context, name string) (*topology.QueueObject, error) {
	q, err := m.api.Queue(ctx, m.vhost, name)
	if errors.Is(err, management.ErrNotFound) {
		return nil, nil
	}
	return new(queueObject(q).ForBroker(m.d.live.BrokerVersion)), err
}

// scaffold declares the holding queue first, since that marks the migration as begun.
func (m *migration) scaffold(ctx context.Context) error {
	found, err := m.lookUp(ctx, m.holding.Name)
	if err == nil && found == nil {
		err = m.ch.declareLasting(ctx, m.holding)
	}
	if err != nil {
		return fmt.Errorf("declare its holding queue: %w", explainLimit(err))
	}
	if err := m.declareFanouts(found == nil); err != nil {
		return err
	}
	if err := m.bindFanout(m.holding.Name, m.holding.Name); err != nil {
		return m.unfinished(err)
	}
	m.step(StepPrepared)
	return nil
}

// declareFanouts declares the way back together with the way out, so that the
// broker's limit on exchanges cannot strand the messages. If they are refused, it
// withdraws a migration that has only just begun.
func (m *migration) declareFanouts(justBegun bool) error {
	m.declaringFanouts.Lock() // or each of many migrations might get one of its two
	defer m.declaringFanouts.Unlock()
	for _, name := range []string{m.holding.Name, scaffoldName(returning, m.name)} {
		err := m.ch.declareExchange(&topology.ExchangeObject{Name: name, Type: routing.Fanout, Durable: true})
		if err == nil {
			continue
		}
		err = fmt.Errorf("declare the two exchanges that move its messages: %w", explainLimit(err))
		if justBegun && m.removeScaffold() == nil {
			return fmt.Errorf("%w. The old queue is still in service", err)
		}
		return m.unfinished(err)
	}
	return nil
}

// bindFanout gives a queue a way in that keeps a message's key and ignores its CC.
func (m *migration) bindFanout(name, queue string) error {
	return m.ch.bind(&topology.BindingObject{Source: name, Destination: queue})
}

// vacate empties the old queue and deletes it.
func (m *migration) vacate(ctx context.Context, old *topology.QueueObject) error {
	probe := *m.change.queue
	probe.Name = scaffoldName(trial, m.name)
	if err := m.ch.tryQueue(&probe); err != nil {
		return fmt.Errorf("the broker refuses a trial of the new queue: %w", explainLimit(err))
	}
	for range maxTries {
		if gone, err := m.vacateOnce(ctx, old); gone || err != nil {
			return err
		}
	}
	return errors.New("a program keeps binding it or publishing to it: stop that program first")
}

// vacateOnce leaves the queue if it has a binding or a message again at the end.
func (m *migration) vacateOnce(ctx context.Context, old *topology.QueueObject) (gone bool, err error) {
	if _, err := m.carry(ctx, m.name, m.holding.Name, StepHoldingBound); err != nil {
		return false, err
	}
	m.step(StepDiverted)
	ch := &channel{conn: m.reader}
	defer ch.close()
	v, err := m.empty(ctx, ch, old)
	if err != nil {
		return false, err
	}
	m.step(StepEmptied)
	if err := m.checkLastMinute(ctx); err != nil {
		return false, err
	}
	if rebound, err := m.carry(ctx, m.name, m.holding.Name, ""); err != nil || rebound {
		return false, err
	}
	now, err := ch.inspect(m.name)
	if err != nil || now.Messages > 0 {
		return false, err
	}
	select {
	case d, ok := <-v.deliveries:
		return false, v.receive(&d, ok)
	default:
	}
	late, err := v.deleteQueue(old)
	if broker.HasCode(err, amqp.PreconditionFailed) {
		return false, nil
	}
	for i := range late {
		if err := m.box.Publish(m.moving, *m.toHolding(&late[i])); err != nil {
			m.lost = fmt.Errorf("%d messages came through the default exchange as it was deleted, and are lost: %w", len(late)-i, err)
			break
		}
	}
	return err == nil, err
}

func (m *migration) checkLastMinute(ctx context.Context) error {
	counts, err := m.countNamed(ctx, m.feeders)
	if err != nil {
		return err
	}
	return errors.Join(checkFeeders(m.feeders, counts), m.checkAlarms(ctx))
}

// carry moves every binding of one queue to another, binding first, and reports
// whether there was any. bothBound, unless empty, is the step between the halves.
func (m *migration) carry(ctx context.Context, from, to string, bothBound Step) (bool, error) {
	bindings, err := m.api.QueueBindings(ctx, m.vhost, from)
	bindings = filter(bindings, func(b management.Binding) bool {
		// A consumer binds its requeue exchange for one copy of a message that it holds.
		requeue := topology.Incidental(b.Source) && strings.Contains(b.Source, ".requeue.")
		return b.Source != "" && b.Source != m.holding.Name && b.Source != scaffoldName(returning, m.name) && !requeue
	})
	if err != nil || len(bindings) == 0 {
		return false, err
	}
	if err := m.bindCopies(m.ch, m.d, bindings, &renaming{Queue, from, to}); err != nil {
		return false, err
	}
	if bothBound != "" {
		m.step(bothBound)
	}
	if !broker.Sleep(ctx, overlap) {
		return false, ctx.Err()
	}
	return true, m.unbind(ctx, m.ch, bindings)
}

// restore gives the queue its bindings and messages back, and removes the
// scaffolding. Messages come second: moving them first, to keep their order,
// would never catch up with the publishers.
func (m *migration) restore(ctx context.Context, room limits) error {
	wayBack := scaffoldName(returning, m.name)
	if err := m.bindFanout(wayBack, m.name); err != nil {
		return err
	}
	if _, err := m.carry(ctx, m.holding.Name, m.name, StepQueueBound); err != nil {
		return err
	}
	m.step(StepRestored)
	if err := m.refill(ctx, wayBack, room); err != nil {
		return err
	}
	m.step(StepReturned)
	if err := m.checkAlarms(ctx); err != nil {
		return err
	}
	return m.removeScaffold()
}

// removeScaffold deletes the holding queue last, since that marks the migration as over.
func (m *migration) removeScaffold() error {
	err := errors.Join(m.ch.deleteExchange(scaffoldName(returning, m.name)), m.ch.deleteExchange(m.holding.Name),
		m.ch.deleteQueue(&topology.QueueObject{Name: scaffoldName(trial, m.name)}))
	if err != nil {
		return err
	}
	return m.ch.deleteQueue(m.holding)
}
