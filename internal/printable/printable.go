// Package printable makes names and message text safe to show to a person.
// Whatever a terminal would obey instead of display becomes a visible escape.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s on one line, with Go escapes in place of control characters,
// direction overrides and bytes that are not UTF-8.
func Line(s string) string { return escape(s, "") }

// Text is like [Line], but keeps line feeds and tabs.
func Text(s string) string { return escape(s, "\n\t") }

// JSON returns the same JSON document with no such character left unescaped.
func JSON(document string) string {
	var out strings.Builder
	for _, r := range document {
		if r < ' ' || !invisible(r) { // the former are white space between values
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// Cut returns the first limit characters of s, and an ellipsis if s has more.
func Cut(s string, limit int) string {
	for i := range s {
		if limit == 0 {
			return s[:i] + "…"
		}
		limit--
	}
	return s
}

func escape(s, keep string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		var escaped string
		switch {
		case r == utf8.RuneError && size == 1:
			escaped = fmt.Sprintf(`\x%02x`, s[i])
		case invisible(r) && !strings.ContainsRune(keep, r):
			escaped = strings.Trim(strconv.QuoteRuneToASCII(r), "'")
		}
		if escaped != "" {
			out.WriteString(s[copied:i])
			out.WriteString(escaped)
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	return out.String() + s[copied:]
}

func invisible(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp, unicode.Noncharacter_Code_Point)
}
