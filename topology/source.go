package topology

import (
	"errors"
	"io"
	"regexp"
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
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	// Joining files leaves the byte-order mark of each at the start of a line.
	text := strings.ReplaceAll(string(decoded), "\n"+byteOrderMark, "\n")
	return &source{name: name, text: expandTabs(text), anchored: map[*yaml.Node]extent{}}
}

const (
	longestLine   = 4096
	byteOrderMark = "\uFEFF"
)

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

// shortLine is line, but returns nothing for a line that no person wrote. Many
// values share such a line, and reading it for each would take quadratic time.
func (s *source) shortLine(n int) string {
	if line := s.line(n); len(line) <= longestLine {
		return line
	}
	return ""
}

// position turns a byte offset within a line into a Position.
func (s *source) position(line, offset int) Position {
	return Position{s.name, line, utf8.RuneCountInString(s.line(line)[:offset]) + 1}
}

// positionAt is position for a byte offset within the text.
func (s *source) positionAt(offset int) Position {
	before := lineEnds.Replace(s.text[:offset])
	return s.position(strings.Count(before, "\n")+1, len(before)-strings.LastIndexByte(before, '\n')-1)
}

var (
	leadingTabs       = regexp.MustCompile(`(?m)^\t+`)
	spaceIndented     = regexp.MustCompile(`(?m)^ +[^ \t#\r\n]`)
	tabsBeforeNothing = regexp.MustCompile(`(?m)^[ \t]*\t[ \t]*(#|\r?$)`)
)

// expandTabs makes YAML of a file that is indented with tabs throughout. Where
// other lines begin with spaces, the width of a tab is unknown, and they stay.
func expandTabs(text string) string {
	if !strings.Contains(text, "\t") {
		return text
	}
	if text = tabsBeforeNothing.ReplaceAllString(text, "$1"); spaceIndented.MatchString(text) {
		return text
	}
	return leadingTabs.ReplaceAllStringFunc(text, func(tabs string) string { return strings.Repeat("  ", len(tabs)) })
}

// parse returns the documents of a file that are not empty, and whether it
// could read the whole file.
func (l *loader) parse(s *source) (roots []value, ok bool) {
	if values := estimate(s.text); l.full || l.values+values > maxValues {
		return nil, l.spend(Position{File: s.name}, values)
	}
	if i := strings.Index(s.text, byteOrderMark); i >= 0 {
		l.invalid(s.positionAt(i), ruleSyntax, "there is an invisible byte-order mark here, as when a file with no final line break is joined to another",
			"put a line break in its place, or keep the files apart and give each with -f")
		return nil, false
	}
	documents, err := parseYAML(s.text)
	if err != nil {
		// With the unquoted patterns masked, the file's other mistakes come to light.
		masked, found := l.maskUnquoted(s)
		if found {
			documents, err = parseYAML(strings.Join(masked, "\n"))
		}
		if err != nil {
			l.explainSyntax(s, masked, err)
			return nil, false
		}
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
