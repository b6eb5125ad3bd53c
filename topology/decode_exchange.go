package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

var (
	exchangeKeys = []string{"type", "durable", "auto_delete", "internal", "alternate", "arguments", "external", "bindings", "ignore"}
	bindingKeys  = []string{"exchange", "keys", "match", "headers", "arguments", "ignore"}

	exchangeTypes = []string{"direct", "topic", "fanout", "headers"}
	matchModes    = []string{"all", "any", "all-with-x", "any-with-x"}
)

// unset withholds an argument that a default would otherwise send.
const unset = "unset"

func (l *loader) decodeExchange(e entry) *Exchange {
	m := e.mapping("an exchange", exchangeKeys)
	builtin, isBuiltin := builtinKind(e.key)
	x := &Exchange{
		Origin:     m.origin(e.name.position()),
		Name:       e.key,
		Type:       builtin,
		Durable:    m.get("durable").boolean(true),
		AutoDelete: m.get("auto_delete").boolean(false),
		Internal:   m.get("internal").boolean(false),
		External:   m.get("external").boolean(false) || isBuiltin,
	}
	if v := m.get("type"); v.present() {
		if x.Type = decodeKind(v); isBuiltin && x.Type != builtin && x.Type != "" {
			v.reject(fmt.Sprintf("%s is built in, and its type is %s", x.Name, builtin), "remove the type")
		}
	} else if !x.External {
		e.lacks(fmt.Sprintf("exchange %q needs a type", x.Name), "add type: direct, topic, fanout or headers")
	}
	arguments := newArguments(m.get("arguments"), &x.Origin)
	if v := m.get("alternate"); v.present() {
		arguments.set(arg.Alternate, v, v.shortText())
	}
	x.Arguments = arguments.table
	x.Alternate, _ = x.Arguments[arg.Alternate].(string)
	x.Bindings = l.decodeBindings(m.get("bindings"), &x.Origin)
	l.topology.exchanges[x.Name] = x
	return x
}

func builtinKind(name string) (routing.Kind, bool) {
	i := slices.IndexFunc(builtinExchanges, func(e routing.Exchange) bool { return e.Name == name })
	if i < 0 {
		return "", false
	}
	return builtinExchanges[i].Kind, true
}

// decodeKind reads an exchange type. Those of plugins begin with x-.
func decodeKind(v value) routing.Kind {
	if text, _ := v.text(); strings.HasPrefix(text, "x-") {
		return routing.Kind(v.short(text))
	}
	return routing.Kind(v.choice(exchangeTypes...))
}

// decodeBindings returns one binding for each key of each entry, without repeats.
func (l *loader) decodeBindings(list value, owner *Origin) []*Binding {
	type identity struct{ exchange, key, arguments string }
	var bindings []*Binding
	seen := map[identity]bool{}
	for _, v := range list.list() {
		m := v.mapping("a binding", bindingKeys)
		template := Binding{Origin: m.origin(v.position()), Exchange: m.require(v, "a binding", "exchange", "NAME").name()}
		template.ignored = append(template.ignored, owner.ignored...)
		template.Arguments = decodeBindingArguments(m, &template.Origin)
		arguments := ""
		if len(template.Arguments) > 0 {
			arguments = fingerprint(template.Arguments)
		}
		for _, key := range decodeKeys(m.get("keys")) {
			b := template
			if key.present() {
				b.Position, b.Key = key.position(), key.shortText()
			}
			id := identity{b.Exchange, b.Key, arguments}
			if !seen[id] && l.spend(b.Position, len(b.Arguments)) && l.spendObjects(b.Position, 1) && l.spendWords(b.Position, b.Key) {
				seen[id] = true
				bindings = append(bindings, &b)
			}
		}
	}
	return bindings
}

// fingerprint returns a text that is equal for equal free-form values, and
// that tells 1 from 1.0.
func fingerprint(v any) string {
	var parts []string
	switch v := v.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, fmt.Sprintf("%q:%s", name, fingerprint(v[name])))
		}
	case []any:
		for _, item := range v {
			parts = append(parts, fingerprint(item))
		}
	default:
		return fmt.Sprintf("%T(%#[1]v)", v)
	}
	return fmt.Sprintf("%T%s", v, parts)
}

// decodeKeys returns at least one value. Without keys, that is the absent one,
// which reads as the empty key.
func decodeKeys(v value) []value {
	if v.empty() {
		return []value{v}
	}
	errors := v.loader.errors
	keys := v.texts()
	if len(keys) == 0 && errors == v.loader.errors {
		v.reject("keys is empty, so nothing would be bound", `list the keys, or write [""] for the empty key`)
	}
	return keys
}

func decodeBindingArguments(m mapping, o *Origin) map[string]any {
	arguments := newArguments(m.get("arguments"), o)
	for _, header := range m.get("headers").entries() {
		arguments.set(header.name.short(header.key), header.value, header.free(false))
	}
	if v := m.get("match"); v.present() && !v.is(unset) {
		arguments.set(arg.Match, v, v.choice(matchModes...))
	}
	return arguments.table
}

// arguments gathers an object's table from its raw arguments and from the keys
// that stand for one. It records the position of each under the argument's name.
type arguments struct {
	table  map[string]any
	origin *Origin
}

func newArguments(raw value, o *Origin) *arguments {
	a := &arguments{origin: o}
	for _, e := range raw.entries() {
		a.set(e.name.short(e.key), e.name, e.free(false))
	}
	return a
}

func (a *arguments) set(name string, from value, content any) {
	if _, taken := a.table[name]; taken {
		from.loader.duplicate(name, from.position(), a.origin.at(argumentKey(name)))
		return
	}
	if len(a.table) == maxArguments {
		from.loader.invalid(a.origin.Position, ruleLimit, fmt.Sprintf("there are more than %d arguments and headers here", maxArguments), "use fewer")
		return
	}
	if a.table == nil {
		a.table = map[string]any{}
	}
	a.table[name] = content
	a.origin.values = append(a.origin.values, namedPosition{argumentKey(name), from.position()})
}

// argumentKey is the key under which an Origin holds an argument's position.
func argumentKey(name string) string { return "arguments." + name }
