package reconcile

import (
	"context"
	"fmt"
	"strings"

	"github.com/amqproute/amqproute/topology"
)

// Action is what has to happen to one object.
type Action string

// The actions.
const (
	// Create adds an object that the broker lacks.
	Create Action = "create"
	// Update changes a policy in place.
	Update Action = "update"
	// Migrate replaces a queue or an exchange, whose settings the broker cannot change.
	Migrate Action = "migrate"
	// Missing marks an external object that its owner has not declared.
	Missing Action = "missing"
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

// Plan is the difference between a topology and a live vhost.
type Plan struct {
	VHost   string   `json:"vhost"`
	Changes []Change `json:"changes"`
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

	// The wanted object, according to Kind.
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

// Plan reads the broker and compares it with the topology. It changes nothing.
func (r *Reconciler) Plan(ctx context.Context) (*Plan, error) {
	if r.topo == nil {
		return nil, errNoTopology
	}
	live, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	return Diff(r.topo, live), nil
}

// Drifted reports whether anything is missing from the broker or different there.
func (p *Plan) Drifted() bool { return len(p.Changes) > 0 }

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
