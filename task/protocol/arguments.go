package protocol

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
)

// Arguments are a task's positional and keyword arguments, undecoded.
type Arguments struct {
	Args   []Value
	Kwargs map[string]Value
}

// parameter is a field of a struct that stands for a function's parameters.
type parameter struct {
	name     string
	optional bool
	typ      reflect.Type
}

var parameterCache sync.Map // reflect.Type to []parameter

// parameters lists the fields of t in order. It reports false if t stands for one value instead.
func parameters(t reflect.Type) ([]parameter, bool) {
	if cached, ok := parameterCache.Load(t); ok {
		list, _ := cached.([]parameter)
		return list, true
	}
	if t = indirect(t); t.Kind() != reflect.Struct || decodesItself(t) {
		return nil, false
	}
	var list []parameter
	var named [][]int // embedded fields that are not flattened
	for _, f := range reflect.VisibleFields(t) {
		tag := f.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		inside := func(index []int) bool { return len(index) < len(f.Index) && slices.Equal(index, f.Index[:len(index)]) }
		if f.Anonymous && name == "" && indirect(f.Type).Kind() == reflect.Struct || slices.ContainsFunc(named, inside) {
			continue
		}
		if f.Anonymous {
			named = append(named, f.Index)
		}
		if f.IsExported() && tag != "-" {
			list = append(list, parameter{
				name: cmp.Or(name, f.Name), typ: f.Type,
				optional: f.Type.Kind() == reflect.Pointer || strings.Contains(options, "omit"),
			})
		}
	}
	parameterCache.Store(t, list)
	return list, true
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// NewArguments encodes the input of a task. A struct becomes keyword
// arguments, and any other value the one positional argument.
func NewArguments[T any](in T) (a Arguments, err error) {
	if raw, ok := any(in).(Arguments); ok {
		return raw, nil
	}
	data, err := Marshal(in)
	if err != nil {
		return a, fmt.Errorf("cannot encode the arguments: %w", err)
	}
	if _, ok := parameters(reflect.TypeFor[T]()); !ok {
		return Arguments{Args: []Value{data}}, nil
	}
	if string(data) != "{}" {
		err = json.Unmarshal(data, &a.Kwargs)
	}
	return a, err
}

// PartialArguments is NewArguments without the first field of the struct,
// which a workflow fills with the result of the step before.
func PartialArguments[T any](in T) (Arguments, error) {
	list, _ := parameters(reflect.TypeFor[T]())
	if len(list) == 0 {
		return Arguments{}, fmt.Errorf("%w: a %s has no first field for the previous result", ErrArguments, reflect.TypeFor[T]())
	}
	a, err := NewArguments(in)
	delete(a.Kwargs, list[0].name)
	return a, err
}

// Bind decodes arguments into a T, as Python binds them to parameters.
//
// A struct takes positional arguments in the order of its fields, and keyword
// arguments by their JSON names. A field is required unless it is a pointer or
// is tagged omitempty or omitzero. A lone object that has the struct's fields
// fills the whole struct, so that a step can take what the one before returned.
//
// Any other type takes the one argument. A slice also takes all positional
// arguments, a map all keyword arguments, and Arguments takes both as they are.
func Bind[T any](a Arguments) (in T, err error) {
	if raw, ok := any(&in).(*Arguments); ok {
		*raw = a
		return in, nil
	}
	t := reflect.TypeFor[T]()
	var data Value
	if list, ok := parameters(t); ok {
		data, err = a.object(list)
	} else {
		data, err = a.single(t)
	}
	if err == nil {
		err = Unmarshal(data, &in)
	}
	if err != nil {
		return in, fmt.Errorf("%w %s: %w", ErrArguments, t, err)
	}
	return in, nil
}

func (a Arguments) single(t reflect.Type) (Value, error) {
	isList := t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8
	switch {
	case isList && len(a.Kwargs) == 0 && (len(a.Args) != 1 || !startsWith(a.Args[0], '[') && !isNull(a.Args[0])):
		return json.Marshal(a.Args)
	case t.Kind() == reflect.Map && len(a.Args) == 0:
		return json.Marshal(a.Kwargs)
	}
	all := slices.AppendSeq(slices.Clip(a.Args), maps.Values(a.Kwargs))
	if len(all) != 1 {
		return nil, fmt.Errorf("it takes 1 argument, and got %d", len(all))
	}
	return all[0], nil
}

func startsWith(v Value, c byte) bool { return bytes.HasPrefix(bytes.TrimSpace(v), []byte{c}) }

// object turns the arguments into one JSON object with a member for each parameter.
func (a Arguments) object(list []parameter) (Value, error) {
	if len(a.Args) == 1 && len(a.Kwargs) == 0 && startsWith(a.Args[0], '{') && !isTagged(a.Args[0]) {
		var whole Arguments
		if err := json.Unmarshal(a.Args[0], &whole.Kwargs); err != nil {
			return nil, err
		}
		if data, err := whole.object(list); err == nil || len(list) == 0 || !takesObject(list[0].typ) {
			return data, err
		}
	}
	values, err := a.match(list)
	if err != nil {
		return nil, err
	}
	data := []byte{'{'}
	for i, p := range list {
		switch {
		case values[i] == nil && !p.optional:
			return nil, fmt.Errorf("the argument %q is missing", p.name)
		case values[i] == nil:
			continue
		case isNull(values[i]) && !p.optional && !nullable(p.typ):
			return nil, fmt.Errorf("the argument %q is null (None), which is not a Go %s", p.name, p.typ)
		case len(data) > 1:
			data = append(data, ',')
		}
		data = append(append(append(append(data, '"'), p.name...), '"', ':'), values[i]...)
	}
	return append(data, '}'), nil
}

func takesObject(t reflect.Type) bool {
	t = indirect(t)
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Interface || decodesItself(t)
}

// match returns the value of each parameter, or nil where there is none.
func (a Arguments) match(list []parameter) ([]Value, error) {
	if len(a.Args) > len(list) {
		return nil, fmt.Errorf("it takes %d positional arguments (%s), and got %d", len(list), names(list), len(a.Args))
	}
	values := make([]Value, len(list))
	copy(values, a.Args)
	for name, value := range a.Kwargs {
		i := slices.IndexFunc(list, func(p parameter) bool { return p.name == name })
		if i < 0 { // user_id for an untagged UserID
			plain := strings.ReplaceAll(name, "_", "")
			i = slices.IndexFunc(list, func(p parameter) bool { return strings.EqualFold(p.name, plain) })
		}
		if i < 0 {
			return nil, fmt.Errorf("there is no argument %.60q; it takes (%s)", name, names(list))
		}
		if values[i] != nil {
			return nil, fmt.Errorf("the argument %q is given twice", list[i].name)
		}
		values[i] = value
	}
	return values, nil
}

func names(list []parameter) string {
	all := make([]string, len(list))
	for i, p := range list {
		all[i] = p.name
	}
	return strings.Join(all, ", ")
}

// Display returns the positional and the keyword arguments as JSON for people
// to read, each cut to a few hundred bytes.
func (a Arguments) Display() (args, kwargs string) {
	list, _ := json.Marshal(a.Args)
	object, _ := json.Marshal(a.Kwargs, json.Deterministic(true))
	return Display(list), Display(object)
}

// Display returns a value for people to read, cut to a few hundred bytes.
func Display(v Value) string {
	const most = 256
	if len(v) <= most {
		return string(v)
	}
	return strings.ToValidUTF8(string(v[:most]), "") + "..."
}
