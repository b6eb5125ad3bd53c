package events

import (
	"sync"

	"github.com/amqproute/amqproute/internal/broker"
)

const (
	// batchBytes is the size at which a batch is sent without waiting for more.
	batchBytes = 64 << 10
	// maxBatches bounds what waits for a broker that is slow or away: 4 MiB.
	maxBatches = 64
	// batchRoom lets a batch take its last event, if that is of a usual size, without growing.
	batchRoom = batchBytes + 8<<10
	// maxSpare is how many sent batches are kept for their memory. A busy worker fills several before one is sent.
	maxSpare = 4
)

// backlog holds encoded events, as JSON lists, until they can be sent.
type backlog struct {
	begun, filled chan struct{} // each has one slot, and signals that a batch has

	mu      sync.Mutex
	open    []byte   // a list with no closing bracket yet
	full    [][]byte // oldest first
	spare   [][]byte
	dropped int64
}

func newBacklog() *backlog {
	return &backlog{begun: make(chan struct{}, 1), filled: make(chan struct{}, 1)}
}

// add encodes an event, or drops it if there is no room.
func (b *backlog) add(e *Event, sender object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case len(b.full) >= maxBatches:
		b.dropped++
		return
	case len(b.open) == 0:
		b.open = append(b.blank(), '[')
		broker.Signal(b.begun)
	default:
		b.open = append(b.open, ',')
	}
	if b.open = appendEvent(b.open, e, sender); len(b.open) >= batchBytes {
		b.seal()
		broker.Signal(b.filled)
	}
}

func (b *backlog) blank() (batch []byte) {
	last := len(b.spare) - 1
	if last < 0 {
		return make([]byte, 0, batchRoom)
	}
	batch, b.spare = b.spare[last], b.spare[:last]
	return batch[:0]
}

func (b *backlog) seal() {
	b.full, b.open = append(b.full, append(b.open, ']')), nil
}

// take removes the batches, with the unfinished one if all is set. It also
// returns how many events were dropped since the last call.
func (b *backlog) take(all bool) (batches [][]byte, dropped int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if all && len(b.open) > 0 {
		b.seal()
	}
	batches, dropped = b.full, b.dropped
	b.full, b.dropped = nil, 0
	return batches, dropped
}

// recycle takes back the memory of a batch that has been sent.
func (b *backlog) recycle(batch []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.spare) < maxSpare {
		b.spare = append(b.spare, batch)
	}
}
