package topology

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"0": "0s", "250ms": "250ms", "90s": "1m30s", "1.5s": "1s500ms", "1h30m": "1h30m", "1h 30m": "1h30m", "24h": "1d",
		"1w": "7d", "5 minutes": "5m", "30S": "30s", "0.1d": "2h24m", "010s": "10s", "3650d1ms": "3650d1ms",
	} {
		if d, err := ParseDuration(text); err != nil || FormatDuration(d) != want {
			t.Errorf("%q gives %s, %v; want %s", text, FormatDuration(d), err, want)
		}
	}
	for text, want := range map[string]string{
		"5000": "write 5000ms", "1h30": "no unit", "1M": "minutes or months", "-5s": "not a duration", "": "not a duration",
		"1y": "the units are", "1,5s": "not a duration", "200000d": "too long", "100000d100000d": "too long",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives the error %v, want %q", text, err, want)
		}
	}
	if got := FormatDuration(math.MinInt64); !strings.HasPrefix(got, "-106751d") {
		t.Errorf("the least duration is written %s", got)
	}
}

func TestRates(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]Rate{
		"10/m": {10, time.Minute}, "0.5 / h": {0.5, time.Hour}, "3/10s": {3, 10 * time.Second}, "7": {7, time.Second}, "0/s": {},
	} {
		got, err := ParseRate(text)
		if again, _ := ParseRate(got.String()); err != nil || got != want || again != want {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "fast", "10/", "-1/s", "NaN/s", "Inf", "1/0s", "1/5"} {
		if rate, err := ParseRate(text); err == nil {
			t.Errorf("%q is read as %v", text, rate)
		}
	}
}

func TestSizes(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int64{"4096": 4096, "10MB": 10_000_000, "10 mb": 10_000_000, "1.5GiB": 3 << 29, "1_000": 1000} {
		if got, err := parseSize(text); err != nil || got != want {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"10M", "1.5", "-1", "1,000", "99999999999TB"} {
		if size, err := parseSize(text); err == nil {
			t.Errorf("%q is read as %d", text, size)
		}
	}
}
