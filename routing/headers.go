package routing

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
)

// HeaderRule is what a binding asks of a message at a headers exchange.
type HeaderRule struct {
	// Any is set if one header is enough. Otherwise all must match.
	Any bool
	// Names lists the arguments that are compared, sorted. Skipped lists the
	// x- arguments that are not, because x-match does not end in -with-x.
	Names, Skipped []string

	values map[string]any
}

// NewHeaderRule reads the arguments of a binding.
func NewHeaderRule(arguments map[string]any) HeaderRule {
	mode, _ := arguments["x-match"].(string)
	rule := HeaderRule{Any: strings.HasPrefix(mode, "any"), values: arguments}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		switch {
		case name == "x-match":
		case strings.HasPrefix(name, "x-") && !strings.HasSuffix(mode, "-with-x"):
			rule.Skipped = append(rule.Skipped, name)
		default:
			rule.Names = append(rule.Names, name)
		}
	}
	return rule
}

// Matches reports whether a message with these headers passes the binding.
func (r *HeaderRule) Matches(headers map[string]any) bool {
	for _, name := range r.Names {
		if r.holds(name, headers) == r.Any {
			return r.Any
		}
	}
	return !r.Any
}

func (r *HeaderRule) holds(name string, headers map[string]any) bool {
	got, present := headers[name]
	want := r.values[name]
	if !present || want == nil { // a void value asks only for presence
		return present
	}
	return sameValue(want, got)
}

// scalar is a header value reduced to what the broker compares: integers of
// any width are alike, but 1, 1.0, "1" and true all differ. The zero scalar
// stands for any other value.
type scalar struct {
	kind reflect.Kind
	text string
	bits uint64
}

func scalarOf(value any) scalar {
	if b, ok := value.([]byte); ok {
		return scalar{kind: reflect.String, text: string(b)}
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.String:
		return scalar{kind: reflect.String, text: v.String()}
	case v.Kind() == reflect.Bool && v.Bool():
		return scalar{kind: reflect.Bool, bits: 1}
	case v.Kind() == reflect.Bool:
		return scalar{kind: reflect.Bool}
	case v.CanInt():
		return scalar{kind: reflect.Int, bits: uint64(v.Int())}
	case v.CanUint():
		return scalar{kind: reflect.Int, bits: v.Uint()}
	case v.CanFloat():
		return scalar{kind: reflect.Float64, bits: math.Float64bits(v.Float())}
	}
	return scalar{}
}

func sameValue(want, got any) bool {
	if s := scalarOf(want); s != (scalar{}) {
		return s == scalarOf(got)
	}
	a, b := reflect.ValueOf(want), reflect.ValueOf(got)
	if a.Kind() == reflect.Slice && b.Kind() == reflect.Slice {
		if a.Len() != b.Len() {
			return false
		}
		for i := range a.Len() {
			if !sameValue(a.Index(i).Interface(), b.Index(i).Interface()) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(want, got)
}

// headerIndex finds the bindings of a headers exchange from the headers of a
// message, so that a lookup does not visit every binding.
type headerIndex struct {
	always     []int32 // bindings with nothing to compare
	candidates map[header][]candidate
}

type header struct {
	name  string
	value scalar
}

type candidate struct {
	binding int32
	rule    *HeaderRule
}

func newHeaderIndex(bindings []Binding, ids []int32) *headerIndex {
	rules := make([]HeaderRule, len(ids))
	uses := map[header]int{}
	for i, id := range ids {
		rules[i] = NewHeaderRule(bindings[id].Arguments)
		for _, name := range rules[i].Names {
			uses[rules[i].header(name)]++
		}
	}
	index := &headerIndex{candidates: make(map[header][]candidate, len(ids))}
	for i, id := range ids {
		rule, names := &rules[i], rules[i].Names
		switch {
		case rule.Any:
		case len(names) == 0:
			index.always = append(index.always, id)
		default: // all must match, so the rarest one is enough to find the binding
			names = []string{slices.MinFunc(names, func(a, b string) int {
				return uses[rule.header(a)] - uses[rule.header(b)]
			})}
		}
		for _, name := range names {
			h := rule.header(name)
			index.candidates[h] = append(index.candidates[h], candidate{id, rule})
		}
	}
	return index
}

func (r *HeaderRule) header(name string) header {
	return header{name, scalarOf(r.values[name])}
}

func (x *headerIndex) appendMatches(dst []int32, headers map[string]any) []int32 {
	dst = append(dst, x.always...)
	for name, value := range headers {
		for _, h := range [...]header{{name, scalarOf(value)}, {name: name}} {
			for _, c := range x.candidates[h] {
				if c.rule.Matches(headers) {
					dst = append(dst, c.binding)
				}
			}
		}
	}
	return dst
}
