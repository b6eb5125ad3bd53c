// Package jsonview turns message bodies and headers into values that JSON can
// hold without losing a byte.
package jsonview

import (
	"encoding/base64"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Body is for embedding. It adds "body", and "body_encoding" where that is not plain text.
type Body struct {
	Text     string `json:"body"`
	Encoding string `json:"body_encoding,omitempty"`
}

// NewBody keeps UTF-8 as it is, and encodes anything else as base64.
func NewBody(body []byte) Body {
	if utf8.Valid(body) {
		return Body{Text: string(body)}
	}
	return Body{Text: base64.StdEncoding.EncodeToString(body), Encoding: "base64"}
}

// Headers copies a header table. Times become RFC 3339 text, and strings and
// byte arrays that are not UTF-8 become {"base64": …}.
func Headers(headers map[string]any) map[string]any {
	if len(headers) == 0 {
		return nil
	}
	return table(headers)
}

func table(values map[string]any) map[string]any {
	out := make(map[string]any, len(values))
	for name, v := range values {
		out[name] = value(v)
	}
	return out
}

func value(v any) any {
	switch v := v.(type) {
	case amqp.Table:
		return table(v)
	case map[string]any:
		return table(v)
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = value(item)
		}
		return out
	case []byte:
		return value(string(v))
	case string:
		if !utf8.ValidString(v) {
			return map[string][]byte{"base64": []byte(v)}
		}
	case time.Time:
		return Time(v)
	}
	return v
}

// Time formats t, or gives "" for the zero time. Unlike encoding/json, it takes
// the years past 9999 that come from publishers who count in milliseconds.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
