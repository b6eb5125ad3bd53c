package protocol

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Python writes NaN and the infinities as bare words, which JSON does not
// allow. In memory they are tagged values like the other special types.
var nonFinite = [...]struct{ bare, tagged []byte }{
	{[]byte("NaN"), []byte(floatTag + `"NaN"}`)},
	{[]byte("Infinity"), []byte(floatTag + `"Infinity"}`)},
	{[]byte("-Infinity"), []byte(floatTag + `"-Infinity"}`)},
}

const floatTag = `{"__type__":"float","__value__":`

// fromPython checks a document against the limits, before any of it is
// decoded, and returns it as strict JSON.
func fromPython(data []byte) ([]byte, error) {
	if len(data) > MaxBody {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d; pass a reference to the data instead", ErrTooLarge, len(data), MaxBody)
	}
	var strict []byte
	depth, values, copied := 0, 0, 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
			values++
		case ']', '}':
			depth--
		case ',':
			values++
		case 'N', 'I', '-':
			for _, word := range nonFinite {
				if bytes.HasPrefix(data[i:], word.bare) {
					strict = append(append(strict, data[copied:i]...), word.tagged...)
					copied = i + len(word.bare)
					i = copied - 1
					break
				}
			}
		}
		if depth > MaxDepth {
			return nil, fmt.Errorf("%w: values nest deeper than %d levels", ErrTooLarge, MaxDepth)
		}
		if values > MaxValues {
			return nil, fmt.Errorf("%w: more than %d values", ErrTooLarge, MaxValues)
		}
	}
	if strict == nil {
		return data, nil
	}
	return append(strict, data[copied:]...), nil
}

// toPython is the reverse of fromPython. It refuses what that would refuse.
func toPython(data []byte) ([]byte, error) {
	if bytes.Contains(data, []byte(floatTag)) {
		for _, word := range nonFinite {
			data = bytes.ReplaceAll(data, word.tagged, word.bare)
		}
	}
	_, err := fromPython(data)
	return data, err
}

// tuple decodes a list into one pointer for each item.
type tuple []any

func (t tuple) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	expect := func(kind jsontext.Kind) error {
		token, err := dec.ReadToken()
		if err == nil && token.Kind() != kind {
			err = fmt.Errorf("it must be a list of %d", len(t))
		}
		return err
	}
	if err := expect('['); err != nil {
		return err
	}
	for _, item := range t {
		if dec.PeekKind() == ']' {
			return fmt.Errorf("it must be a list of %d", len(t))
		}
		if err := json.UnmarshalDecode(dec, item); err != nil {
			return err
		}
	}
	return expect(']')
}
