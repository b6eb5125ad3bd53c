package wire

import (
	"encoding/binary"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A content header is the frame that holds a message's properties and headers.
// The client library cannot parse all that the broker delivers in one, and cannot
// tell priority 0 from no priority. So each connection passes its content
// headers through AdaptIncoming and AdaptOutgoing.

// Flags that say which properties a content header has. They follow in this order.
const (
	hasContentType = 1 << (15 - iota)
	hasContentEncoding
	hasHeaders
	hasDeliveryMode
	hasPriority
)

const (
	// flagsAt is the place of those flags, after the class, the weight and the body's size.
	flagsAt = 12

	// priorityZero is a bit in the DeliveryMode of a Delivery or a Publishing, and
	// never on the wire. It means that the message has the priority 0 rather than
	// none, which a quorum queue takes for 4 from RabbitMQ 4.3 on. A header would
	// do as well, but would cost every task 15 allocations.
	priorityZero = 0x80

	// headerEncoded stands for all the headers of a delivery, still encoded, if
	// the library could not have parsed them. Restore decodes it.
	headerEncoded = prefix + "encoded-headers"
)

// StatePriority has the message carry its priority even if that is 0. Call it
// after setting DeliveryMode.
func StatePriority(p *amqp.Publishing) {
	if p.Priority == 0 {
		p.DeliveryMode |= priorityZero
	}
}

// contentHeader is the payload of such a frame, in parts that share its memory.
type contentHeader struct {
	flags   uint16
	start   []byte // all before the header table
	headers []byte // the table's content
	rest    []byte // the delivery mode, the priority and the properties after them
}

func splitContentHeader(payload []byte) (h contentHeader, ok bool) {
	if len(payload) < flagsAt+2 {
		return h, false
	}
	h.flags, h.rest, ok = binary.BigEndian.Uint16(payload[flagsAt:]), payload[flagsAt+2:], true
	for _, flag := range [...]uint16{hasContentType, hasContentEncoding} {
		if ok && h.flags&flag != 0 {
			_, h.rest, ok = cutShort(h.rest)
		}
	}
	h.start = payload[:len(payload)-len(h.rest)]
	if ok && h.flags&hasHeaders != 0 {
		h.headers, h.rest, ok = cutLong(h.rest)
	}
	return h, ok && len(h.rest) >= h.size(hasDeliveryMode)+h.size(hasPriority)
}

// size is that of a one-byte property: 1, or 0 if it is absent.
func (h *contentHeader) size(flag uint16) int { return int(min(h.flags&flag, 1)) }

// AdaptIncoming appends the payload of a content header from the broker to out,
// in a form that the library can parse. It may change payload.
func AdaptIncoming(out, payload []byte) []byte {
	h, ok := splitContentHeader(payload)
	if !ok {
		return append(out, payload...)
	}
	mode := h.size(hasDeliveryMode)
	if mode > 0 {
		h.rest[0] &^= priorityZero
	}
	if h.flags&hasPriority != 0 && h.rest[mode] == 0 {
		h.rest[0] |= priorityZero
		if mode == 0 { // the priority's byte becomes the delivery mode
			binary.BigEndian.PutUint16(payload[flagsAt:], h.flags&^hasPriority|hasDeliveryMode)
		}
	}
	if makeReadable(h.headers, true, 0) {
		return append(out, payload...)
	}
	table := appendValue(nil, amqp.Table{headerEncoded: h.headers})[1:]
	return append(append(append(out, h.start...), table...), h.rest...)
}

// AdaptOutgoing appends the payload of a content header from the library to out,
// as the broker is to get it. It may change payload.
func AdaptOutgoing(out, payload []byte) []byte {
	h, ok := splitContentHeader(payload)
	if !ok || h.flags&hasDeliveryMode == 0 || h.rest[0]&priorityZero == 0 {
		return append(out, payload...)
	}
	h.rest[0] &^= priorityZero
	if h.flags&hasPriority != 0 {
		return append(out, payload...)
	}
	binary.BigEndian.PutUint16(payload[flagsAt:], h.flags|hasPriority)
	priorityAt := len(payload) - len(h.rest) + 1
	return append(append(append(out, payload[:priorityAt]...), 0), payload[priorityAt:]...)
}
