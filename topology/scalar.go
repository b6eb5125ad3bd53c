package topology

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// text returns a scalar as it is spelt, with its variables expanded.
func (v value) text() (string, bool) {
	switch {
	case !v.present():
		return "", false
	case v.node.Kind != yaml.ScalarNode:
		v.rejectShape("a single value", "write one value, in quotes if it has brackets or a colon")
		return "", false
	case v.empty() && v.node.Value == "":
		if !v.hidesPattern(v.node.Line, commentAsValue) {
			v.reject(v.key+" has no value", "give it one, or remove it")
		}
		return "", false
	case v.empty():
		v.reject(v.key+" is null", fmt.Sprintf("give it a value, or write %q in quotes if that is meant", v.node.Value))
		return "", false
	case v.refusesCurlyQuotes():
		return "", false
	}
	return v.expandVariables()
}

// refusesCurlyQuotes reports a scalar that is quoted as a word processor does it.
func (v value) refusesCurlyQuotes() bool {
	first, size := utf8.DecodeRuneInString(v.node.Value)
	last, _ := utf8.DecodeLastRuneInString(v.node.Value[size:])
	if v.node.Style != 0 || !strings.ContainsRune("“”„‘’", first) || !strings.ContainsRune("“”‘’", last) {
		return false
	}
	v.reject("YAML takes these curly quotes for part of the text", "write straight quotes, in their place or around them")
	return true
}

var (
	commentAsValue = regexp.MustCompile(`[:-]\s+(#(?:\.[^\s,\]}]*)?)(?:\s*[,\]}]|\s*$|\s+#)`)
	commentAsItem  = regexp.MustCompile(`(?:[\[,]|^)\s*(#\.[^\s,\]}]+|#)\s*[,\]]|[\[,]\s*(#\.[^\s,\]}]+|#)\s*$`)
	variable       = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\})?`)
)

// hidesPattern reports a comment on a line that was meant as a pattern.
func (v value) hidesPattern(line int, form *regexp.Regexp) bool {
	text := v.source.shortLine(line)
	if !strings.Contains(text, "#") {
		return false
	}
	bare := blankQuoted(text)
	if !strings.Contains(bare, "#") {
		return false
	}
	m := form.FindStringSubmatchIndex(bare)
	if m == nil {
		return false
	}
	start, end := max(m[2], m[len(m)-2]), max(m[3], m[len(m)-1])
	if strings.Contains(bare[:start], " #") {
		return false
	}
	v.loader.unquoted(v.source.position(line, start), text[start:end])
	return true
}

func (v value) expandVariables() (string, bool) {
	if !strings.Contains(v.node.Value, "${") {
		return v.node.Value, true
	}
	ok := true
	text := variable.ReplaceAllStringFunc(v.node.Value, func(match string) string {
		m := variable.FindStringSubmatch(match)
		content, set := os.LookupEnv(m[1])
		switch {
		case match == "$${":
			return "${"
		case m[1] == "":
			v.loader.invalid(v.position(), ruleVariable, "this ${ does not begin a variable",
				"write ${NAME} or ${NAME:-default}, or $${ for the two characters themselves")
		case content == "" && m[2] != "":
			return strings.TrimPrefix(m[2], ":-")
		case !set:
			v.loader.invalid(v.position(), ruleVariable, fmt.Sprintf("the environment variable %s is not set", m[1]),
				fmt.Sprintf("set it, or give a default: ${%s:-value}", m[1]))
		case v.loader.spend(v.position(), len(content)/bytesPerValue):
			return content
		}
		ok = false
		return ""
	})
	return text, ok
}

// is reports whether the value is a given keyword, such as unset.
func (v value) is(keyword string) bool {
	if !v.isScalar() {
		return false
	}
	text, _ := v.text()
	return fold(text) == keyword
}

// shortText returns a text that AMQP must carry as a short string.
func (v value) shortText() string {
	text, _ := v.text()
	return v.short(text)
}

func (v value) short(text string) string {
	if len(text) > maxName {
		v.reject(fmt.Sprintf("%s is %d bytes long, and AMQP allows %d", v.key, len(text), maxName), "shorten it")
		return ""
	}
	return text
}

// name returns a short text that must not be empty.
func (v value) name() string {
	text, ok := v.text()
	if ok && text == "" {
		v.reject(v.key+" is empty", "give it a name")
	}
	return v.short(text)
}

// choice returns the choice that the value spells, in any case, or nothing.
func (v value) choice(choices ...string) string {
	text, ok := v.text()
	if !ok {
		return ""
	}
	if i := slices.IndexFunc(choices, func(c string) bool { return fold(c) == fold(text) }); i >= 0 {
		return choices[i]
	}
	v.reject(fmt.Sprintf("%s cannot be %q", v.key, text), v.loader.suggestAmong(text, choices))
	return ""
}

var truths = map[string]bool{"true": true, "yes": true, "on": true, "y": true, "false": false, "no": false, "off": false, "n": false}

func (v value) boolean(otherwise bool) bool {
	text, ok := v.text()
	if !ok {
		return otherwise
	}
	truth, ok := truths[fold(text)]
	if !ok {
		v.reject(fmt.Sprintf("%s cannot be %q", v.key, text), "write true or false")
		return otherwise
	}
	return truth
}

// integer reads a decimal number, so 010 is ten. It returns 0 for a wrong one.
func (v value) integer(least, most int64) int64 {
	text, ok := v.text()
	if !ok {
		return 0
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	if err != nil || n < least || n > most {
		fix := fmt.Sprintf("write a whole number from %d to %d", least, most)
		if most == math.MaxInt64 {
			fix = fmt.Sprintf("write a whole number, %d or more", least)
		}
		v.reject(fmt.Sprintf("%s cannot be %q", v.key, text), fix)
		return 0
	}
	return n
}

// parsed reads the value with a parser whose error says what is wrong.
func parsed[T any](v value, parse func(string) (T, error), example string) (result T, ok bool) {
	text, ok := v.text()
	if !ok {
		return result, false
	}
	result, err := parse(text)
	if err != nil {
		v.reject(v.key+": "+err.Error(), "write it like "+v.key+": "+example)
	}
	return result, err == nil
}

// duration reads a span that the broker can store: whole milliseconds, up to ten years.
func (v value) duration(least time.Duration) time.Duration {
	d, ok := parsed(v, ParseDuration, "30s")
	if ok && (d < least || d > maxTTL || d%time.Millisecond != 0) {
		v.reject(fmt.Sprintf("%s cannot be %s", v.key, FormatDuration(d)),
			fmt.Sprintf("write whole milliseconds, from %s to %s", FormatDuration(least), FormatDuration(maxTTL)))
		return 0
	}
	return d
}

// texts reads a list of names or patterns, making sure that YAML hid none.
func (v value) texts() []value {
	if v.empty() {
		return nil
	}
	items := v.list()
	if v.node.Kind == yaml.ScalarNode && v.node.Style == 0 && strings.Contains(v.node.Value, ", ") {
		v.reject(fmt.Sprintf("%s could be one text with commas or a list", v.key), "put a list in brackets, or one text in quotes")
	}
	if v.node.Kind == yaml.SequenceNode && v.node.Style&yaml.FlowStyle != 0 {
		last := v.node.Line
		if len(items) > 0 {
			last = v.node.Content[len(items)-1].Line
		}
		if !strings.Contains(v.source.shortLine(last), "]") {
			last++
		}
		for line := v.node.Line; line <= last; line++ {
			v.hidesPattern(line, commentAsItem)
		}
	}
	return items
}
