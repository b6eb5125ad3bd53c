package outbox

import (
	"math/bits"
	"sync"
)

// pooledFrom is the size from which a body's copy is worth using again.
const pooledFrom = 1 << 10

// spareBodies holds buffers by size class. Fresh ones would cost more in page
// faults and collections than all the rest of a large publish.
var spareBodies [4 * bits.UintSize]sync.Pool

// sizeClass rounds a size up, by at most a quarter, to 5 to 8 times a power of two.
func sizeClass(size int) (pool *sync.Pool, capacity int) {
	shift := bits.Len(uint(size-1)) - 3
	units := (size-1)>>shift + 1
	return &spareBodies[4*shift+units-5], units << shift
}

// copyBody replaces the sender's body with a copy.
func (p *Pending) copyBody() {
	var room []byte
	if size := len(p.envelope.Body); size >= pooledFrom {
		pool, capacity := sizeClass(size)
		if p.buffer, _ = pool.Get().(*[]byte); p.buffer == nil {
			p.buffer = new(make([]byte, 0, capacity))
		}
		room = *p.buffer
	}
	p.envelope.Body = append(room, p.envelope.Body...)
}

// freeBody ends the use of the copy.
func (p *Pending) freeBody() {
	if p.buffer != nil {
		pool, _ := sizeClass(cap(*p.buffer))
		pool.Put(p.buffer)
		p.buffer = nil
	}
}
