package wire

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A message's properties and headers travel in one frame. The broker delivers
// such a frame at any size, but takes none that is larger than its frame_max. So
// a message can be read and yet be too large to be published again: because of
// what the broker or we have added, or because it came by another protocol.
// Every limit in this file is a frame_max, and 0 or less is no limit.

const (
	// HeaderSpilled is an integer: how many bytes at the start of the body are headers. See Spill.
	HeaderSpilled = prefix + "spilled"

	// usualFrame is the default of frame_max.
	usualFrame = 128 << 10
	// historyRoom is more than retrying or parking adds to a message's headers.
	historyRoom = maxErrorText + 2<<10
)

// Fits reports whether the broker takes the message's headers.
func Fits(p *amqp.Publishing, limit int) bool { return limit <= 0 || frameSize(p) <= limit }

// CheckFrame returns ErrTooLarge if a frame of that size, from Measure, is past the limit.
func CheckFrame(size, limit int) error {
	if limit <= 0 || size <= limit {
		return nil
	}
	return fmt.Errorf("%w: the headers take %d bytes, and the broker's frame_max is %d", ErrTooLarge, size, limit)
}

// NearlyFills reports whether a delivery's headers may leave too little of a frame for its history.
func NearlyFills(d *amqp.Delivery, limit int) bool {
	return limit > 0 && frameSize(new(Copy(d)))+historyRoom > limit
}

// Trim removes what the broker and Copy have added to a message that does not
// fit, and reports whether it fits then. One that came over AMQP 0-9-1 does.
func Trim(p *amqp.Publishing, limit int) bool {
	if !Fits(p, limit) {
		maps.DeleteFunc(p.Headers, func(name string, _ any) bool { return addedByBroker(name) })
	}
	if !Fits(p, limit) {
		delete(p.Headers, HeaderExchange)
	}
	return Fits(p, limit)
}

// Spill makes a message fit without losing anything: it moves the largest headers
// to the start of the body. Only Restore undoes that, so it is for queues that
// other clients do not consume. It leaves a message that fits as it is.
func Spill(p *amqp.Publishing, limit int) {
	if Fits(p, limit) {
		return
	}
	sizes := make(map[string]int, len(p.Headers))
	for name, value := range p.Headers {
		sizes[name] = entrySize(name, value)
	}
	largestFirst := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	// The broker adds headers to a delivery, and other clients cannot read one that has outgrown the frame.
	excess := frameSize(p) + min(historyRoom, limit/2) - limit
	var spilled []byte
	for _, name := range largestFirst {
		if len(spilled) >= excess {
			break
		}
		spilled = appendEntry(spilled, name, p.Headers[name])
		delete(p.Headers, name)
	}
	p.Headers[HeaderSpilled] = int64(len(spilled))
	p.Body = append(spilled, p.Body...)
}

// Restore gives a delivery the headers that Spill or AdaptIncoming put out of the
// way. Call it before reading the headers or the body of a user's message.
func Restore(d *amqp.Delivery) {
	if encoded, ok := d.Headers[headerEncoded].([]byte); ok {
		restore(d, headerEncoded, encoded)
	}
	if n, ok := d.Headers[HeaderSpilled].(int64); ok && n >= 0 && n <= int64(len(d.Body)) && restore(d, HeaderSpilled, d.Body[:n]) {
		d.Body = d.Body[n:]
	}
}

// restore replaces the marker by the encoded headers. Those already there are newer, and stay.
func restore(d *amqp.Delivery, marker string, encoded []byte) bool {
	headers, ok := decodeTable(encoded, 0)
	if ok {
		delete(d.Headers, marker)
		maps.Copy(headers, d.Headers)
		d.Headers = headers
	}
	return ok
}
