package export

import (
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/printable"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// An entry is a named object of the file.
type entry struct {
	object
	fields   fields
	bindings []binding
}

// A binding is the keys that share a source and arguments.
type binding struct {
	source string
	keys   []string
	byKey  bool // the source routes by key, so even an empty one is written
	rest   fields
}

func (x *exporter) render(f *folding) *document {
	bindings, undefined := x.groupBindings(f)
	sections := map[reconcile.Kind][]entry{}
	add := func(o object, fs fields) {
		if _, folded := f.owners[o]; !folded && x.omitted[o] == "" {
			fs.addIf(len(x.ignores[o]) > 0, "ignore", flowList(x.ignores[o]))
			sections[o.kind] = append(sections[o.kind], entry{o, fs, bindings[o]})
		}
	}
	for _, e := range x.Live.Objects.Exchanges {
		add(exchange(e.Name), exchangeFields(e))
	}
	for _, name := range x.Live.Builtin {
		if len(bindings[exchange(name)]) > 0 {
			add(exchange(name), fields{{"external", "true"}})
		}
	}
	for _, q := range x.Live.Objects.Queues {
		add(queue(q.Name), queueFields(q, f, x.deadLettersByPolicy(q, f)))
	}
	for _, o := range undefined {
		add(o, fields{{"external", "true"}})
	}
	for _, p := range x.Live.Objects.Policies {
		add(object{reconcile.Policy, p.Name}, policyFields(p))
	}

	doc := &document{notes: x.notes(f, undefined)}
	doc.line("# Exported from vhost " + quoted(x.Live.VHost) + ".")
	for _, note := range doc.notes {
		doc.line("# " + printable.Line(note))
	}
	doc.line("version: 1")
	if x.NameVHost {
		doc.line("vhost: " + text(x.Live.VHost))
	}
	doc.section("exchanges", sections[reconcile.Exchange])
	doc.section("queues", sections[reconcile.Queue])
	doc.section("policies", sections[reconcile.Policy])
	if len(x.accepted) > 0 {
		doc.line("")
		doc.line("accept_hazards:")
	}
	for _, c := range x.accepted {
		doc.line("  - " + fields{{"operator_policy", text(c.Policy)}, {"key", c.Key}}.flow())
	}
	if f.maxDelay > 0 {
		doc.line("")
		doc.line("delayed_delivery: {max: " + topology.FormatDuration(f.maxDelay) + "}")
	}
	return doc
}

// groupBindings returns the bindings to write by destination, and the ends of
// them that the source does not define.
func (x *exporter) groupBindings(f *folding) (groups map[object][]binding, undefined []object) {
	kinds := map[string]routing.Kind{
		"amq.direct": routing.Direct, "amq.topic": routing.Topic, "amq.headers": routing.Headers, "amq.match": routing.Headers,
	}
	defined := map[object]bool{}
	for _, e := range x.Live.Objects.Exchanges {
		kinds[e.Name], defined[exchange(e.Name)] = e.Type, true
	}
	for _, q := range x.Live.Objects.Queues {
		defined[queue(q.Name)] = true
	}
	for _, name := range x.Live.Builtin {
		defined[exchange(name)] = slices.Contains(standardExchanges, name)
	}
	type groupID struct {
		link
		rest string
	}
	groups, places := map[object][]binding{}, map[groupID]int{}
	for _, b := range x.bindings() {
		from, to := exchange(b.Source), destination(b)
		_, fromFolded := f.owners[from]
		if _, toFolded := f.owners[to]; fromFolded || toFolded {
			continue
		}
		for _, end := range []object{from, to} {
			if !defined[end] {
				defined[end], undefined = true, append(undefined, end)
			}
		}
		kind := kinds[b.Source]
		rest := bindingFields(b, kind)
		id := groupID{link{from, to}, rest.flow()}
		place, ok := places[id]
		if !ok {
			place, places[id] = len(groups[to]), len(groups[to])
			groups[to] = append(groups[to], binding{source: b.Source, byKey: kind == routing.Direct || kind == routing.Topic, rest: rest})
		}
		groups[to][place].keys = append(groups[to][place].keys, b.Key)
	}
	return groups, undefined
}

func bindingFields(b topology.BindingObject, kind routing.Kind) (fs fields) {
	arguments := maps.Clone(b.Arguments)
	mode, _ := arguments[arg.Match].(string)
	if kind == routing.Headers && slices.Contains([]string{"all", "any", "all-with-x", "any-with-x"}, mode) {
		fs.add("match", mode)
		delete(arguments, arg.Match)
	}
	if kind == routing.Headers {
		fs.addTable("headers", arguments)
	} else {
		fs.addTable("arguments", arguments)
	}
	return fs
}

func exchangeFields(e topology.ExchangeObject) fields {
	fs := fields{{"type", text(string(e.Type))}}
	fs.addIf(!e.Durable, "durable", "false")
	fs.addIf(e.AutoDelete, "auto_delete", "true")
	fs.addIf(e.Internal, "internal", "true")
	arguments := maps.Clone(e.Arguments)
	if alternate, ok := take[string](arguments, arg.Alternate); ok {
		fs.add("alternate", text(alternate))
	}
	fs.addTable("arguments", arguments)
	return fs
}

func policyFields(p topology.PolicyObject) fields {
	fs := fields{{"pattern", text(p.Pattern)}}
	fs.addIf(p.ApplyTo != "all", "apply_to", text(p.ApplyTo))
	fs.addIf(p.Priority != 0, "priority", value(int64(p.Priority)))
	fs.add("definition", value(p.Definition))
	return fs
}

// lineWidth is where an entry gives up the one-line form, and a list of keys wraps.
const lineWidth = 110

// A document is the file's text, and which object each line belongs to.
type document struct {
	strings.Builder
	notes   []string
	objects []object
	current object
}

func (d *document) line(s string) {
	d.WriteString(s + "\n")
	d.objects = append(d.objects, d.current)
}

func (d *document) objectAt(line int) (object, bool) {
	if line < 1 || line > len(d.objects) {
		return object{}, false
	}
	return d.objects[line-1], d.objects[line-1].kind != ""
}

func (d *document) section(name string, entries []entry) {
	if len(entries) == 0 {
		return
	}
	d.line("")
	d.line(name + ":")
	for _, e := range entries {
		d.current = e.object
		d.entry(e)
	}
	d.current = object{}
}

func (d *document) entry(e entry) {
	head := "  " + quoted(e.name) + ":"
	if short := head + " " + e.fields.flow(); len(e.bindings) == 0 && len(short) <= lineWidth {
		d.line(short)
		return
	}
	d.line(head)
	for _, f := range e.fields {
		d.line("    " + f.key + ": " + f.value)
	}
	if len(e.bindings) == 1 {
		if short := "    bindings: [" + e.bindings[0].flow() + "]"; len(short) <= lineWidth {
			d.line(short)
			return
		}
	}
	if len(e.bindings) > 0 {
		d.line("    bindings:")
	}
	for _, b := range e.bindings {
		d.binding(b)
	}
}

func (b binding) flow() string {
	fs := fields{{"exchange", text(b.source)}}
	fs.addIf(b.byKey || !slices.Equal(b.keys, []string{""}), "keys", flowList(b.keys))
	return append(fs, b.rest...).flow()
}

func (d *document) binding(b binding) {
	if short := "      - " + b.flow(); len(short) <= lineWidth || len(b.keys) == 1 {
		d.line(short)
		return
	}
	d.line("      - exchange: " + text(b.source))
	for _, f := range b.rest {
		d.line("        " + f.key + ": " + f.value)
	}
	line := "        keys: [" + text(b.keys[0])
	for _, key := range b.keys[1:] {
		if len(line)+len(text(key))+3 > lineWidth {
			d.line(line + ",")
			line = "          " + text(key)
		} else {
			line += ", " + text(key)
		}
	}
	d.line(line + "]")
}
