package export

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// definitions is the part of RabbitMQ's definitions format that holds a topology.
type definitions struct {
	VHosts     []vhostDefinition     `json:"vhosts"`
	Exchanges  []exchangeDefinition  `json:"exchanges"`
	Queues     []queueDefinition     `json:"queues"`
	Bindings   []bindingDefinition   `json:"bindings"`
	Policies   []policyDefinition    `json:"policies"`
	Parameters []parameterDefinition `json:"parameters,omitempty"`
	// An export of a single vhost has that vhost's settings here. The import ignores them.
	vhostSettings
}

type vhostSettings struct {
	// The import ignores this one, and reads only that of the metadata.
	DefaultQueueType string `json:"default_queue_type,omitempty"`
	Metadata         struct {
		DefaultQueueType string `json:"default_queue_type"`
	} `json:"metadata,omitzero"`
}

type vhostDefinition struct {
	Name string `json:"name"`
	vhostSettings
}

// parameterDefinition is a runtime parameter, of which only operator policies matter here.
type parameterDefinition struct {
	Component string          `json:"component"`
	Name      string          `json:"name"`
	VHost     string          `json:"vhost"`
	Value     json.RawMessage `json:"value"`
}

const operatorPolicy = "operator_policy"

type exchangeDefinition struct {
	Name       *string          `json:"name"`
	VHost      string           `json:"vhost"`
	Type       string           `json:"type"`
	Durable    *truth           `json:"durable"`
	AutoDelete truth            `json:"auto_delete"`
	Internal   truth            `json:"internal"`
	Arguments  management.Table `json:"arguments"`
}

type queueDefinition struct {
	Name       string           `json:"name"`
	VHost      string           `json:"vhost"`
	Type       string           `json:"type,omitempty"` // which the import ignores
	Durable    *truth           `json:"durable"`
	AutoDelete truth            `json:"auto_delete"`
	Exclusive  truth            `json:"exclusive,omitempty"` // which only keeps the vhost's default type away
	Arguments  management.Table `json:"arguments"`
}

type bindingDefinition struct {
	Source          *string          `json:"source"`
	VHost           string           `json:"vhost"`
	Destination     string           `json:"destination"`
	DestinationType string           `json:"destination_type"`
	RoutingKey      *string          `json:"routing_key"`
	Arguments       management.Table `json:"arguments"`
}

type policyDefinition struct {
	Name       string           `json:"name"`
	VHost      string           `json:"vhost"`
	Pattern    *string          `json:"pattern"`
	ApplyTo    string           `json:"apply-to"`
	Priority   priority         `json:"priority"`
	Definition management.Table `json:"definition"`
}

// Definitions writes a topology, generated objects included, as a file for
// RabbitMQ's definitions import. External objects are left to their owners. If
// vhost is empty, it is the topology's, or else "/".
func Definitions(topo *topology.Topology, vhost string) ([]byte, error) {
	return DefinitionsFor(topo, vhost, "")
}

// DefinitionsFor is [Definitions] for one version of RabbitMQ, such as 4.3. See
// [topology.QueueObject.ForBroker] for what that changes.
func DefinitionsFor(topo *topology.Topology, vhost, brokerVersion string) ([]byte, error) {
	if err := topology.CheckBrokerVersion(brokerVersion); err != nil {
		return nil, err
	}
	vhost = cmp.Or(vhost, topo.VHost, "/")
	objects := topo.Objects()
	d := definitions{
		VHosts:    []vhostDefinition{{Name: vhost}},
		Exchanges: make([]exchangeDefinition, 0, len(objects.Exchanges)), Queues: make([]queueDefinition, 0, len(objects.Queues)),
		Bindings: make([]bindingDefinition, 0, len(objects.Bindings)), Policies: make([]policyDefinition, 0, len(objects.Policies)),
	}
	for _, e := range objects.Exchanges {
		if !e.External {
			d.Exchanges = append(d.Exchanges, exchangeDefinition{
				&e.Name, vhost, string(e.Type), new(truth(e.Durable)), truth(e.AutoDelete), truth(e.Internal), jsonTable(e.Arguments),
			})
		}
	}
	for _, q := range objects.Queues {
		if !q.External {
			d.Queues = append(d.Queues, queueDefinition{
				Name: q.Name, VHost: vhost, Durable: new(truth(q.Durable)), AutoDelete: truth(q.AutoDelete),
				Arguments: jsonTable(q.ForBroker(brokerVersion).Arguments),
			})
		}
	}
	for _, b := range objects.Bindings {
		d.Bindings = append(d.Bindings, bindingDefinition{&b.Source, vhost, b.Destination, string(destination(b).kind), &b.Key, jsonTable(b.Arguments)})
	}
	for _, p := range objects.Policies {
		d.Policies = append(d.Policies, policyDefinition{p.Name, vhost, &p.Pattern, p.ApplyTo, priority(p.Priority), jsonTable(p.Definition)})
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(d)
	return out.Bytes(), err
}

// jsonTable is never nil, and keeps 1.0 from being written as 1, which the broker tells apart.
func jsonTable(table map[string]any) map[string]any {
	out := make(map[string]any, len(table))
	for name, v := range table {
		out[name] = jsonValue(v)
	}
	return out
}

func jsonValue(v any) any {
	switch v := v.(type) {
	case float64:
		return json.Number(float(v))
	case map[string]any:
		return jsonTable(v)
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = jsonValue(item)
		}
		return out
	}
	return v
}
