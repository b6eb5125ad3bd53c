package main

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

func describeLines(input io.Reader) string {
	var all []string
	for l, err := range readLines(input) {
		if err != nil {
			return strings.Join(append(all, err.Error()), " ")
		}
		all = append(all, fmt.Sprintf("%d:%s", l.number, l.text))
	}
	return strings.Join(all, " ")
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for name, c := range map[string]struct{ input, want string }{
		"clean":          {"a\né\n", "1:a 2:é"},
		"no last LF":     {"a\né", "1:a 2:é"},
		"CRLF":           {"a\r\né\r\n", "1:a 2:é"},
		"CR":             {"a\ré\r", "1:a 2:é"},
		"BOM":            {"\xef\xbb\xbfa\né\n", "1:a 2:é"},
		"UTF-16 LE":      {"\xff\xfea\x00\r\x00\n\x00\xe9\x00", "1:a 2:é"},
		"UTF-16 BE":      {"\xfe\xff\x00a\x00\n\x00\xe9", "1:a 2:é"},
		"blank lines":    {"\n \t\r\n\r\n a \n\n", "4: a "},
		"not UTF-8":      {"\xe9t\xe9\n\xff\x00\n", "1:\xe9t\xe9 2:\xff\x00"},
		"nothing at all": {"", ""},
	} {
		for _, input := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
			if got := describeLines(input); got != c.want {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		}
	}
}

func TestALineCutShortIsNotSent(t *testing.T) {
	input := io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(errors.New("broken")))
	if got, want := describeLines(input), "1:whole broken"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALongLineStaysWhole(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	// Searching the line from its start after each of these reads would outlast the test.
	input := iotest.OneByteReader(strings.NewReader(long + "\nb\n"))
	if got, want := describeLines(input), "1:"+long+" 2:b"; got != want {
		t.Errorf("got %d bytes, want %d", len(got), len(want))
	}
}

func TestARefusalAllocatesLittleMoreThanTheLimit(t *testing.T) {
	endless := readerFunc(func(p []byte) (int, error) { return len(p), nil })
	for name, read := range map[string]func() string{
		"whole": func() string { _, err := readBody(endless); return fmt.Sprint(err) },
		"lines": func() string { return describeLines(endless) },
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := read()
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; got != errBodyTooLarge.Error() || used > maxBody*5/4 {
			t.Errorf("%s: %q after allocating %d MiB", name, got, used>>20)
		}
	}
}
