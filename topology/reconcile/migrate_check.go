package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

const (
	byHand = "The safe steps are to declare a new one under another name, move its users over, and prune the old one"

	unaddressable = "the management API cannot address that name"

	pauseQueue    = "pause any program that publishes to it through the default exchange"
	pauseExchange = "pause the programs that publish to it"
)

var errAlarm = errors.New("the broker has a memory or disk alarm, and blocked publishers may have messages on the way")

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
	stand := holdingQueue(wanted, nil)
	for _, policy := range d.policies.on(stand) {
		for _, key := range []string{"message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"} {
			if limit, ok := policy.Definition[key].(int64); ok && limit >= 0 {
				return fmt.Sprintf("policy %q would set %s on %s, which holds the messages meanwhile: narrow the policy's pattern",
					policy.Name, key, stand.Name)
			}
		}
	}
	return ""
}

func (d *comparison) exchangeRefusal(name string) string {
	old := d.have.exchanges[name]
	if !slices.Contains([]routing.Kind{routing.Direct, routing.Topic, routing.Fanout, routing.Headers}, old.Type) {
		return fmt.Sprintf("an exchange of type %s may hold messages or state of its own. %s", old.Type, byHand)
	}
	live := &d.live.Objects
	for _, need := range dependences(live.Queues, live.Exchanges, slices.Concat(live.Policies, d.policies.regular)) {
		if need.exchange == name && !isScaffold(need.name) {
			return fmt.Sprintf("%s %s passes messages on to it, and those would be lost while it is replaced. %s", need.kind, need.name, byHand)
		}
	}
	fed := slices.ContainsFunc(live.Bindings, func(b topology.BindingObject) bool { return b.ToExchange && b.Destination == name })
	for _, p := range live.Policies {
		if fed && p.Definition[arg.Alternate] != nil {
			return fmt.Sprintf("policy %q may give it an alternate exchange, which its stand-in would lack. %s", p.Name, byHand)
		}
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

func limitsOf(settings map[string]any) limits {
	limit := func(argument string) int64 {
		if n, ok := settings[argument].(int64); ok {
			return n
		}
		return math.MaxInt64
	}
	return limits{limit(arg.MaxLength), limit(arg.MaxBytes)}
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
		backlog := counts[c.Name].total()
		c.Messages = new(backlog + counts[scaffoldName(holding, c.Name)].total())
		if c.Differences == nil || c.Refusal != "" {
			continue
		}
		room := limitsOf(d.policies.settings(c.queue))
		var bytes int64
		if room.bytes < math.MaxInt64 && backlog > 0 {
			stats, err := r.stats(ctx, c.Name)
			if err != nil {
				return err
			}
			bytes = stats.Bytes
		}
		if err := cmp.Or(room.check(int64(backlog), bytes), checkFeeders(feeders[c.Name], counts)); err != nil {
			c.Refusal = "it cannot be migrated yet, because " + err.Error()
		}
	}
	return nil
}

func (r *Reconciler) checkAlarms(ctx context.Context) error {
	alarmed, err := r.api.Alarmed(ctx)
	if alarmed {
		return errAlarm
	}
	return err
}
