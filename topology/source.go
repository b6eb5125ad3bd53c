package topology

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// source is the text of one file.
type source struct {
	name  string
	text  string
	lines []string // split when first needed
	// anchored holds the extent of each node that has an anchor.
	anchored map[*yaml.Node]extent
}

func newSource(name string, data []byte) *source {
	// The decoder replaces what it cannot read, and so returns no error.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return &source{name: name, text: expandTabs(string(text)), anchored: map[*yaml.Node]extent{}}
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (s *source) allLines() []string {
	if s.lines == nil {
		s.lines = strings.Split(lineEnds.Replace(s.text), "\n")
	}
	return s.lines
}

// line returns a line, counted from 1, or nothing if there is no such line.
func (s *source) line(n int) string {
	if n < 1 || n > len(s.allLines()) {
		return ""
	}
	return s.lines[n-1]
}

// position turns a byte offset within a line into a Position.
func (s *source) position(line, offset int) Position {
	return Position{s.name, line, utf8.RuneCountInString(s.line(line)[:offset]) + 1}
}

var (
	leadingTabs   = regexp.MustCompile(`(?m)^\t+`)
	spaceIndented = regexp.MustCompile(`(?m)^ +[^ #\r\n]`)
)

// expandTabs makes YAML of a file that is indented with tabs throughout. Where
// other lines begin with spaces, the width of a tab is unknown, and they stay.
func expandTabs(text string) string {
	if !strings.Contains(text, "\n\t") || spaceIndented.MatchString(text) {
		return text
	}
	return leadingTabs.ReplaceAllStringFunc(text, func(tabs string) string { return strings.Repeat("  ", len(tabs)) })
}

// parse returns the documents of a file that are not empty, and whether it
// could read the whole file.
func (l *loader) parse(s *source) (roots []value, ok bool) {
	// The parser needs about 200 bytes a value, so a flood is refused before it.
	if n := strings.Count(s.text, ",") + strings.Count(s.text, "\n"); n > maxValues {
		return nil, l.spend(Position{File: s.name}, n)
	}
	documents, err := parseYAML(s.text)
	if err != nil {
		// With the unquoted patterns masked, the file's other mistakes come to light.
		if masked, found := l.maskUnquoted(s); found {
			documents, err = parseYAML(masked)
		}
	}
	if err != nil {
		l.explainSyntax(s, err)
		return nil, false
	}
	for _, node := range documents {
		root := value{loader: l, source: s, node: node, key: "the file"}
		if !l.admit(root) {
			return nil, false
		}
		if root = root.child(root.key, node); !root.empty() {
			roots = append(roots, root)
		}
	}
	return roots, true
}

func parseYAML(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

var (
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'`)
	// unquotedPattern finds a value that begins with a wildcard: * or *.word
	// anywhere, and # or #.word before the comma or bracket that it would hide.
	unquotedPattern = regexp.MustCompile(`(?:[\[,]|: |- )\s*(\*(?:\.[^\s,\]}]*)?)\s*(?:[,\]}#]|$)|(?:[\[,]|[\[{].*: )\s*(#(?:\.[^\s,\]}]*)?)\s*[,\]}]`)
	comment         = regexp.MustCompile(`(?:^|\s)#`)
	unquotedEnv     = regexp.MustCompile(`(?:^|\s)[\[{].*?(\$\{[^}]*\})`)
	yamlError       = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor   = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// blankQuoted hides quoted text from a search, and keeps every offset.
func blankQuoted(line string) string {
	return quoted.ReplaceAllStringFunc(line, func(q string) string { return strings.Repeat("_", len(q)) })
}

// maskUnquoted reports the patterns that YAML takes for an alias or a comment,
// and returns the text with their first character replaced by a harmless one.
func (l *loader) maskUnquoted(s *source) (masked string, found bool) {
	const longestLine = 4096 // each find searches the line again
	var b strings.Builder
	for i, line := range s.allLines() {
		for len(line) < longestLine && strings.ContainsAny(line, "*#") && l.errors <= maxErrors {
			bare := blankQuoted(line)
			m := unquotedPattern.FindStringSubmatchIndex(bare)
			if m == nil {
				break
			}
			start, end := max(m[2], m[4]), max(m[3], m[5])
			if comment.MatchString(bare[:start]) {
				break
			}
			l.unquoted(s.position(i+1, start), line[start:end])
			line, found = line[:start]+"_"+line[start+1:], true
		}
		b.WriteString(line + "\n")
	}
	return b.String(), found
}

func (l *loader) unquoted(at Position, pattern string) {
	reading := "an alias"
	if pattern[0] == '#' {
		reading = "a comment"
	}
	l.invalid(at, ruleUnquoted, fmt.Sprintf("YAML reads an unquoted %s as %s", pattern, reading), fmt.Sprintf("quote it: %q", pattern))
}

// explainSyntax reports a parser error, by its cause where that can be found.
func (l *loader) explainSyntax(s *source, err error) {
	at, message := Position{File: s.name, Line: 1}, err.Error()
	if m := yamlError.FindStringSubmatch(message); m != nil {
		line, _ := strconv.Atoi(m[1])
		at.Line, message = max(line, 1), m[2]
	}
	anchor := unknownAnchor.FindStringSubmatch(message)
	for i, line := range s.allLines() {
		if cause, fix, offset := lineFault(line, i+1 >= at.Line, anchor); cause != "" {
			l.invalid(s.position(i+1, offset), ruleSyntax, cause, fix)
			return
		}
	}
	if strings.HasPrefix(message, "exceeded max depth") {
		l.invalid(at, ruleLimit, fmt.Sprintf("the document nests more than %d levels deep", maxDepth), "flatten it")
		return
	}
	l.invalid(at, ruleSyntax, "this is not valid YAML: "+message,
		"check the indentation, brackets and quotes on this line and the ones after it")
}

// lineFault looks in a line for a well-known cause of a parser error. Those that
// are legal in some places count only in a suspect line.
func lineFault(line string, suspect bool, anchor []string) (cause, fix string, offset int) {
	if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
		return "the file is not UTF-8, nor UTF-16 with a byte-order mark", "save it as UTF-8",
			strings.IndexAny(line, "\x00\uFFFD")
	}
	if i := strings.IndexFunc(line, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }); i >= 0 {
		return fmt.Sprintf("the file has the control character %q", line[i]), "remove it", i
	}
	if !suspect {
		return "", "", 0
	}
	bare := blankQuoted(line)
	if m := comment.FindStringIndex(bare); m != nil {
		bare = bare[:m[0]]
	}
	if anchor != nil {
		if i := strings.Index(bare, "*"+anchor[1]); i >= 0 {
			return fmt.Sprintf("*%s is an alias, and no anchor &%[1]s comes before it", anchor[1]),
				fmt.Sprintf(`define the anchor, or quote it if it is a pattern: "*%s"`, anchor[1]), i
		}
		return "", "", 0
	}
	if i := strings.IndexByte(line, '\t'); i >= 0 && strings.Trim(line[:i], " ") == "" {
		return "this line is indented with a tab and others with spaces, so its depth is unclear", "indent it with spaces", i
	}
	if m := unquotedEnv.FindStringSubmatchIndex(bare); m != nil {
		return "inside brackets or braces, YAML misreads the braces of " + line[m[2]:m[3]], "put the whole value in quotes", m[2]
	}
	return "", "", 0
}
