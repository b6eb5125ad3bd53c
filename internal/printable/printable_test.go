package printable_test

import (
	"testing"

	"github.com/amqproute/amqproute/internal/printable"
)

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, line, text string }{
		{`plain 短信 é \n`, `plain 短信 é \n`, `plain 短信 é \n`},
		{"\x1b[2Jgone\a", `\x1b[2Jgone\a`, `\x1b[2Jgone\a`},
		{"a\r\n\tb", `a\r\n\tb`, "a\\r\n\tb"},
		{"\xff\xfe\ufffd", "\\xff\\xfe\ufffd", "\\xff\\xfe\ufffd"},
		{"\u009b1m\u202egnp", `\u009b1m\u202egnp`, `\u009b1m\u202egnp`},
	} {
		if got := printable.Line(c.in); got != c.line {
			t.Errorf("Line(%q) = %q, want %q", c.in, got, c.line)
		}
		if got := printable.Text(c.in); got != c.text {
			t.Errorf("Text(%q) = %q, want %q", c.in, got, c.text)
		}
	}
}

func TestCutCountsCharacters(t *testing.T) {
	for in, want := range map[string]string{"": "", "短信": "短信", "短信验证": "短信…"} {
		if got := printable.Cut(in, 2); got != want {
			t.Errorf("Cut(%q, 2) = %q, want %q", in, got, want)
		}
	}
}

func TestJSONStaysJSON(t *testing.T) {
	got := printable.JSON("{\"a\": \"é\x7f\u009b\U0010ffff\"}\n")
	if want := `{"a": "é\u007f\u009b\udbff\udfff"}` + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
