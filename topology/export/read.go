package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// The limits of a definitions file. docs/export.md states them.
const (
	maxDefinitions = 64 << 20
	maxJSONValues  = 2_000_000
)

// ErrWhichVHost means that the definitions hold several vhosts and none was
// chosen, or that they do not hold the chosen one.
var ErrWhichVHost = errors.New("choose a vhost")

var (
	standardExchanges = []string{"amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.rabbitmq.trace", "amq.topic"}
	// numericArguments may be written 500.0 or "500" by a script, and can only mean 500.
	numericArguments = []string{arg.TTL, arg.Expires, arg.MaxLength, arg.MaxBytes, arg.MaxPriority, arg.DeliveryLimit}
	topologyLists    = []string{"vhosts", "exchanges", "queues", "bindings", "policies"}
)

// ReadDefinitions reads one vhost from a RabbitMQ definitions file of up to 64
// MiB. vhost may be empty if only one has any content.
func ReadDefinitions(r io.Reader, vhost string) (Source, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxDefinitions+1))
	if err != nil {
		return Source{}, err
	}
	if len(data) > maxDefinitions {
		return Source{}, fmt.Errorf("it is larger than %d MiB: export one vhost at a time", maxDefinitions>>20)
	}
	// A decoded value takes far more room than its text, so a flood is refused first.
	if bytes.Count(data, []byte(","))+bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) > maxJSONValues {
		return Source{}, fmt.Errorf("it has more than %d values: export one vhost at a time", maxJSONValues)
	}
	var d definitions
	var sections map[string]json.RawMessage
	if err := cmp.Or(checkText(data), json.Unmarshal(data, &sections)); err != nil {
		return Source{}, explainJSON(data, err)
	}
	data, misspelt := dropMisspeltKeys(data, sections)
	if err := json.Unmarshal(data, &d); err != nil {
		return Source{}, explainJSON(data, err)
	}
	if d.VHosts == nil && d.Exchanges == nil && d.Queues == nil && d.Bindings == nil && d.Policies == nil {
		return Source{}, fmt.Errorf("it is no definitions file: it has none of %s", strings.Join(topologyLists, ", "))
	}
	if err := d.check(); err != nil {
		return Source{}, err
	}
	used := d.usedVHosts()
	if vhost, err = d.choose(vhost, used); err != nil {
		return Source{}, err
	}
	leftOut := otherContent(sections)
	if others := slices.DeleteFunc(used, func(name string) bool { return name == vhost }); len(others) > 0 {
		leftOut = append(leftOut, "other vhosts ("+quoteAll(others)+")")
	}
	live := d.live(vhost)
	return Source{Live: live, NameVHost: vhost != "/", LeftOut: leftOut, Notes: append(misspelt, d.ignoredSettings(live)...)}, nil
}

func quoteAll(names []string) string { return strings.Trim(flow(names, strconv.Quote), "[]") }

// usedVHosts returns the vhosts that have content, in order.
func (d *definitions) usedVHosts() []string {
	used := map[string]bool{}
	for _, e := range d.Exchanges {
		used[e.VHost] = true
	}
	for _, q := range d.Queues {
		used[q.VHost] = true
	}
	for _, b := range d.Bindings {
		used[b.VHost] = true
	}
	for _, p := range d.Policies {
		used[p.VHost] = true
	}
	delete(used, "") // an export of a single vhost names none
	return slices.Sorted(maps.Keys(used))
}

func (d *definitions) choose(vhost string, names []string) (string, error) {
	listed := vhost != "" && slices.ContainsFunc(d.VHosts, func(v vhostDefinition) bool { return v.Name == vhost })
	switch {
	case len(names) == 0 || slices.Contains(names, vhost) || listed:
		return cmp.Or(vhost, "/"), nil
	case len(names) == 1 && vhost == "":
		return names[0], nil
	}
	return "", fmt.Errorf("%w: the file holds %s", ErrWhichVHost, quoteAll(names))
}

// live returns what a broker would hold after importing the vhost.
func (d *definitions) live(vhost string) *reconcile.Live {
	belongs := func(name string) bool { return name == vhost || name == "" }
	var o topology.Objects
	if given := word(d.vhost(vhost).Metadata.DefaultQueueType); given != undefined {
		o.DefaultQueueType = topology.QueueType(given)
	}
	types := o.Resolver()
	for _, e := range d.Exchanges {
		if belongs(e.VHost) && *e.Name != "" && !strings.HasPrefix(*e.Name, "amq.") {
			o.Exchanges = append(o.Exchanges, topology.ExchangeObject{
				Name: *e.Name, Type: routing.Kind(word(e.Type)), Arguments: e.Arguments,
				Durable: e.Durable == nil || bool(*e.Durable), AutoDelete: bool(e.AutoDelete), Internal: bool(e.Internal),
			})
		}
	}
	for _, q := range d.Queues {
		if belongs(q.VHost) {
			o.Queues = append(o.Queues, q.object(types))
		}
	}
	for _, b := range d.Bindings {
		if belongs(b.VHost) && *b.Source != "" {
			o.Bindings = append(o.Bindings, topology.BindingObject{
				Source: *b.Source, Destination: b.Destination, ToExchange: word(b.DestinationType) == "exchange",
				Key: *cmp.Or(b.RoutingKey, new(undefined)), Arguments: b.Arguments,
			})
		}
	}
	for _, p := range slices.Backward(d.Policies) { // of two with one name, an import keeps the last
		if belongs(p.VHost) {
			o.Policies = append(o.Policies, p.object())
		}
	}
	for _, parameter := range slices.Backward(d.Parameters) {
		p := policyDefinition{Name: parameter.Name}
		if parameter.Component == operatorPolicy && belongs(parameter.VHost) && json.Unmarshal(parameter.Value, &p) == nil && p.Pattern != nil {
			o.OperatorPolicies = append(o.OperatorPolicies, p.object())
		}
	}
	o.OperatorPolicies = firstOfEach(o.OperatorPolicies, func(p topology.PolicyObject) string { return p.Name })
	o.Exchanges = firstOfEach(o.Exchanges, func(e topology.ExchangeObject) string { return e.Name })
	o.Queues = firstOfEach(o.Queues, func(q topology.QueueObject) string { return q.Name })
	o.Policies = firstOfEach(o.Policies, func(p topology.PolicyObject) string { return p.Name })
	o.Bindings = firstOfEach(o.Bindings, func(b topology.BindingObject) string {
		return strings.Join([]string{b.Source, b.Key, value(b.Arguments), destination(b).String()}, "\x00")
	})
	return &reconcile.Live{VHost: vhost, Objects: o, Builtin: standardExchanges}
}

// undefined is what the import makes of some values that a file leaves out.
const undefined = "undefined"

// vhost returns a vhost's entry, which is zero if the file has none.
func (d *definitions) vhost(name string) vhostDefinition {
	if i := slices.IndexFunc(d.VHosts, func(v vhostDefinition) bool { return v.Name == name }); i >= 0 {
		return d.VHosts[i]
	}
	return vhostDefinition{}
}

func (p policyDefinition) object() topology.PolicyObject {
	return topology.PolicyObject{
		Name: p.Name, Pattern: *p.Pattern, ApplyTo: cmp.Or(word(p.ApplyTo), "all"), Priority: int(p.Priority), Definition: p.Definition,
	}
}

func (q queueDefinition) object(resolver *topology.Resolver) topology.QueueObject {
	o := topology.QueueObject{Name: q.Name, Durable: q.Durable == nil || bool(*q.Durable), AutoDelete: bool(q.AutoDelete), Arguments: q.Arguments}
	for _, name := range numericArguments {
		if n, ok := wholeNumber(fmt.Sprint(q.Arguments[name])); ok {
			o.Arguments[name] = n
		}
	}
	switch argument, _ := q.Arguments[arg.QueueType].(string); {
	case argument != "" && argument != undefined:
		o.Type = topology.QueueType(word(argument))
	case o.Durable && !o.AutoDelete && !bool(q.Exclusive): // only these follow the vhost's default
		o.Type = resolver.Queue(topology.QueueObject{}).Type.Value
	default:
		o.Type = topology.Classic
	}
	return o
}

// firstOfEach sorts by name, and keeps the first of those that share one.
func firstOfEach[T any](items []T, name func(T) string) []T {
	first := make(map[string]T, len(items))
	for _, item := range slices.Backward(items) {
		first[name(item)] = item
	}
	items = items[:0]
	for _, key := range slices.Sorted(maps.Keys(first)) {
		items = append(items, first[key])
	}
	return items
}

// otherContent counts the file's other lists. Parameters count by their
// component, which tells a shovel from a federation upstream.
func otherContent(sections map[string]json.RawMessage) []string {
	counts := map[string]int{}
	for name, content := range sections {
		var entries []struct{ Component string }
		if slices.Contains(topologyLists, strings.ToLower(name)) || json.Unmarshal(content, &entries) != nil {
			continue
		}
		for _, e := range entries {
			if e.Component == operatorPolicy { // the exporter counts those of the vhost
				continue
			}
			counts[strings.ReplaceAll(strings.TrimSpace(e.Component+" "+name), "_", " ")]++
		}
	}
	var lists []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		lists = append(lists, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return lists
}
