package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

const (
	byHand = "The safe steps are to declare a new one under another name, move its users over, and prune the old one"

	unaddressable = "the management API cannot address that name"

	// holdingLifetime is the shortest expiry that a policy may give a holding queue.
	holdingLifetime = 24 * time.Hour

	pauseQueue    = "pause any program that publishes to it through the default exchange"
	pauseExchange = "pause the programs that publish to it"
)

// addMigration records an object that differs, or whose migration was begun.
func (d *comparison) addMigration(c Change, found differences) {
	unfinished := d.unfinished(c)
	if found == nil && !unfinished {
		return
	}
	c.Action, c.Needs, c.Differences = Migrate, FlagMigrate, found
	switch {
	case found == nil:
	case c.Kind == Queue:
		c.Note, c.Refusal = pauseQueue, cmp.Or(d.queueRefusal(c.queue), d.bindingRefusal(c))
	default:
		c.Note, c.Refusal = pauseExchange, cmp.Or(d.exchangeRefusal(c.Name), d.bindingRefusal(c))
	}
	if c.Refusal != "" {
		c.Note, c.Refusal = "", "it cannot be migrated, because "+c.Refusal
	}
	if unfinished && c.Note == "" {
		c.Note = "an earlier migration is unfinished"
	} else if unfinished {
		c.Note = "an earlier migration is unfinished; " + c.Note
	}
	d.add(c)
}

func (d *comparison) queueRefusal(wanted *topology.QueueObject) string {
	old := d.have.queues[wanted.Name]
	switch {
	case old.Type == topology.Stream || wanted.Type == topology.Stream:
		return "a stream's offsets and readers cannot be carried over. " + byHand
	case !management.Addressable(old.Name):
		return unaddressable + ". " + byHand
	case old.AutoDelete:
		return "it is an auto-delete queue: stop its consumers so that it goes, and apply again"
	}
	if d.live.operatorPoliciesHidden {
		return "this user may not read the operator policies, which could drop messages meanwhile: run it as an administrator"
	}
	stand := holdingQueue(wanted, topology.QueueSettings{})
	for _, settings := range d.policies.resolver.QueueOutcomes(*stand) {
		if cause, drops := d.holdingHazard(settings); drops {
			return fmt.Sprintf("%s would set %s on %s, which holds the messages meanwhile: narrow the policy's pattern",
				cause.Where(), cause.Key, stand.Name)
		}
	}
	return ""
}

// holdingHazard returns the setting by which a holding queue could lose messages.
// A limit at which it rejects new ones loses nothing. Nor does an expiry that
// leaves time in which to finish a migration that was killed. A shorter one is a
// hazard even if the file accepts it, since a holding queue has no consumer.
func (d *comparison) holdingHazard(s topology.QueueSettings) (cause topology.Source, drops bool) {
	accepts := d.topo.Accepts
	switch {
	case s.MessageTTL.IsSet() && !accepts(s.MessageTTL.Source):
		return s.MessageTTL.Source, true
	case s.Expires.IsSet() && s.Expires.Value < holdingLifetime:
		return s.Expires.Source, true
	case s.DropsWhenFull() && !accepts(s.Overflow.Source):
		return s.Overflow.Source, true
	case s.DeliveryLimit.ByPolicy() && s.DeliveryLimit.Value >= 0 && !accepts(s.DeliveryLimit.Source):
		return s.DeliveryLimit.Source, true
	}
	return topology.Source{}, false
}

func (d *comparison) exchangeRefusal(name string) string {
	old := d.have.exchanges[name]
	if !old.Type.Predictable() {
		return fmt.Sprintf("an exchange of type %s may hold messages or state of its own. %s", old.Type, byHand)
	}
	live := &d.live.Objects
	for _, b := range live.Bindings {
		if b.Source == name && d.typeAfterApply(name) == consistentHash && !isWeight(b.Key) {
			return fmt.Sprintf("a consistent-hash exchange cannot take over the %s, whose key is no weight. %s", bindingChange(Keep, &b).Object(), byHand)
		}
	}
	for _, need := range dependences(live.Queues, live.Exchanges, slices.Concat(live.Policies, d.policies.regular)) {
		if need.exchange == name && !isScaffold(need.name) {
			return fmt.Sprintf("%s %s passes messages on to it, and those would be lost while it is replaced. %s", need.kind, need.name, byHand)
		}
	}
	fed := slices.ContainsFunc(live.Bindings, func(b topology.BindingObject) bool { return b.ToExchange && b.Destination == name })
	stand := topology.ExchangeObject{Name: scaffoldName(standIn, name), Arguments: old.Arguments}
	if own, other := d.policies.resolver.Exchange(*old).Alternate, d.policies.resolver.Exchange(stand).Alternate; fed && own.Value != other.Value {
		return fmt.Sprintf("policy %q may give it an alternate exchange that differs from its stand-in's. %s", cmp.Or(own.Policy, other.Policy), byHand)
	}
	for _, b := range d.live.exclusiveBindings {
		if b.Source == name {
			return fmt.Sprintf("only its owner could bind the exclusive queue %s again: stop that program first", b.Destination)
		}
	}
	return ""
}

// bindingRefusal looks for a binding that cannot be copied as it is.
func (d *comparison) bindingRefusal(c Change) string {
	for i := range d.live.Objects.Bindings {
		b := &d.live.Objects.Bindings[i]
		if destinationOf(b) != (objectID{c.Kind, c.Name}) && (c.Kind != Exchange || b.Source != c.Name) {
			continue
		}
		for _, value := range b.Arguments {
			if value == void && d.want.bindings[identify(b)] == nil {
				return fmt.Sprintf("the management API cannot tell a header without a value from %q in the %s: add it to the file, or remove it",
					void, bindingChange(Keep, b).Object())
			}
		}
	}
	return ""
}

// limits is how much a queue takes before it rejects or drops messages.
type limits struct{ messages, bytes int64 }

func limitsOf(settings topology.QueueSettings) limits {
	limit := func(s topology.Setting[int64]) int64 {
		if s.IsSet() {
			return s.Value
		}
		return math.MaxInt64
	}
	return limits{limit(settings.MaxLength), limit(settings.MaxBytes)}
}

// backlogRoom is the largest backlog that can pass through a queue's holding
// queue and into the new queue.
func (d *comparison) backlogRoom(wanted *topology.QueueObject) limits {
	room, holds := limitsOf(d.policies.resolver.Queue(*wanted)), limitsOf(d.policies.resolver.Queue(*holdingQueue(wanted, topology.QueueSettings{})))
	return limits{min(room.messages, holds.messages), min(room.bytes, holds.bytes)}
}

// check returns an error if a backlog is too large.
func (l limits) check(messages, bytes int64) error {
	const advice = "let consumers work it down, or raise the limit"
	if messages > l.messages {
		return fmt.Errorf("its backlog of %d messages is over the new limit of %d: %s", messages, l.messages, advice)
	}
	if bytes > l.bytes {
		return fmt.Errorf("its backlog of %d bytes is over the new limit of %d: %s", bytes, l.bytes, advice)
	}
	return nil
}

// weighMigrations counts the messages of each queue to be migrated, and refuses
// a migration that the counts show to be unsafe.
func (r *Reconciler) weighMigrations(ctx context.Context, d *comparison) error {
	queues := filter(slices.Collect(d.plan.all), func(c *Change) bool { return c.Action == Migrate && c.Kind == Queue })
	if len(queues) == 0 {
		return nil
	}
	feeders := d.possibleFeeders(names(queues))
	var asked []string
	for _, c := range queues {
		asked = append(append(asked, c.Name, scaffoldName(holding, c.Name)), feeders[c.Name]...)
	}
	counts, err := r.countNamed(ctx, asked)
	if err != nil {
		return err
	}
	for _, c := range queues {
		own, held := counts[c.Name], counts[scaffoldName(holding, c.Name)]
		if !own.unknown && !held.unknown {
			c.Messages = new(own.total() + held.total())
		}
		if c.Differences == nil || c.Refusal != "" {
			continue
		}
		obstacle, err := r.migrationObstacle(ctx, d, c, own)
		if err != nil {
			return err
		}
		if obstacle = cmp.Or(obstacle, checkFeeders(feeders[c.Name], counts)); obstacle != nil {
			c.Refusal = "it cannot be migrated yet, because " + obstacle.Error()
		}
	}
	return nil
}

// migrationObstacle says what in a queue's present state rules its migration out.
func (r *Reconciler) migrationObstacle(ctx context.Context, d *comparison, c *Change, n count) (obstacle, err error) {
	if n.unknown {
		return errors.New("the broker gives no counts for it: check that its node is up"), nil
	}
	if old := d.have.queues[c.Name]; old.Arguments[arg.SingleActive] == true && n.consumers > 0 {
		if _, err := r.chooseArrivalWatch(ctx, old, d.live.BrokerVersion); errors.Is(err, errCannotWatch) {
			return err, nil
		} else if err != nil {
			return nil, err
		}
	}
	// Without statistics, the bytes are checked as the messages are moved.
	room, bytes := d.backlogRoom(c.queue), int64(0)
	if room.bytes < math.MaxInt64 && n.total() > 0 {
		stats, err := r.stats(ctx, c.Name)
		if err != nil {
			return nil, err
		} else if stats.Bytes != nil {
			bytes = *stats.Bytes
		}
	}
	return room.check(int64(n.total()), bytes), nil
}
