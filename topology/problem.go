package topology

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/amqproute/amqproute/internal/printable"
)

// Severity says whether a problem stops a file from being used.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
)

// Problem is one mistake or risk in a file.
type Problem struct {
	Position
	Severity Severity `json:"severity"`
	// Rule is the stable name of the rule that found it.
	Rule    string `json:"rule"`
	Message string `json:"message"`
	Fix     string `json:"fix"`

	line string // of the file, at Position
}

// String renders the problem for a terminal, with its source line and its fix.
func (p Problem) String() string {
	text := printable.Line(fmt.Sprintf("%s: %s: %s [%s]", p.Position, p.Severity, p.Message, p.Rule))
	if p.line != "" {
		before, rest := excerpt(p.line, p.Column)
		text += fmt.Sprintf("\n%5d | %s%s", p.Line, before, rest)
		if p.Column > 0 {
			text += fmt.Sprintf("\n      | %*s^", utf8.RuneCountInString(before), "")
		}
	}
	return text + "\n      fix: " + printable.Line(p.Fix)
}

// The escapes of a GitHub Actions workflow command.
var (
	annotationText     = strings.NewReplacer("%", "%25", "\n", "%0A")
	annotationProperty = strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C")
)

// Annotation renders the problem as a GitHub Actions workflow command, which
// shows it beside its line in a pull request.
func (p Problem) Annotation() string {
	return fmt.Sprintf("::%s file=%s,line=%d,col=%d,title=%s::%s", p.Severity,
		annotationProperty.Replace(printable.Line(filepath.ToSlash(filepath.Clean(p.File)))), max(p.Line, 1), max(p.Column, 1), p.Rule,
		annotationText.Replace(printable.Line(p.Message)+"\nfix: "+printable.Line(p.Fix)))
}

// excerpt splits a line at a column, and cuts a long one down on both sides.
func excerpt(line string, column int) (before, rest string) {
	const side = 100
	runes := []rune(line)
	split := min(max(column-1, 0), len(runes))
	before = string(runes[:split])
	if split > side {
		before = "…" + string(runes[split-side:split])
	}
	return printable.Line(before), printable.Line(printable.Cut(string(runes[split:]), side))
}

// Error is what loading returns for a file with mistakes. It holds all of them,
// in the order of the file.
type Error struct {
	Problems []Problem
}

// Error renders every problem with its source line.
func (e *Error) Error() string {
	parts := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		parts[i] = p.String()
	}
	return strings.Join(parts, "\n\n")
}

// report collects the problems of one run.
type report struct {
	sources  []*source
	problems []Problem
	seen     map[Problem]bool
	errors   int
	// compared counts the names tried for suggestions, to keep a file with very
	// many unknown names from taking quadratic time.
	compared int
}

// add records a problem once, however many aliases or defaults lead to it.
func (r *report) add(p Problem) {
	if r.seen[p] || p.Severity == SeverityError && r.errors > maxErrors {
		return
	}
	if r.seen == nil {
		r.seen = map[Problem]bool{}
	}
	r.seen[p] = true
	if p.Severity == SeverityError {
		if r.errors++; r.errors > maxErrors {
			p.Rule, p.Fix = ruleLimit, "correct the others and run again"
			p.Message = fmt.Sprintf("there are more than %d errors, and the rest are not listed", maxErrors)
		}
	}
	r.problems = append(r.problems, p)
}

// invalid records an error that leaves the file without a meaning, and so
// cannot be silenced.
func (r *report) invalid(at Position, rule, message, fix string) {
	r.add(Problem{Position: at, Severity: SeverityError, Rule: rule, Message: message, Fix: fix})
}

// fail records an error at one of an object's keys, unless the object silences the rule.
func (r *report) fail(o *Origin, key, rule, message, fix string) {
	r.flag(SeverityError, o, key, rule, message, fix)
}

// warn is fail for a risk that the file may have chosen.
func (r *report) warn(o *Origin, key, rule, message, fix string) {
	r.flag(SeverityWarning, o, key, rule, message, fix)
}

func (r *report) flag(severity Severity, o *Origin, key, rule, message, fix string) {
	if !slices.Contains(o.ignored, rule) {
		r.add(Problem{Position: o.at(key), Severity: severity, Rule: rule, Message: message, Fix: fix})
	}
}

// sorted returns the problems in the order of the files, with their source lines.
func (r *report) sorted() []Problem {
	order := make(map[string]int, len(r.sources))
	for i, s := range r.sources {
		order[s.name] = i
	}
	for i := range r.problems {
		p := &r.problems[i]
		p.line = r.sources[order[p.File]].shortLine(p.Line)
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(order[a.File]-order[b.File], a.Line-b.Line, a.Column-b.Column)
	})
	return r.problems
}
