package topology

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// value is a YAML node being decoded. Its methods report what is wrong with it
// and return a zero result, so that decoding goes on. On a value that the file
// does not have, they return that result silently.
type value struct {
	loader *loader
	source *source
	node   *yaml.Node // never an alias; nil if absent
	key    string     // what messages call it
}

func (v value) child(key string, node *yaml.Node) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return value{v.loader, v.source, node, key}
}

func (v value) present() bool { return v.node != nil }

// empty reports whether the value is absent or null, as an empty section is.
func (v value) empty() bool { return v.node == nil || v.node.ShortTag() == "!!null" }

func (v value) isMapping() bool { return v.node != nil && v.node.Kind == yaml.MappingNode }

func (v value) isScalar() bool { return !v.empty() && v.node.Kind == yaml.ScalarNode }

func (v value) position() Position { return Position{v.source.name, v.node.Line, v.node.Column} }

func (v value) reject(message, fix string) {
	v.loader.invalid(v.position(), ruleInvalidValue, message, fix)
}

func (v value) rejectShape(wanted, fix string) {
	found := "a single value"
	switch v.node.Kind {
	case yaml.MappingNode:
		found = "a mapping"
	case yaml.SequenceNode:
		found = "a list"
	}
	v.reject(fmt.Sprintf("%s must be %s, not %s", v.key, wanted, found), fix)
}

// list returns the items of a list. Anything else stands for a list of one.
func (v value) list() []value {
	if v.empty() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(v.key, node)
	}
	return items
}

// entry is a key of a mapping with its value.
type entry struct {
	value
	name value // the key itself
}

// entries returns the entries of a mapping in order, followed by those that it
// merges in with << and does not set itself. Keys keep their spelling.
func (v value) entries() []entry {
	if v.empty() {
		return nil
	}
	if !v.isMapping() {
		v.rejectShape("a mapping", "write `key: value` pairs, with a space after each colon and no leading dash")
		return nil
	}
	entries := make([]entry, 0, len(v.node.Content)/2)
	seen := make(map[string]*yaml.Node, len(v.node.Content)/2)
	var merged []value
	for pair := range slices.Chunk(v.node.Content, 2) {
		name := v.child("a key", pair[0])
		key := name.node.Value
		switch first := seen[key]; {
		case name.node.Kind != yaml.ScalarNode:
			name.rejectShape("a single value", "quote it if the brackets are part of the name")
		case name.node.Tag == "!!merge":
			merged = append(merged, v.child(v.key, pair[1]).list()...)
		case first != nil:
			v.loader.duplicate(fmt.Sprintf("%q", key), name.position(), v.child(key, first).position())
		default:
			seen[key] = name.node
			entries = append(entries, entry{v.child(key, pair[1]), name})
		}
	}
	for _, other := range merged {
		for _, e := range other.entries() {
			if seen[e.key] == nil {
				seen[e.key] = e.name.node
				entries = append(entries, e)
			}
		}
	}
	return entries
}

func (l *loader) duplicate(what string, at, first Position) {
	l.invalid(at, ruleDuplicate, fmt.Sprintf("%s is defined twice: here and at %s", what, first), "keep one of them, or rename one")
}

// mapping is a YAML mapping whose keys come from a fixed set.
type mapping []entry

// mapping returns the entries with known keys, and reports the others.
func (v value) mapping(what string, known []string) mapping {
	v.key = what
	all := v.entries()
	kept := slices.DeleteFunc(all, func(e entry) bool { return !e.known(what, known) })
	if len(kept) < len(all) {
		v.loader.misspelt[v.node] = true
	}
	return kept
}

func (e entry) known(what string, known []string) bool {
	if slices.Contains(known, e.key) {
		return true
	}
	fix := e.loader.suggestAmong(e.key, known)
	switch meant := synonyms[fold(e.key)]; {
	case strings.Contains(e.key, ":"):
		fix = "put a space after the colon"
	case slices.Contains(known, meant):
		fix = fmt.Sprintf("did you mean %q?", meant)
	case strings.HasPrefix(e.key, "x-") && slices.Contains(known, "arguments"):
		fix = "put it under arguments"
	}
	e.loader.invalid(e.name.position(), ruleUnknownKey, fmt.Sprintf("%s has no key %q", what, e.key), fix)
	return false
}

// synonyms maps what other tools call a key to our name for it.
var synonyms = map[string]string{
	"routing-key": "keys", "routing-keys": "keys", "binding-key": "keys", "kind": "type", "source": "exchange",
	"args": "arguments", "message-ttl": "ttl", "x-message-ttl": "ttl", "retries": "retry", "dlx": "dead_letter",
	"dead-letter-exchange": "dead_letter", "alternate-exchange": "alternate", "prefetch-count": "prefetch", "tz": "timezone",
}

func (m mapping) get(key string) value {
	for _, e := range m {
		if e.key == key {
			return e.value
		}
	}
	return value{}
}

// origin records where an object and its values stand, and the rules it silences.
func (m mapping) origin(at Position) Origin {
	o := Origin{Position: at, values: make([]namedPosition, len(m))}
	for i, e := range m {
		o.values[i] = namedPosition{e.key, e.position()}
	}
	for _, item := range m.get("ignore").list() {
		o.ignored = append(o.ignored, item.choice(silenceable...))
	}
	return o
}

// require returns the value of a key that an object cannot do without.
func (m mapping) require(object value, what, key, example string) value {
	v := m.get(key)
	if !v.present() {
		object.lacks(what+" needs "+key, "add "+key+": "+example)
	}
	return v
}

// lacks reports a missing key, unless the object has been reported already: a
// misspelt key is one mistake, not two.
func (v value) lacks(message, fix string) {
	if v.empty() || v.isMapping() && !v.loader.misspelt[v.node] {
		v.loader.invalid(v.position(), ruleMissingKey, message, fix)
	}
}

// exclusive reports it if both of two keys are set.
func (m mapping) exclusive(a, b string) {
	if v := m.get(b); v.present() && m.get(a).present() {
		v.reject(fmt.Sprintf("%s and %s cannot be used together", a, b), "keep one of them")
	}
}
