package monitor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// grouped writes a count as in 12,345.
func grouped(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// brief writes a figure in at most five characters, as in 0.4, 37, 9,120, 12.3k and 4.5M.
func brief(n float64) string {
	tenths := func(n float64) string {
		if n >= 99.95 {
			return fmt.Sprintf("%.0f", n)
		}
		return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0")
	}
	switch {
	case n >= 999.5e6:
		return tenths(n/1e9) + "G"
	case n >= 999.5e3:
		return tenths(n/1e6) + "M"
	case n >= 9999.5:
		return tenths(n/1e3) + "k"
	case n >= 10:
		return grouped(int(math.Round(n)))
	}
	return tenths(n)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

// span writes a duration to the precision that a glance needs.
func span(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d >= 100*time.Minute:
		return brief(d.Hours()) + " h"
	case d >= 100*time.Second:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d >= time.Second:
		return brief(d.Seconds()) + " s"
	case d >= time.Millisecond:
		return brief(d.Seconds()*1e3) + " ms"
	}
	return fmt.Sprint(d.Microseconds(), " µs")
}

// relative says how long ago a time was, or how far ahead it is.
func relative(t time.Time) string {
	switch d := time.Since(t).Round(time.Second); {
	case d < 0:
		return "in " + span(-d)
	case d < 2*time.Second:
		return "just now"
	default:
		return span(d) + " ago"
	}
}

// spell returns text as it is, and any other value as JSON.
func spell(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // the template escapes it
	if encoder.Encode(value) != nil {
		return fmt.Sprint(value) // such as NaN
	}
	return strings.TrimSpace(out.String())
}

// indentJSON returns other text as it is, and so JSON that fits on a line or is
// nested deeply enough for its indentation to swamp it.
func indentJSON(text []byte) string {
	const oneLine, mostBrackets = 80, 500
	var out bytes.Buffer
	brackets := bytes.Count(text, []byte("[")) + bytes.Count(text, []byte("{"))
	if len(text) <= oneLine || brackets > mostBrackets || json.Indent(&out, text, "", "  ") != nil {
		return string(text)
	}
	return out.String()
}
