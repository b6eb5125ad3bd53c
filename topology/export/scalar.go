package export

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A field is a key with its value, already written as YAML.
type field struct{ key, value string }

type fields []field

func (fs *fields) add(key, value string) { *fs = append(*fs, field{key, value}) }

func (fs *fields) addIf(wanted bool, key, value string) {
	if wanted {
		fs.add(key, value)
	}
}

func (fs *fields) addTable(key string, table map[string]any) {
	fs.addIf(len(table) > 0, key, value(table))
}

func (fs fields) flow() string {
	pairs := make([]string, len(fs))
	for i, f := range fs {
		pairs[i] = f.key + ": " + f.value
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func flow[T any](items []T, write func(T) string) string {
	written := make([]string, len(items))
	for i, item := range items {
		written[i] = write(item)
	}
	return "[" + strings.Join(written, ", ") + "]"
}

func flowList(texts []string) string { return flow(texts, text) }

var (
	plainWord = regexp.MustCompile(`^\pL[\pL\pN_./-]*$`)
	// keyword matches the words that some version of YAML takes for something else.
	keyword = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|true|false|null)$`)
)

// quoted writes a text so that YAML reads back exactly that. Go's escapes are all YAML's too.
func quoted(s string) string {
	if plainWord.MatchString(s) && !keyword.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}

// text is quoted for a value, where the loader would expand a variable.
func text(s string) string { return quoted(strings.ReplaceAll(s, "${", "$${")) }

// value writes an argument, keeping its type.
func value(v any) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case string:
		return text(v)
	case float64:
		return float(v)
	case []any:
		return flow(v, value)
	case map[string]any:
		var fs fields
		for _, name := range slices.Sorted(maps.Keys(v)) {
			fs.add(quoted(name), value(v[name]))
		}
		return fs.flow()
	}
	return fmt.Sprint(v)
}

// float writes a number so that neither YAML nor JSON takes it for a whole one.
func float(f float64) string {
	mantissa, exponent, scientific := strings.Cut(strconv.FormatFloat(f, 'g', -1, 64), "e")
	if !strings.Contains(mantissa, ".") {
		mantissa += ".0"
	}
	if scientific {
		return mantissa + "e" + exponent
	}
	return mantissa
}
