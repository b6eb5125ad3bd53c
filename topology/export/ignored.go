package export

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// importedKeys holds the keys that RabbitMQ's import reads in the entries of each list.
var importedKeys = map[string][]string{
	"vhosts":    {"name", "metadata"},
	"exchanges": {"name", "vhost", "type", "durable", "auto_delete", "internal", "arguments"},
	"queues":    {"name", "vhost", "durable", "auto_delete", "exclusive", "arguments"},
	"bindings":  {"source", "vhost", "destination", "destination_type", "routing_key", "arguments"},
	"policies":  {"name", "vhost", "pattern", "apply-to", "priority", "definition"},
}

var separators = strings.NewReplacer("_", "", "-", "")

// meantKey returns the known key of which key is another spelling, if there is one.
func meantKey(key string, known []string) (string, bool) {
	if slices.Contains(known, key) {
		return "", false
	}
	for _, candidate := range known {
		if strings.EqualFold(separators.Replace(key), separators.Replace(candidate)) {
			return candidate, true
		}
	}
	return "", false
}

// dropMisspeltKeys returns the file without keys such as Durable or apply_to, and a
// note on each. The import passes over them, whereas Go's decoder ignores case.
func dropMisspeltKeys(data []byte, sections map[string]json.RawMessage) (cleaned []byte, notes []string) {
	found := map[string]bool{}
	drop := func(object map[string]json.RawMessage, known []string, where string) (dropped bool) {
		for key := range object {
			if meant, ok := meantKey(key, known); ok {
				found[fmt.Sprintf("RabbitMQ's import ignores the key %q%s, and so does this file: it reads only %q.", key, where, meant)] = true
				delete(object, key)
				dropped = true
			}
		}
		return dropped
	}
	drop(sections, topologyLists, "")
	for list, known := range importedKeys {
		var entries []map[string]json.RawMessage
		if json.Unmarshal(sections[list], &entries) != nil {
			continue // the decoding proper says what is wrong
		}
		changed := false
		for _, e := range entries {
			changed = drop(e, known, " in "+list) || changed
		}
		if changed {
			sections[list], _ = json.Marshal(entries) // they are valid JSON, as just decoded
		}
	}
	if len(found) > 0 {
		data, _ = json.Marshal(sections)
	}
	return data, slices.Sorted(maps.Keys(found))
}

// ignoredSettings has a note for each thing that the file says about the vhost and
// that the import, whose result is live, does not bring about.
func (d *definitions) ignoredSettings(live *reconcile.Live) (notes []string) {
	types := map[string]topology.QueueType{}
	for _, q := range live.Objects.Queues {
		types[q.Name] = q.Type
	}
	belongs := func(vhost string) bool { return vhost == live.VHost || vhost == "" }
	var mistyped, exclusive, untyped, keyless []object
	for _, q := range d.Queues {
		if !belongs(q.VHost) {
			continue
		}
		if q.Type != "" && word(q.Type) != string(types[q.Name]) {
			mistyped = append(mistyped, queue(q.Name))
		}
		if q.Exclusive {
			exclusive = append(exclusive, queue(q.Name))
		}
		if q.Arguments[arg.QueueType] == nil {
			untyped = append(untyped, queue(q.Name))
		}
	}
	for _, b := range d.Bindings {
		if belongs(b.VHost) && b.RoutingKey == nil && *b.Source != "" {
			keyless = append(keyless, object{reconcile.Kind(word(b.DestinationType)), b.Destination})
		}
	}
	note := func(objects []object, text string) {
		if len(objects) > 0 {
			notes = append(notes, text+": "+some(objects)+".")
		}
	}
	note(mistyped, `RabbitMQ's import ignores a queue's "type" and reads only the argument x-queue-type, so these have another type than it names`)
	note(exclusive, `RabbitMQ's import makes no queue exclusive, so these are ordinary queues`)
	note(keyless, `RabbitMQ's import gives a binding without a routing_key the key "undefined", as it has on`)
	stated := word(cmp.Or(d.vhost(live.VHost).DefaultQueueType, d.Metadata.DefaultQueueType, d.DefaultQueueType))
	if applied := string(cmp.Or(live.Objects.DefaultQueueType, topology.Classic)); stated != "" && stated != undefined && stated != applied {
		note(untyped, fmt.Sprintf("RabbitMQ's import reads default_queue_type only in the metadata of an entry of vhosts, so %q is not applied to", stated))
	}
	return notes
}
