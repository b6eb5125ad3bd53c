package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

const (
	// watchTime is how long an object must be without traffic to count as paused.
	watchTime = 3 * time.Second
	// statsLag is how long the statistics database may take to show a publish.
	statsLag = 15 * time.Second
	// headerExpiration keeps a message's expiration from running in the holding queue.
	headerExpiration = "amqproute-expiration"
)

// tally counts messages and the bytes of their bodies.
type tally struct{ messages, bytes int64 }

func (m *migration) note(t *tally, d *amqp.Delivery) {
	t.messages++
	t.bytes += int64(len(d.Body))
	m.largest = max(m.largest, int64(len(d.Body)))
}

// envelope keeps the headers that a retry would drop: they say why a parked
// message is dead, and how long a delayed one has yet to wait.
func envelope(exchange string, d *amqp.Delivery) *outbox.Envelope {
	wire.Restore(d)
	p := wire.Copy(d)
	maps.Copy(p.Headers, d.Headers)
	delete(p.Headers, "x-delivery-count")
	delete(p.Headers, "x-acquired-count")
	return &outbox.Envelope{Exchange: exchange, Key: d.RoutingKey, Publishing: p}
}

func (m *migration) toHolding(d *amqp.Delivery) *outbox.Envelope {
	m.note(&m.taken, d)
	e := envelope(m.holding.Name, d)
	if d.Expiration != "" {
		e.Headers[headerExpiration] = d.Expiration
	}
	wire.Spill(&e.Publishing, m.box.FrameLimit())
	return e
}

func (m *migration) fromHolding(exchange string, d *amqp.Delivery) *outbox.Envelope {
	m.note(&m.returned, d)
	e := envelope(exchange, d)
	expiration, _ := e.Headers[headerExpiration].(string)
	e.Expiration = cmp.Or(d.Expiration, expiration)
	delete(e.Headers, headerExpiration)
	return m.fitToReturn(e)
}

// drain makes one pass over a queue, and reports step once it has moved any.
func (m *migration) drain(job move.Job, step Step) (moved int, err error) {
	job.Progress = func(counts move.Counts) {
		if counts.Moved > 0 && step != "" {
			m.step(step)
			step = ""
		}
	}
	if m.moving.Err() != nil {
		return 0, context.Cause(m.moving)
	}
	counts, err := move.Drain(m.moving, m.reader, m.box, job)
	if err != nil && m.moving.Err() != nil {
		err = context.Cause(m.moving)
	}
	return counts.Moved, err
}

// held counts all of a queue's messages. For a quorum queue, zero proves
// something only from countLag after the last arrival.
func (m *migration) held(ctx context.Context, queue string) (int, error) {
	for start := time.Now(); time.Since(start) < max(m.opts.DrainTimeout, countLag); {
		counts, err := m.countNamed(ctx, []string{queue})
		if n := counts[queue]; err != nil || !n.unknown {
			return n.total(), err
		}
		if !broker.Sleep(ctx, pollInterval) {
			return 0, ctx.Err()
		}
	}
	return 0, fmt.Errorf("the broker gives no counts for %s", queue)
}

// empty moves the old queue's messages to the holding queue, and returns once
// its consumers hold none either and no more are arriving. The vigil stays
// subscribed on ch.
func (m *migration) empty(ctx context.Context, ch *channel, old *topology.QueueObject) (*vigil, error) {
	if !broker.Sleep(ctx, routingPause) {
		return nil, ctx.Err()
	}
	now, err := m.ch.inspect(m.name)
	if err != nil {
		return nil, err
	}
	v := &vigil{migration: m, window: watchTime, least: math.MaxInt}
	// A single active consumer gets every message, and so works the backlog off itself.
	if old.Arguments[arg.SingleActive] == true && now.Consumers > 0 {
		var watch arrivalWatch
		watch, err = m.chooseArrivalWatch(ctx, old, m.d.live.BrokerVersion)
		if v.blind = watch == byStatistics; watch == byTakingOver {
			err = m.awaitBacklog(ctx)
		}
	} else {
		err = m.moveBacklog(now.Messages)
	}
	if err != nil {
		return nil, err
	}
	if old.Type != topology.Classic || v.blind {
		v.window = countLag
	}
	if v.sentry, err = postSentry(ch, m.name, !v.blind); err != nil {
		return nil, err
	}
	return v, v.keep(ctx)
}

// An arrivalWatch is a way to see whether messages still arrive in a queue whose
// single active consumer gets them all.
type arrivalWatch int

const (
	byStatistics arrivalWatch = iota + 1 // the broker's count of publishes
	byTakingOver                         // as a consumer of higher priority, to which a quorum queue hands over
)

var errCannotWatch = errors.New("its single active consumer hides what still arrives, and the broker keeps no statistics to show it: " +
	"stop its consumers for the migration")

func (r *Reconciler) chooseArrivalWatch(ctx context.Context, old *topology.QueueObject, version string) (arrivalWatch, error) {
	counted, err := r.api.CountsPublishes(ctx)
	if counted {
		return byStatistics, nil
	} else if err != nil && !errors.Is(err, ErrDenied) {
		return 0, err
	}
	if old.Type != topology.Quorum || version == "" || strings.HasPrefix(version, "3.") {
		return 0, errCannotWatch
	}
	return byTakingOver, nil
}

// awaitBacklog waits while the old queue's own consumer takes its ready messages.
func (m *migration) awaitBacklog(ctx context.Context) error {
	for least, lastProgress := math.MaxInt, time.Now(); ; {
		now, err := m.ch.inspect(m.name)
		if err != nil || now.Messages == 0 {
			return err
		}
		if now.Messages < least {
			least, lastProgress = now.Messages, time.Now()
		}
		if time.Since(lastProgress) > m.opts.DrainTimeout {
			return fmt.Errorf("its single active consumer has not worked off the last %d messages in %s: "+
				"stop its consumers, or raise the drain timeout", now.Messages, m.opts.DrainTimeout)
		}
		if !broker.Sleep(m.moving, pollInterval) {
			return cmp.Or(ctx.Err(), context.Cause(m.moving))
		}
	}
}

// moveBacklog moves the old queue's ready messages to the holding queue.
func (m *migration) moveBacklog(ready int) error {
	job := move.Job{Queue: m.name, Visit: func(d *amqp.Delivery) move.Step { return move.Step{To: m.toHolding(d)} }}
	// Messages that consumers put back during a pass push as many out of its reach.
	for pass, step := 0, StepEmptying; pass < maxTries && ready > 0; pass, step = pass+1, "" {
		if _, err := m.drain(job, step); err != nil {
			return err
		}
		now, err := m.ch.inspect(m.name)
		if err != nil {
			return err
		}
		ready = now.Messages
	}
	return m.newRoom.check(m.taken.messages, m.taken.bytes)
}

// A vigil watches a queue that has no bindings and no backlog left.
type vigil struct {
	*migration
	*sentry
	// window is how long nothing may have arrived before a count of zero is believed.
	window time.Duration
	// blind is set if arrivals show only in the broker's statistics.
	blind bool

	start, lastArrival, lastProgress time.Time
	least                            int
	published                        int64
}

// keep moves on whatever still arrives, together with what other consumers put back.
func (v *vigil) keep(ctx context.Context) (err error) {
	v.start = time.Now()
	v.lastArrival, v.lastProgress = v.start, v.start
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for done := false; !done && err == nil; {
		select {
		case d, ok := <-v.deliveries:
			err = v.receive(&d, ok)
		case <-ticker.C:
			done, err = v.look(ctx)
		case <-v.moving.Done():
			err = context.Cause(v.moving)
		}
	}
	return err
}

func (v *vigil) receive(d *amqp.Delivery, subscribed bool) error {
	if !subscribed {
		return cmp.Or(context.Cause(v.moving), errors.New("the queue or the connection is gone"))
	}
	if err := v.box.Publish(v.moving, *v.toHolding(d)); err != nil {
		return cmp.Or(context.Cause(v.moving), err)
	}
	if err := d.Ack(false); err != nil || d.Redelivered {
		return err
	}
	v.lastArrival = time.Now()
	if d.Exchange == "" && !v.blind {
		return errStillArriving
	}
	return nil
}

// look reports whether the queue is proved empty.
func (v *vigil) look(ctx context.Context) (bool, error) {
	if v.blind {
		stats, err := v.stats(ctx, v.name)
		if err != nil {
			return false, err
		}
		if n, _ := stats.Counters["publish"].(int64); n != v.published && time.Since(v.start) > statsLag {
			return false, errStillArriving
		} else if n != v.published {
			v.published, v.lastArrival = n, time.Now()
		}
	}
	if time.Since(v.lastArrival) < 2*pollInterval { // a program may have bound the queue again
		if _, err := v.carry(ctx, v.name, v.holding.Name, ""); err != nil {
			return false, err
		}
	}
	if time.Since(v.lastArrival) < v.window {
		if time.Since(v.lastProgress) > v.opts.DrainTimeout+statsLag+v.window {
			return false, errors.New("messages keep arriving although it has no bindings")
		}
		return false, nil
	}
	held, err := v.held(ctx, v.name)
	if err != nil || held == 0 {
		return true, err
	}
	if held < v.least {
		v.least, v.lastProgress = held, time.Now()
	}
	if time.Since(v.lastProgress) > v.opts.DrainTimeout {
		return false, fmt.Errorf("%d of its messages stayed with consumers, or could not be dead-lettered, for %s: "+
			"let the consumers finish or stop them, or raise the drain timeout", held, v.opts.DrainTimeout)
	}
	return false, nil
}
