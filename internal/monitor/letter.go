package monitor

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/jsonview"
	"github.com/amqproute/amqproute/internal/printable"
)

// How many bytes of a body are kept, and how many are shown if it is not text.
const longestBody, longestDump = 16 << 10, 1 << 10

// A letter is a dead letter whose body may have been cut.
type letter struct {
	*deadletter.Message
	// Ref and Size are those of the whole message.
	Ref  string
	Size int
}

func newLetter(m *deadletter.Message) *letter {
	l := &letter{Message: m, Ref: m.Ref(), Size: len(m.Body)}
	if end := longestBody; len(m.Body) > end {
		for end > longestBody-utf8.UTFMax && !utf8.RuneStart(m.Body[end]) {
			end--
		}
		m.Body = bytes.Clone(m.Body[:end])
	}
	return l
}

// MarshalJSON writes the form of `amqproute dead list --json`, with the body's size.
func (l *letter) MarshalJSON() ([]byte, error) {
	text, err := l.Message.MarshalJSON()
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, err
	}
	fields["ref"], _ = json.Marshal(l.Ref)
	fields["body_bytes"], _ = json.Marshal(l.Size)
	fields["body_cut"], _ = json.Marshal(l.Cut())
	return json.Marshal(fields)
}

// Cut reports whether the body is only the beginning.
func (l *letter) Cut() bool { return l.Size > len(l.Body) }

// Binary reports whether the body is not text.
func (l *letter) Binary() bool { return !utf8.Valid(l.Body) }

// Preview is the start of the body, for one line.
func (l *letter) Preview() string {
	return strings.Join(strings.Fields(printable.Cut(string(l.Body), 160)), " ")
}

// Text is the body for reading: indented if it is JSON, as a hex dump if it is not text.
func (l *letter) Text() string {
	if l.Binary() {
		return hex.Dump(l.Body[:min(len(l.Body), longestDump)])
	}
	return indentJSON(l.Body)
}

// Abridged reports whether Text is only the beginning.
func (l *letter) Abridged() bool { return l.Cut() || l.Binary() && l.Size > longestDump }

// HeaderTexts spells each header that has a value.
func (l *letter) HeaderTexts() map[string]string {
	texts := map[string]string{}
	for name, value := range jsonview.Headers(l.Headers) {
		if value != nil {
			texts[name] = printable.Cut(spell(value), longestBody)
		}
	}
	return texts
}
