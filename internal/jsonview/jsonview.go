// Package jsonview turns message bodies and headers into values that JSON can
// hold without losing a byte.
package jsonview

import (
	"encoding/base64"
	"fmt"
	"math"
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

// maxDepth is how deep a header is shown. JSON libraries refuse what nests without bound.
const maxDepth = 100

// Headers copies a header table. Times become RFC 3339 text, and strings and
// byte arrays that are not UTF-8 become {"base64": …}. What JSON cannot hold
// becomes text: NaN and infinities by name, and "…" for what nests too deep.
func Headers(headers map[string]any) map[string]any {
	if len(headers) == 0 {
		return nil
	}
	return table(headers, 0)
}

func table(values map[string]any, depth int) map[string]any {
	out := make(map[string]any, len(values))
	for name, v := range values {
		out[name] = value(v, depth+1)
	}
	return out
}

func value(v any, depth int) any {
	if depth > maxDepth {
		return "…"
	}
	switch v := v.(type) {
	case amqp.Table:
		return table(v, depth)
	case map[string]any:
		return table(v, depth)
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = value(item, depth+1)
		}
		return out
	case []byte:
		return value(string(v), depth)
	case string:
		if !utf8.ValidString(v) {
			return map[string][]byte{"base64": []byte(v)}
		}
	case float32:
		if !finite(float64(v)) {
			return fmt.Sprint(v)
		}
	case float64:
		if !finite(v) {
			return fmt.Sprint(v)
		}
	case time.Time:
		return Time(v)
	}
	return v
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// Time formats t, or gives "" for the zero time. Unlike encoding/json, it takes
// the years past 9999 that come from publishers who count in milliseconds.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
