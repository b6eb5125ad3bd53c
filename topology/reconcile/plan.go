package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
)

// Action is what has to happen to one object.
type Action string

// The actions.
const (
	// Create adds an object that the broker lacks.
	Create Action = "create"
	// Update changes a policy in place, or finishes a change of a hash exchange's weights.
	Update Action = "update"
	// Migrate replaces a queue or an exchange, whose settings the broker cannot change.
	Migrate Action = "migrate"
	// Missing marks an external object that its owner has not declared.
	Missing Action = "missing"
	// Remove deletes an object that is not in the topology.
	Remove Action = "remove"
	// Keep leaves an object alone although it is not in the topology.
	Keep Action = "keep"
)

// Kind is a kind of broker object.
type Kind string

// The kinds.
const (
	VHost    Kind = "vhost"
	Exchange Kind = "exchange"
	Queue    Kind = "queue"
	Binding  Kind = "binding"
	Policy   Kind = "policy"
)

// Flag is a permission that a change needs, named as on the command line.
type Flag string

// The flags. Each stands for the field of [ApplyOptions] with the same name.
const (
	FlagMigrate       Flag = "--migrate"
	FlagPruneBindings Flag = "--prune-bindings"
	FlagPrune         Flag = "--prune"
)

// Plan is the difference between a topology and a live vhost.
type Plan struct {
	VHost string `json:"vhost"`
	// Changes is the drift: what is missing or different, extra bindings on the
	// topology's queues, and generated objects that it no longer implies.
	Changes []Change `json:"changes"`
	// Extra is everything else that the vhost holds and the topology does not.
	Extra []Change `json:"extra,omitempty"`
	// Hazards describes the policies that would drop messages from the topology's
	// queues, less those that it accepts. Apply refuses while there are any.
	Hazards []string `json:"hazards,omitempty"`
	// Warnings holds what is worth knowing and stops nothing.
	Warnings []string `json:"warnings,omitempty"`
}

// Change is one object in which the broker and the topology differ.
type Change struct {
	Action Action `json:"action"`
	Kind   Kind   `json:"kind"`
	// Name is the object's name, or a binding's destination.
	Name string `json:"name"`
	// Type is the type of a queue or an exchange.
	Type string `json:"type,omitempty"`
	// Binding is set if Kind is Binding.
	Binding *Link `json:"binding,omitempty"`
	// Generated is set for what amqproute adds to the file, such as retry queues.
	Generated bool `json:"generated,omitempty"`
	// Differences is set for Update and Migrate.
	Differences []Difference `json:"differences,omitempty"`
	// Needs is the flag without which Apply does not make the change.
	Needs Flag `json:"needs,omitempty"`
	// Messages is what a queue that is to be migrated or removed now holds. It
	// is nil if the broker gives no count.
	Messages *int `json:"messages,omitempty"`
	// Note says why an object is kept, or what a migration asks of its users.
	Note string `json:"note,omitempty"`
	// Refusal says why the change cannot be made as things stand, and what to do.
	Refusal string `json:"refusal,omitempty"`
	// Unsupported is set with a Refusal that the broker's version, plugins or
	// limits cause. Only a change to the file or to the broker lifts it.
	Unsupported bool `json:"unsupported,omitempty"`
	// Reroutes names the hash exchanges that will send some keys to other queues
	// than before, because of this change.
	Reroutes []string `json:"reroutes,omitempty"`

	claim claim // to an object that is not in the topology

	// The wanted object according to Kind, or the live one if none is wanted.
	exchange *topology.ExchangeObject
	queue    *topology.QueueObject
	binding  *topology.BindingObject
	policy   *topology.PolicyObject
}

// Link says where a binding comes from and what it matches.
type Link struct {
	Source     string         `json:"source"`
	ToExchange bool           `json:"to_exchange,omitempty"`
	Key        string         `json:"key"`
	Arguments  map[string]any `json:"arguments,omitempty"`
}

// Difference is one setting with its two values, written as in YAML. A value
// is empty where the setting is absent.
type Difference struct {
	Setting string `json:"setting"`
	Live    string `json:"live"`
	Wanted  string `json:"wanted"`
}

// Plan reads the broker and compares it with the topology. It changes nothing,
// and needs only the management tag. Unlike [Diff], it also counts the messages
// in each queue that would be migrated or removed, and marks the changes that
// the broker's version, plugins or limits rule out.
func (r *Reconciler) Plan(ctx context.Context) (*Plan, error) {
	if r.topo == nil {
		return nil, errNoTopology
	}
	live, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	c := compare(r.topo, live)
	if err := r.checkSupport(ctx, c); err != nil {
		return nil, err
	}
	if err := r.weighMigrations(ctx, c); err != nil {
		return nil, err
	}
	if _, err := r.keepQueuesInUse(ctx, c); err != nil {
		return nil, err
	}
	return c.plan.withLeftoversAsDrift(), nil
}

// Drifted reports whether anything is missing from the broker or different
// there, an extra binding on one of the topology's queues included.
func (p *Plan) Drifted() bool { return len(p.Changes) > 0 }

// Migrations returns the changes that replace a queue or an exchange.
func (p *Plan) Migrations() []Change {
	return filter(p.Changes, func(c Change) bool { return c.Action == Migrate })
}

// Unsupported describes each change that the broker cannot make, with the reason.
func (p *Plan) Unsupported() []string {
	var reasons []string
	for _, c := range p.Changes {
		if c.Unsupported {
			reasons = append(reasons, c.Object()+": "+c.Refusal)
		}
	}
	return reasons
}

// all yields the changes and then the extra objects, to be edited in place.
func (p *Plan) all(yield func(*Change) bool) {
	for _, changes := range [][]Change{p.Changes, p.Extra} {
		for i := range changes {
			if !yield(&changes[i]) {
				return
			}
		}
	}
}

// removals returns the objects of a kind that are still to be removed.
func (p *Plan) removals(kind Kind) []*Change {
	return filter(slices.Collect(p.all), func(c *Change) bool { return c.Action == Remove && c.Kind == kind })
}

// keep withdraws a removal.
func (c *Change) keep(why string) { c.Action, c.Needs, c.Note, c.Reroutes = Keep, "", why, nil }

// unsupported refuses a change that the broker cannot make.
func (c *Change) unsupported(why string) { c.Refusal, c.Unsupported = why, true }

// Object names the object, as in "queue mail" or "binding tasks -> mail (key mail.#)".
func (c Change) Object() string {
	if c.Binding == nil {
		return string(c.Kind) + " " + c.Name
	}
	text := "binding " + c.Binding.Source + " -> "
	if c.Binding.ToExchange {
		text += "exchange "
	}
	var matches []string
	if c.Binding.Key != "" {
		matches = append(matches, "key "+c.Binding.Key)
	}
	if len(c.Binding.Arguments) > 0 {
		matches = append(matches, "arguments "+spell(c.Binding.Arguments))
	}
	if matches == nil {
		return text + c.Name
	}
	return text + c.Name + " (" + strings.Join(matches, ", ") + ")"
}

// String describes the change in one line.
func (c Change) String() string {
	text := string(c.Action) + " " + c.Object()
	if len(c.Differences) == 0 {
		return text
	}
	settings := make([]string, len(c.Differences))
	for i, d := range c.Differences {
		settings[i] = d.String()
	}
	return text + ": " + strings.Join(settings, ", ")
}

// String reads as in "x-message-ttl 30000 -> 60000".
func (d Difference) String() string {
	orUnset := func(value string) string {
		if value == "" {
			return "(unset)"
		}
		return value
	}
	return fmt.Sprintf("%s %s -> %s", d.Setting, orUnset(d.Live), orUnset(d.Wanted))
}
