package management

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// withoutStats makes a list current, and several times cheaper.
const withoutStats = "?disable_stats=true"

// Exchange is a live exchange.
type Exchange struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
}

// Queue is a live queue, without its counts.
type Queue struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Exclusive  bool   `json:"exclusive"`
	Arguments  Table  `json:"arguments"`
}

// Binding is a live binding.
type Binding struct {
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"` // "queue" or "exchange"
	RoutingKey      string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
	// PropertiesKey is the broker's name for the key and arguments together.
	PropertiesKey string `json:"properties_key"`
}

// Policy is a policy or an operator policy.
type Policy struct {
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	ApplyTo    string `json:"apply-to"`
	Priority   int    `json:"priority"`
	Definition Table  `json:"definition"`
}

// Exchanges lists a vhost's exchanges, the broker's own included.
func (c *Client) Exchanges(ctx context.Context, vhost string) ([]Exchange, error) {
	return get[[]Exchange](ctx, c, path("exchanges", vhost)+withoutStats)
}

// Queues lists a vhost's queues.
func (c *Client) Queues(ctx context.Context, vhost string) ([]Queue, error) {
	return get[[]Queue](ctx, c, path("queues", vhost)+withoutStats+"&columns=name,type,durable,auto_delete,exclusive,arguments")
}

// Bindings lists a vhost's bindings, those of the default exchange included.
func (c *Client) Bindings(ctx context.Context, vhost string) ([]Binding, error) {
	return get[[]Binding](ctx, c, path("bindings", vhost))
}

// BindingsFrom lists the bindings out of the exchanges, the default one aside,
// with a request for each.
func (c *Client) BindingsFrom(ctx context.Context, vhost string, exchanges []Exchange) ([]Binding, error) {
	lists := make([][]Binding, len(exchanges))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConnections / 2)
	for i, e := range exchanges {
		if e.Name == "" {
			continue
		}
		group.Go(func() (err error) {
			lists[i], err = get[[]Binding](ctx, c, path("exchanges", vhost, e.Name, "bindings", "source"))
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(lists...), err
}

// Policies lists a vhost's policies.
func (c *Client) Policies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, path("policies", vhost))
}

// OperatorPolicies lists the policies that an operator laid over a vhost's own.
func (c *Client) OperatorPolicies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, path("operator-policies", vhost))
}

// PutPolicy creates or replaces a policy. It needs the policymaker tag.
func (c *Client) PutPolicy(ctx context.Context, vhost string, policy Policy) error {
	return put(ctx, c, path("policies", vhost, policy.Name), policy)
}

// DeletePolicy removes a policy. It needs the policymaker tag.
func (c *Client) DeletePolicy(ctx context.Context, vhost, name string) error {
	return c.remove(ctx, path("policies", vhost, name))
}

// Queue returns one queue, or an error that matches ErrNotFound.
func (c *Client) Queue(ctx context.Context, vhost, name string) (Queue, error) {
	return get[Queue](ctx, c, path("queues", vhost, name)+withoutStats)
}

// QueueBindings lists the bindings to one queue, the default exchange's included.
func (c *Client) QueueBindings(ctx context.Context, vhost, name string) ([]Binding, error) {
	return get[[]Binding](ctx, c, path("queues", vhost, name, "bindings"))
}

// DeleteBinding removes a binding that the API listed. Unlike an AMQP unbind, it
// finds one whose arguments were sent as integers of any width.
func (c *Client) DeleteBinding(ctx context.Context, vhost string, b Binding) error {
	kind := "q"
	if b.DestinationType == "exchange" {
		kind = "e"
	}
	// Bindings that differ only in such a width share one address. Two requests
	// at once would both pick the same one, and the second would fail.
	c.unbinding.Lock()
	defer c.unbinding.Unlock()
	return c.remove(ctx, path("bindings", vhost, "e", b.Source, kind, b.Destination, b.PropertiesKey))
}
