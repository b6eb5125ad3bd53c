package management

import (
	"bytes"
	"encoding/json"
)

// Table holds arguments or a policy's definition. Whole numbers decode as
// int64 and other numbers as float64, at any depth.
type Table map[string]any

// UnmarshalJSON also takes the [] that older brokers write for an empty table.
func (t *Table) UnmarshalJSON(data []byte) error {
	if string(data) == "{}" || string(data) == "[]" {
		*t = nil
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var fields map[string]any
	if err := decoder.Decode(&fields); err != nil {
		return err
	}
	typeNumbers(fields)
	*t = fields
	return nil
}

// typeNumbers replaces each json.Number, in place for maps and lists.
func typeNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole
		}
		fraction, _ := v.Float64() // the decoder checked the syntax
		return fraction
	case map[string]any:
		for key, item := range v {
			v[key] = typeNumbers(item)
		}
	case []any:
		for i, item := range v {
			v[i] = typeNumbers(item)
		}
	}
	return value
}
