package protocol

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/hex"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/google/uuid"
)

// Value is one argument or result, as JSON.
type Value = stdjson.RawMessage

// Decimal is Python's decimal.Decimal, as its digits: "1.50".
type Decimal string

// Date is Python's datetime.date: "2027-01-02".
type Date string

// TimeOfDay is Python's datetime.time: "15:04:05".
type TimeOfDay string

// isoFormat is what Python's datetime.isoformat writes.
const isoFormat = "2006-01-02T15:04:05.000000-07:00"

var decimalPattern = regexp.MustCompile(`^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?|Infinity|s?NaN)$`)

// tagged is how Celery's serializer writes a value that JSON has no type for.
type tagged[V any] struct {
	Type  string `json:"__type__"`
	Value V      `json:"__value__"`
}

type uuidHex struct {
	Hex string `json:"hex"`
}

// structTags makes struct tags mean what they do in encoding/json.
var structTags = json.JoinOptions(
	jsonv1.OmitEmptyWithLegacySemantics(true), jsonv1.FormatDurationAsNano(true), json.MatchCaseInsensitiveNames(true),
)

var marshalOptions = json.JoinOptions(structTags, json.Deterministic(true), json.WithMarshalers(json.JoinMarshalers(
	special(func(t time.Time) (any, error) {
		if t.Year() < 1 || t.Year() > 9999 {
			return nil, fmt.Errorf("the year %d is outside Python's range", t.Year())
		}
		return tagged[string]{"datetime", t.Format(isoFormat)}, nil
	}),
	special(func(id uuid.UUID) (any, error) {
		return tagged[uuidHex]{"uuid", uuidHex{hex.EncodeToString(id[:])}}, nil
	}),
	special(func(b []byte) (any, error) {
		if utf8.Valid(b) {
			return tagged[string]{"bytes", string(b)}, nil
		}
		return tagged[string]{"base64", base64.StdEncoding.EncodeToString(b)}, nil
	}),
	// A Python worker drops a message with a value that it cannot parse, so these are checked here.
	special(func(d Decimal) (any, error) {
		if !decimalPattern.MatchString(string(d)) {
			return nil, fmt.Errorf("%.40q is not a decimal number", d)
		}
		return tagged[string]{"decimal", string(d)}, nil
	}),
	special(func(n big.Int) (any, error) {
		if len(new(big.Int).Abs(&n).String()) > maxDigits {
			return nil, errDigits
		}
		return nil, errors.ErrUnsupported
	}),
	special(func(d Date) (any, error) {
		_, err := time.Parse(time.DateOnly, string(d))
		return tagged[string]{"date", string(d)}, err
	}),
	special(func(t TimeOfDay) (any, error) {
		_, err := ParseTime("2000-01-01T" + string(t))
		return tagged[string]{"time", string(t)}, err
	}),
	special(func(f float64) (any, error) {
		switch {
		case math.IsNaN(f):
			return tagged[string]{"float", "NaN"}, nil
		case math.IsInf(f, 1):
			return tagged[string]{"float", "Infinity"}, nil
		case math.IsInf(f, -1):
			return tagged[string]{"float", "-Infinity"}, nil
		case f == math.Trunc(f) && math.Abs(f) < 1e21: // or Python would read an int
			return jsontext.Value(strconv.FormatFloat(f, 'f', 1, 64)), nil
		}
		return nil, errors.ErrUnsupported
	}),
)))

// special writes a T as what convert returns, except where JSON needs a string.
func special[T any](convert func(T) (any, error)) *json.Marshalers {
	return json.MarshalToFunc(func(enc *jsontext.Encoder, value T) error {
		kind, length := enc.StackIndex(enc.StackDepth())
		if quoted, _ := json.GetOption(enc.Options(), json.StringifyNumbers); quoted || kind == '{' && length%2 == 0 {
			return errors.ErrUnsupported
		}
		converted, err := convert(value)
		if err != nil {
			return err
		}
		return json.MarshalEncode(enc, converted)
	})
}

var unmarshalOptions = json.JoinOptions(structTags, json.WithUnmarshalers(json.UnmarshalFromFunc(unmarshalSpecial)))

// Marshal encodes a Go value for Celery. It follows the struct tags of
// encoding/json. A time.Time, []byte, uuid.UUID, Decimal, Date or TimeOfDay
// becomes the Python type, and a nil slice or map an empty one.
func Marshal(value any) (Value, error) { return json.Marshal(value, marshalOptions) }

// Unmarshal is the reverse of Marshal. Python's special types also decode into
// a string or an encoding.TextUnmarshaler. In an interface, an integer becomes
// an int64 or, past that, a *big.Int.
func Unmarshal(data Value, target any) error {
	if t := reflect.TypeOf(target); isNull(data) && t != nil && t.Kind() == reflect.Pointer && !nullable(t.Elem()) {
		return fmt.Errorf("null (None) is not a Go %s", t.Elem())
	}
	return json.Unmarshal(data, target, unmarshalOptions)
}

func isNull(data Value) bool { return string(bytes.TrimSpace(data)) == "null" }

func nullable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		return true
	case reflect.Struct:
		return t.NumField() == 0 || decodesItself(t) && t != reflect.TypeFor[time.Time]() && t != reflect.TypeFor[big.Int]()
	default:
		return false
	}
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[json.UnmarshalerFrom]()) ||
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// isTagged reports whether the JSON text starts with a tagged value: as in
// Python, an object with the two keys and no other.
func isTagged(data []byte) bool {
	data = bytes.TrimLeft(data, " \t\r\n,:")
	if rest, ok := bytes.CutPrefix(data, []byte("{")); !ok || !bytes.HasPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(`"__type__"`)) {
		return false
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	member := func(name string) bool {
		token, err := dec.ReadToken()
		return err == nil && token.String() == name && dec.SkipValue() == nil
	}
	_, err := dec.ReadToken()
	return err == nil && member("__type__") && member("__value__") && dec.PeekKind() == '}'
}

// unmarshalSpecial sees every value, and returns ErrUnsupported for the ordinary ones.
func unmarshalSpecial(dec *jsontext.Decoder, target any) error {
	switch kind := dec.PeekKind(); {
	case kind == '{' && isTagged(dec.UnreadBuffer()):
		into := reflect.ValueOf(target).Elem()
		if into.Kind() == reflect.Pointer || into.Type() == reflect.TypeFor[Value]() {
			break
		}
		data, err := dec.ReadValue()
		if err != nil {
			return err
		}
		return assignTagged(data, into)
	case kind == '0':
		if into, ok := target.(*any); ok {
			data, err := dec.ReadValue()
			if err == nil {
				*into, err = number(string(data))
			}
			return err
		}
	case kind == '"':
		if into, ok := target.(*[]byte); ok { // a str is its bytes, not base64
			token, err := dec.ReadToken()
			*into = []byte(token.String())
			return err
		}
	}
	return errors.ErrUnsupported
}

// maxDigits is Python's own limit for turning text into an integer.
const maxDigits = 4300

var errDigits = fmt.Errorf("a number has more than %d digits", maxDigits)

func number(text string) (any, error) {
	if len(text) > maxDigits+1 {
		return nil, errDigits
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if n, ok := new(big.Int).SetString(text, 10); ok {
		return n, nil
	}
	return strconv.ParseFloat(text, 64)
}

func assignTagged(data []byte, into reflect.Value) error {
	kind, value, text, err := parseTagged(data)
	if err != nil {
		return err
	}
	if v := reflect.ValueOf(value); v.Type().AssignableTo(into.Type()) {
		into.Set(v)
		return nil
	}
	switch target := into.Addr().Interface().(type) {
	case *time.Time:
		*target, err = time.Parse(time.DateOnly, text)
		return err
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	}
	switch {
	case into.Kind() == reflect.String && kind != "float":
		into.SetString(text)
	case into.CanFloat() && (kind == "float" || kind == "decimal"):
		var f float64
		f, err = strconv.ParseFloat(text, into.Type().Bits())
		into.SetFloat(f)
	default:
		err = fmt.Errorf("it is a Python %s", kind)
	}
	return err
}

// parseTagged returns a tagged value's type, its Go value and its text.
func parseTagged(data []byte) (kind string, value any, text string, err error) {
	var t tagged[jsontext.Value]
	if err = json.Unmarshal(data, &t); err != nil {
		return "", nil, "", err
	}
	if t.Type == "uuid" {
		var id struct {
			Hex uuid.UUID `json:"hex"`
		}
		err = json.Unmarshal(t.Value, &id)
		return t.Type, id.Hex, id.Hex.String(), err
	}
	if err = json.Unmarshal(t.Value, &text); err != nil {
		return "", nil, "", fmt.Errorf("cannot read the Python type %.40q", t.Type)
	}
	switch t.Type {
	case "datetime":
		value, err = ParseTime(text)
	case "date":
		value = Date(text)
	case "time":
		value = TimeOfDay(text)
	case "decimal":
		value = Decimal(text)
	case "float":
		value, err = strconv.ParseFloat(text, 64)
	case "bytes":
		value = []byte(text)
	case "base64":
		var b []byte
		b, err = base64.StdEncoding.DecodeString(text)
		value, text = b, string(b)
	default:
		err = fmt.Errorf("cannot read the Python type %.40q", t.Type)
	}
	return t.Type, value, text, err
}

// ParseTime reads a time in ISO 8601. One without an offset is in UTC, as in Celery.
func ParseTime(text string) (time.Time, error) {
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not a time such as 2027-01-02T15:04:05+00:00", text)
}

// FormatTime writes a time as Celery does.
func FormatTime(t time.Time) string { return t.UTC().Format(isoFormat) }
