package topology

import (
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'`)
	// unquotedPattern finds a value that begins with a wildcard: * or *.word
	// anywhere, and # or #.word before the comma or bracket that it would hide.
	unquotedPattern = regexp.MustCompile(`(?:[\[,]|: |- )\s*(\*(?:\.[^\s,\]}]*)?)\s*(?:[,\]}#]|$)|(?:[\[,]|[\[{].*: )\s*(#(?:\.[^\s,\]}]*)?)\s*[,\]}]`)
	comment         = regexp.MustCompile(`(?:^|\s)#`)
	unquotedEnv     = regexp.MustCompile(`(?:^|\s)[\[{].*?(\$\{[^}]*\})`)
	oddSpace        = regexp.MustCompile(`(?:^ *-?|:)([^\P{Zs} ])`)
	yamlError       = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor   = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// blankQuoted hides quoted text from a search, and keeps every offset.
func blankQuoted(line string) string {
	return quoted.ReplaceAllStringFunc(line, func(q string) string { return strings.Repeat("_", len(q)) })
}

// maskUnquoted reports the patterns that YAML takes for an alias or a comment,
// and returns the lines with their first character replaced by a harmless one.
func (l *loader) maskUnquoted(s *source) (masked []string, found bool) {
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
		masked = append(masked, line)
	}
	return masked, found
}

func (l *loader) unquoted(at Position, pattern string) {
	reading := "an alias"
	if pattern[0] == '#' {
		reading = "a comment"
	}
	l.invalid(at, ruleUnquoted, fmt.Sprintf("YAML reads an unquoted %s as %s", pattern, reading), fmt.Sprintf("quote it: %q", pattern))
}

// explainSyntax reports a parser error, by its cause where that can be found.
func (l *loader) explainSyntax(s *source, masked []string, err error) {
	at, message := Position{File: s.name, Line: 1}, err.Error()
	if m := yamlError.FindStringSubmatch(message); m != nil {
		line, _ := strconv.Atoi(m[1])
		at.Line, message = max(line, 1), m[2]
	}
	fix := "check the indentation, brackets and quotes on this line and the ones after it"
	if message == "did not find expected key" || message == "did not find expected '-' indicator" {
		at.Line, fix = firstBadLine(masked, at.Line, err), "line it up with the entries before it, and check its quotes and brackets"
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
	l.invalid(at, ruleSyntax, "this is not valid YAML: "+message, fix)
}

// firstBadLine finds the line at which a block goes wrong. The parser names only
// the start of the block, which may be thousands of lines earlier.
func firstBadLine(lines []string, start int, err error) int {
	const mostLines = 50_000 // each step of the search parses the file again
	if len(lines) > mostLines || start > len(lines) {
		return start
	}
	return start + sort.Search(len(lines)-start, func(i int) bool {
		_, partErr := parseYAML(strings.Join(lines[:start+i], "\n"))
		return partErr != nil && partErr.Error() == err.Error()
	})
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
	if strings.HasPrefix(line, "```") {
		return "this line is a Markdown code fence", "remove it, and the one that pairs with it", 0
	}
	bare := blankQuoted(line)
	if m := comment.FindStringIndex(bare); m != nil {
		bare = bare[:m[0]]
	}
	if m := oddSpace.FindStringSubmatchIndex(bare); m != nil { // the parser trips over it only on a later line
		return "this is a non-breaking or wide space, which YAML takes for a letter", "replace it with a plain space", m[2]
	}
	if !suspect {
		return "", "", 0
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
