package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// differences collects the settings in which two objects disagree.
type differences []Difference

func (d *differences) compare(setting, live, wanted string) {
	if live != wanted {
		*d = append(*d, Difference{Setting: setting, Live: live, Wanted: wanted})
	}
}

func (d *differences) compareFlag(setting string, live, wanted bool) {
	d.compare(setting, strconv.FormatBool(live), strconv.FormatBool(wanted))
}

// compareTables looks at every entry, because the broker accepts a redeclare
// that differs in most arguments and then keeps the old ones.
func (d *differences) compareTables(live, wanted map[string]any) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(live)), maps.Keys(wanted))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		// Whether the broker stores the type as an argument depends on its version.
		if name != arg.QueueType {
			d.compare(name, spellEntry(live, name), spellEntry(wanted, name))
		}
	}
}

func exchangeDifferences(live, wanted *topology.ExchangeObject) differences {
	var d differences
	d.compare("type", string(live.Type), string(wanted.Type))
	d.compareFlag("durable", live.Durable, wanted.Durable)
	d.compareFlag("auto_delete", live.AutoDelete, wanted.AutoDelete)
	d.compareFlag("internal", live.Internal, wanted.Internal)
	d.compareTables(live.Arguments, wanted.Arguments)
	return d
}

func queueDifferences(live, wanted *topology.QueueObject) differences {
	var d differences
	d.compare("type", string(live.Type), string(wanted.Type))
	d.compareFlag("durable", live.Durable, wanted.Durable)
	d.compareFlag("auto_delete", live.AutoDelete, wanted.AutoDelete)
	d.compareTables(live.Arguments, wanted.Arguments)
	return d
}

func policyDifferences(live, wanted *topology.PolicyObject) differences {
	var d differences
	d.compare("pattern", spell(live.Pattern), spell(wanted.Pattern))
	d.compare("apply_to", live.ApplyTo, wanted.ApplyTo)
	d.compare("priority", strconv.Itoa(live.Priority), strconv.Itoa(wanted.Priority))
	d.compareTables(live.Definition, wanted.Definition)
	return d
}

// bindingID is equal for two bindings that route alike.
type bindingID struct {
	source, destination, key, arguments string
	toExchange                          bool
}

func identify(b *topology.BindingObject) bindingID {
	id := bindingID{source: b.Source, destination: b.Destination, key: b.Key, toExchange: b.ToExchange}
	if len(b.Arguments) > 0 {
		id.arguments = spell(b.Arguments)
	}
	return id
}

func spellEntry(table map[string]any, name string) string {
	if value, ok := table[name]; ok {
		return spell(value)
	}
	return ""
}

// void is how the management API shows an argument that has no value.
const void = "undefined"

// spell writes a value so that two are spelled alike exactly if the management
// API cannot tell them apart. So 1, 1.0 and "1" all differ.
func spell(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return spell(void)
	case string:
		return strconv.Quote(v)
	case float64:
		text := strconv.FormatFloat(v, 'g', -1, 64)
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return text
	case []any:
		for _, item := range v {
			parts = append(parts, spell(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		if len(v) == 0 {
			return "[]" // as some versions show an empty table
		}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, strconv.Quote(name)+": "+spell(v[name]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}
