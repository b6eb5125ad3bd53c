package topology

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// quantity matches a number and its unit at the start of a text.
var quantity = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})\s*([a-zA-Zµ]*)\s*`)

// scale multiplies a decimal number by a unit, exactly, and drops any fraction.
func scale(number string, unit int64) (int64, bool) {
	if n, err := strconv.ParseInt(number, 10, 64); err == nil {
		return n * unit, n <= math.MaxInt64/max(unit, 1)
	}
	r, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, false
	}
	r.Mul(r, big.NewRat(unit, 1))
	n := new(big.Int).Quo(r.Num(), r.Denom())
	return n.Int64(), n.IsInt64()
}

// ParseDuration reads a duration such as 250ms, 1h30m, 1.5s or 7d. A day is 24
// hours. Apart from 0, a number without a unit is an error, and so is a
// negative one.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	var total time.Duration
	for first := true; first || rest != ""; first = false {
		m := quantity.FindStringSubmatch(rest)
		if m == nil {
			return 0, fmt.Errorf("%q is not a duration such as 500ms, 30s, 1h30m or 7d", text)
		}
		number, name := m[1], m[2]
		unit, known := durationUnits[strings.ToLower(name)]
		switch {
		case name == "" && m[0] == rest:
			return 0, fmt.Errorf("%q has no unit: write %sms for milliseconds or %[2]ss for seconds", text, number)
		case name == "M":
			return 0, fmt.Errorf("%q could mean minutes or months: write m for minutes, or count in days with d", text)
		case !known:
			return 0, fmt.Errorf("%q is not a duration: the units are ms, s, m, h, d and w", text)
		}
		n, ok := scale(number, int64(unit))
		if total += time.Duration(n); !ok || total < 0 {
			return 0, fmt.Errorf("%q is too long a duration", text)
		}
		rest = rest[len(m[0]):]
	}
	return total, nil
}

// FormatDuration writes a duration in its shortest whole units, such as 5s,
// 1m30s, 1s500ms or 7d. The names of retry queues depend on this form.
func FormatDuration(d time.Duration) string {
	if d == 0 {
		return "0s"
	}
	var text []byte
	rest := uint64(d)
	if d < 0 {
		text, rest = append(text, '-'), -rest
	}
	for _, name := range [...]string{"d", "h", "m", "s", "ms", "us", "ns"} {
		if unit := uint64(durationUnits[name]); rest >= unit {
			text = append(strconv.AppendUint(text, rest/unit, 10), name...)
			rest %= unit
		}
	}
	return string(text)
}

// Rate is a number of events in a span of time. The zero Rate means no limit.
type Rate struct {
	Count float64
	Per   time.Duration
}

// ParseRate reads a rate such as 10/s, 100/m, 0.5/h or 3/10s. As in Celery, a
// bare number is per second, and a count of 0 gives the zero Rate.
func ParseRate(text string) (Rate, error) {
	number, span, hasSpan := strings.Cut(text, "/")
	if span = strings.TrimSpace(span); !hasSpan {
		span = "s"
	}
	if !quantity.MatchString(span) {
		span = "1" + span
	}
	count, countErr := strconv.ParseFloat(strings.TrimSpace(number), 64)
	per, perErr := ParseDuration(span)
	if countErr != nil || perErr != nil || per == 0 || count < 0 || math.IsNaN(count) || math.IsInf(count, 0) {
		return Rate{}, fmt.Errorf("%q is not a rate such as 10/s, 100/m or 3/10s", text)
	}
	if count == 0 {
		return Rate{}, nil
	}
	return Rate{count, per}, nil
}

// String returns the rate as [ParseRate] reads it.
func (r Rate) String() string {
	if r.Count == 0 {
		return "0"
	}
	span := FormatDuration(r.Per)
	if durationUnits[span[1:]] == r.Per {
		span = span[1:]
	}
	return strconv.FormatFloat(r.Count, 'f', -1, 64) + "/" + span
}

// sizeUnits are those of RabbitMQ's own configuration.
var sizeUnits = map[string]int64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// parseSize reads a number of bytes such as 4096, 10MB or 1.5GiB.
func parseSize(text string) (int64, error) {
	trimmed := strings.ReplaceAll(strings.TrimSpace(text), "_", "")
	if m := quantity.FindStringSubmatch(trimmed); m != nil && m[0] == trimmed {
		unit, known := sizeUnits[strings.ToLower(m[2])]
		fractionOfByte := unit == 1 && strings.Contains(m[1], ".")
		if n, ok := scale(m[1], unit); ok && known && !fractionOfByte {
			return n, nil
		}
	}
	return 0, fmt.Errorf("%q is not a size such as 4096, 10MB (powers of 1000) or 10MiB (powers of 1024)", text)
}
