package topology

import (
	"fmt"
	"math"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// table reads free-form arguments or headers, which the broker must be able to
// store and show again. It returns nil if there are none.
func (v value) table() map[string]any { return v.freeMapping(false) }

func (v value) freeMapping(nullable bool) map[string]any {
	entries := v.entries()
	if len(entries) == 0 {
		return nil
	}
	table := make(map[string]any, len(entries))
	for _, e := range entries {
		table[e.name.short(e.key)] = e.free(nullable)
	}
	return table
}

// free reads a value whose type the file chooses, as a string, bool, int64,
// float64, []any, map[string]any or, if nullable, nil.
func (v value) free(nullable bool) any {
	switch {
	case v.isMapping():
		if table := v.freeMapping(nullable); table != nil {
			return table
		}
		return map[string]any{}
	case v.node.Kind == yaml.SequenceNode:
		list := make([]any, len(v.node.Content))
		for i, item := range v.list() {
			list[i] = item.free(nullable)
		}
		return list
	case v.empty() && nullable:
		return nil
	}
	text, ok := v.text()
	if !ok {
		return nil
	}
	return v.typed(text)
}

var (
	leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)
	wholeNumber = regexp.MustCompile(`^[-+]?[0-9][0-9_]*$`)
)

// typed gives a scalar the type that YAML would, after variables are expanded.
// It refuses the spellings on which versions of YAML disagree.
func (v value) typed(text string) any {
	node := yaml.Node{Kind: yaml.ScalarNode, Style: v.node.Style, Value: text}
	if v.node.Style&yaml.TaggedStyle != 0 {
		node.Tag = v.node.Tag
	}
	tag, plain := node.ShortTag(), v.node.Style == 0
	truth, spellsTruth := truths[fold(text)]
	switch {
	case tag == "!!bool":
		return truth
	case plain && spellsTruth && len(text) > 1:
		v.reject(fmt.Sprintf("%s could be the text or the truth value", text), fmt.Sprintf("write %q in quotes, or %t", text, truth))
	case plain && leadingZero.MatchString(text):
		v.reject(fmt.Sprintf("%s could be a text, a decimal number or an octal one", text),
			fmt.Sprintf("write %q in quotes, or drop the leading zero", text))
	case tag == "!!int" || plain && wholeNumber.MatchString(text):
		var n int64
		if tag == "!!int" && node.Decode(&n) == nil {
			return n
		}
		v.reject(text+" does not fit in a 64-bit integer", "write it in quotes to make it a text")
	case tag == "!!float":
		var f float64
		if node.Decode(&f) == nil && !math.IsInf(f, 0) && !math.IsNaN(f) {
			return f
		}
		v.reject(text+" is not a finite number", "write it in quotes to make it a text")
	default:
		return text
	}
	return nil
}
