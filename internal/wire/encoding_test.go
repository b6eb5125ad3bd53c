package wire

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func everyType() amqp.Table {
	return amqp.Table{
		"nil": nil, "bool": true, "int8": int8(-1), "byte": byte(200), "int16": int16(-2), "uint16": uint16(60000),
		"int32": int32(-3), "uint32": uint32(math.MaxUint32), "int64": int64(math.MinInt64), "float32": float32(0.1), "float64": 0.1,
		"decimal": amqp.Decimal{Scale: 2, Value: -5}, "time": time.Unix(1700000000, 0), "string": "text", "bytes": []byte{0, 255},
		"list": []any{"a", []any{nil}}, "table": amqp.Table{"": amqp.Table{}},
	}
}

func TestEveryTypeIsEncodedAtItsMeasuredSizeAndDecoded(t *testing.T) {
	encoded := appendValue(nil, everyType())
	require.Len(t, encoded, fieldSize(everyType()))
	decoded, rest, ok := decodeValue(encoded, 0)
	require.True(t, ok)
	require.Empty(t, rest)
	require.Equal(t, everyType(), decoded)
}

func TestSpillingLosesNothing(t *testing.T) {
	const limit = 8192
	headers := func() amqp.Table {
		return amqp.Table{"small": "stays", "large": []any{everyType(), strings.Repeat("x", 2*limit)}}
	}
	p := amqp.Publishing{Headers: headers(), Body: []byte("body")}
	Spill(&p, limit)
	require.True(t, Fits(&p, limit))
	require.Equal(t, "stays", p.Headers["small"])

	d := amqp.Delivery{Headers: p.Headers, Body: p.Body}
	Restore(&d)
	require.Equal(t, amqp.Delivery{Headers: headers(), Body: []byte("body")}, d)
}

// FuzzForeignBytes covers what other publishers control: content headers, and the markers of Restore.
func FuzzForeignBytes(f *testing.F) {
	table := appendValue(nil, everyType())[1:]
	f.Add(table[4:])
	for _, flags := range []string{"\x20\x00", "\x28\x00", "\x38\x00", "\xf8\x00"} {
		f.Add([]byte(strings.Repeat("\x00", flagsAt) + flags + string(table) + "\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		AdaptOutgoing(nil, AdaptIncoming(nil, bytes.Clone(data)))
		d := amqp.Delivery{Headers: amqp.Table{HeaderSpilled: int64(len(data))}, Body: data}
		if Restore(&d); len(d.Body) > 0 {
			require.Equal(t, amqp.Delivery{Headers: amqp.Table{HeaderSpilled: int64(len(data))}, Body: data}, d)
		}
	})
}
