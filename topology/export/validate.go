package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// word reads one of a fixed set of words, which may be padded or in capitals.
func word(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// A truth is a JSON boolean, which may stand in quotes.
type truth bool

func (t *truth) UnmarshalJSON(data []byte) error {
	switch word(strings.Trim(string(data), `"`)) {
	case "true":
		*t = true
	case "false", "null":
		*t = false
	default:
		return fmt.Errorf("%.40s stands where true or false is expected", data)
	}
	return nil
}

// A priority is a whole JSON number, which may stand in quotes.
type priority int

func (p *priority) UnmarshalJSON(data []byte) error {
	n, ok := wholeNumber(strings.Trim(string(data), `"`))
	if !ok && string(data) != "null" {
		return fmt.Errorf("a policy's priority is a whole number, not %.40s", data)
	}
	*p = priority(n)
	return nil
}

func wholeNumber(text string) (int64, bool) {
	f, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}

// checkText refuses what the JSON decoder would silently replace.
func checkText(data []byte) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty")
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", number)
		}
	}
	return nil
}

func explainJSON(data []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(syntax.Offset-1, 0)
		line := 1 + bytes.Count(data[:at], []byte("\n"))
		rest, marked := bytes.CutPrefix(data[at:], []byte("\uFEFF"))
		switch {
		case bytes.HasPrefix(rest, []byte("{")) && json.Valid(data[:at]):
			return fmt.Errorf("line %d begins a second JSON document, as when files are joined: export each file by itself", line)
		case marked:
			return fmt.Errorf("line %d has an invisible byte-order mark: remove it", line)
		}
		return fmt.Errorf("line %d is not JSON: %w (JSON has no comments or trailing commas, and only double quotes)", line, err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(mismatch.Field, "the whole file"), mismatch.Value)
	}
	return err
}

// check reports the first entry that a broker would not import.
func (d *definitions) check() error {
	return cmp.Or(
		firstProblem("exchanges", d.Exchanges, func(e exchangeDefinition) string {
			return cmp.Or(needs(e.Name != nil, "a name"), needs(word(e.Type) != "", "a type"), nullIn(e.Arguments))
		}),
		firstProblem("queues", d.Queues, func(q queueDefinition) string {
			return cmp.Or(needs(q.Name != "", "a name"), nullIn(q.Arguments))
		}),
		firstProblem("bindings", d.Bindings, func(b bindingDefinition) string {
			kind := word(b.DestinationType)
			return cmp.Or(needs(b.Source != nil, "a source"), needs(b.Destination != "", "a destination"), nullIn(b.Arguments),
				needs(kind == "queue" || kind == "exchange", `"queue" or "exchange" as its destination_type, not `+strconv.Quote(b.DestinationType)))
		}),
		firstProblem("policies", d.Policies, func(p policyDefinition) string {
			return cmp.Or(needs(p.Name != "", "a name"), needs(p.Pattern != nil, "a pattern"), needs(len(p.Definition) > 0, "a definition"), nullIn(p.Definition))
		}),
	)
}

func firstProblem[T any](list string, entries []T, problemOf func(T) string) error {
	for i, e := range entries {
		if problem := problemOf(e); problem != "" {
			return fmt.Errorf("entry %d of %s %s", i+1, list, problem)
		}
	}
	return nil
}

func needs(has bool, what string) string {
	if has {
		return ""
	}
	return "needs " + what
}

func nullIn(table map[string]any) string {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		if table[name] == nil {
			return fmt.Sprintf("has null for %q: give it a value, or remove it", name)
		}
	}
	return ""
}
