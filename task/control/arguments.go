package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/task/protocol"
)

// fields are the members of a command, or its arguments. A Python worker checks
// no types, so senders write 1 for true, 2.0 for 2 and null for a default. Each
// field is therefore read as Python would use it, and only by the commands that do.
type fields map[string]protocol.Value

// object reads a field that holds further fields. Any false value stands for none.
func (f fields) object(name string) (inner fields, err error) {
	if f.truth(name) && json.Unmarshal(f[name], &inner) != nil {
		return nil, f.wrong(name, "an object")
	}
	return inner, nil
}

// given reports whether a field is there and is not None.
func (f fields) given(name string) bool { return f[name] != nil && string(f[name]) != "null" }

// truth is Python's bool(): only None, False, zero and what is empty are false.
func (f fields) truth(name string) bool {
	var value any
	_ = json.Unmarshal(f[name], &value) // an absent field is None
	switch v := value.(type) {
	case string:
		return v != ""
	case []any:
		return len(v) > 0
	}
	if n, err := f.number(name); err == nil {
		return n != 0
	}
	members, _ := value.(map[string]any)
	return len(members) > 0
}

// text reads a str, or bytes or a UUID as text. Any false value is "".
func (f fields) text(name string) (text string, err error) {
	if f.truth(name) && protocol.Unmarshal(f[name], &text) != nil {
		return "", f.wrong(name, "text")
	}
	return text, nil
}

// required is text for a field that must not be empty.
func (f fields) required(name string) (string, error) {
	text, err := f.text(name)
	if err == nil && text == "" {
		err = missing(name)
	}
	return text, err
}

// texts reads a list of texts, or one by itself. Items of other types are left
// out, since they can equal no name and no id.
func (f fields) texts(name string) ([]string, error) {
	var items []protocol.Value
	if !f.truth(name) {
		return nil, nil
	} else if json.Unmarshal(f[name], &items) != nil {
		text, err := f.text(name)
		return []string{text}, err
	}
	var texts []string
	for _, item := range items {
		if text := ""; protocol.Unmarshal(item, &text) == nil && text != "" {
			texts = append(texts, text)
		}
	}
	if texts == nil {
		return nil, f.wrong(name, "a list of texts")
	}
	return texts, nil
}

// number reads an int, a float, a Decimal, a bool, or the text of a number. None is 0.
func (f fields) number(name string) (n float64, err error) {
	var text string
	switch {
	case !f.given(name) || string(f[name]) == "false":
		return 0, nil
	case string(f[name]) == "true":
		return 1, nil
	case protocol.Unmarshal(f[name], &text) == nil:
		n, err = parseFloat(text)
	default:
		err = protocol.Unmarshal(f[name], &n)
	}
	if err != nil || math.IsNaN(n) {
		return 0, f.wrong(name, "a number")
	}
	return n, nil
}

// count reads a number of tasks that can run at once. None is the fallback.
func (f fields) count(name string, fallback int) (int, error) {
	n, err := f.number(name)
	switch {
	case !f.given(name):
		return fallback, nil
	case err != nil || n != math.Trunc(n) || n < 0 || n > maxConcurrency:
		return 0, f.wrong(name, fmt.Sprintf("a whole number from 0 to %d", maxConcurrency))
	}
	return int(n), nil
}

// parseFloat is Python's float().
func parseFloat(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 64)
	if errors.Is(err, strconv.ErrRange) {
		return n, nil
	}
	return n, err
}

func (f fields) wrong(name, want string) error {
	return fmt.Errorf("%s must be %s, not %.60s", name, want, f[name])
}

func missing(argument string) error { return fmt.Errorf("the argument %s is missing", argument) }
