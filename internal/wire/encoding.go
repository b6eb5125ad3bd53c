package wire

import (
	"encoding/binary"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// This file reads and writes header tables in AMQP's encoding, for the cases
// that the client library does not cover. It exports no codec of its own.

const (
	// The client library closes the connection over a table that is past one of these.
	libraryDepth   = 32
	libraryEntries = 8192
	// decodedDepth is deeper than a table that fits a frame can nest. It bounds the stack.
	decodedDepth = 1 << 15
)

// fixedSizes holds the size of each type of value that has no length in front, plus one.
var fixedSizes = [256]uint8{
	'V': 1, 't': 2, 'b': 2, 'B': 2, 's': 3, 'u': 3, 'I': 5, 'i': 5, 'f': 5, 'D': 6, 'l': 9, 'L': 9, 'd': 9, 'T': 9,
}

// cutLong splits off the bytes that a 32-bit length announces.
func cutLong(data []byte) (content, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(data))
	return data[4:end], data[end:], true
}

// cutShort splits off the bytes that an 8-bit length announces.
func cutShort(data []byte) (content, rest []byte, ok bool) {
	if len(data) == 0 || int(data[0]) >= len(data) {
		return nil, nil, false
	}
	end := 1 + int(data[0])
	return data[1:end], data[end:], true
}

// cutValue splits off the value whose type is data[0].
func cutValue(data []byte) (content, rest []byte, ok bool) {
	if len(data) == 0 {
		return nil, nil, false
	}
	switch data[0] {
	case 'S', 'x', 'A', 'F':
		return cutLong(data[1:])
	}
	end := int(fixedSizes[data[0]])
	if end == 0 || end > len(data) {
		return nil, nil, false
	}
	return data[1:end], data[end:], true
}

// makeReadable reports whether the library can parse the content of a table
// (named) or a list. On the way it changes the type 'L' to 'l'. The broker takes
// both for a 64-bit integer, and Celery sends the one that the library lacks.
func makeReadable(data []byte, named bool, depth int) bool {
	for n := 0; len(data) > 0; n++ {
		if named {
			_, data, _ = cutShort(data)
		}
		content, rest, ok := cutValue(data)
		if !ok || n == libraryEntries {
			return false
		}
		switch kind := data[0]; kind {
		case 'L':
			data[0] = 'l'
		case 'A', 'F':
			if depth == libraryDepth || !makeReadable(content, kind == 'F', depth+1) {
				return false
			}
		}
		data = rest
	}
	return true
}

// decodeTable gives the same types as the library, and shares no memory with data.
func decodeTable(data []byte, depth int) (amqp.Table, bool) {
	table := amqp.Table{}
	for len(data) > 0 {
		name, rest, _ := cutShort(data)
		var ok bool
		if table[string(name)], data, ok = decodeValue(rest, depth); !ok {
			return nil, false
		}
	}
	return table, true
}

func decodeList(data []byte, depth int) (list []any, ok bool) {
	for len(data) > 0 {
		var item any
		if item, data, ok = decodeValue(data, depth); !ok {
			return nil, false
		}
		list = append(list, item)
	}
	return list, true
}

func decodeValue(data []byte, depth int) (value any, rest []byte, ok bool) {
	content, rest, ok := cutValue(data)
	if !ok {
		return nil, nil, false
	}
	switch kind := data[0]; {
	case kind == 'F' && depth < decodedDepth:
		value, ok = decodeTable(content, depth+1)
	case kind == 'A' && depth < decodedDepth:
		value, ok = decodeList(content, depth+1)
	default:
		value = decodeScalar(kind, content)
	}
	return value, rest, ok
}

func decodeScalar(kind byte, content []byte) any {
	be := binary.BigEndian
	switch kind {
	case 'V':
		return nil
	case 'S':
		return string(content)
	case 't':
		return content[0] != 0
	case 'b':
		return int8(content[0])
	case 'B':
		return content[0]
	case 's':
		return int16(be.Uint16(content))
	case 'u':
		return be.Uint16(content)
	case 'I':
		return int32(be.Uint32(content))
	case 'i':
		return be.Uint32(content)
	case 'l', 'L':
		return int64(be.Uint64(content))
	case 'f':
		return math.Float32frombits(be.Uint32(content))
	case 'd':
		return math.Float64frombits(be.Uint64(content))
	case 'D':
		return amqp.Decimal{Scale: content[0], Value: int32(be.Uint32(content[1:]))}
	case 'T':
		return time.Unix(int64(be.Uint64(content)), 0)
	}
	return append([]byte{}, content...)
}

// appendEntry encodes one header. Its value comes from a delivery or from Table.
func appendEntry(out []byte, name string, value any) []byte {
	return appendValue(append(append(out, byte(len(name))), name...), value)
}

func appendValue(out []byte, value any) []byte {
	start := len(out)
	switch v := value.(type) {
	case string:
		out = append(append(out, 'S', 0, 0, 0, 0), v...)
	case []byte:
		out = append(append(out, 'x', 0, 0, 0, 0), v...)
	case []any:
		out = append(out, 'A', 0, 0, 0, 0)
		for _, item := range v {
			out = appendValue(out, item)
		}
	case amqp.Table:
		out = append(out, 'F', 0, 0, 0, 0)
		for name, item := range v {
			out = appendEntry(out, name, item)
		}
	case time.Time:
		return binary.BigEndian.AppendUint64(append(out, 'T'), uint64(v.Unix()))
	case nil:
		return append(out, 'V')
	default:
		out, _ = binary.Append(append(out, fixedType(v)), binary.BigEndian, v) // each of those types has a fixed size
		return out
	}
	binary.BigEndian.PutUint32(out[start+1:], uint32(len(out)-start-5))
	return out
}

// fixedType returns the letter for a value that has no length in front.
func fixedType(value any) byte {
	switch value.(type) {
	case nil:
		return 'V'
	case bool:
		return 't'
	case int8:
		return 'b'
	case uint8:
		return 'B'
	case int16:
		return 's'
	case uint16:
		return 'u'
	case int32:
		return 'I'
	case uint32:
		return 'i'
	case float32:
		return 'f'
	case float64:
		return 'd'
	case amqp.Decimal:
		return 'D'
	case time.Time:
		return 'T'
	}
	return 'l'
}
