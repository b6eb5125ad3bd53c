//go:build unix

package chaos_test

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// capacity is the most messages that a run can number.
const capacity = 16 << 20

// A ledger is the memory that the test shares with its workers, through a
// mapped file. What a worker writes there survives its kill -9, and reaches the
// test by a way that has nothing to do with the broker.
type ledger struct {
	publishers, consumers [2]worker
	// finish tells the publishers to start on no more messages.
	finish atomic.Bool
	// messages is indexed by number. Publisher i sends the numbers that are i modulo 2.
	messages [capacity]struct {
		confirmed atomic.Bool
		handled   atomic.Uint32
	}
}

// Of the two publishers, and of the two consumers, one lives through the whole
// run, so that a leak would show, and one is killed again and again.
const survivor, victim = 0, 1

// A worker is the part of the ledger that belongs to one process.
type worker struct {
	// done counts the messages confirmed or handled.
	done atomic.Int64
	// numbered counts the messages that a publisher has started on.
	numbered atomic.Int64
	// rejected counts a publisher's ErrRejected results.
	rejected atomic.Int64
	// blocked is set while a publisher's Health names a memory alarm.
	blocked atomic.Bool
	// paused makes a consumer's handlers wait before they do their work, and holding counts them.
	paused  atomic.Bool
	holding atomic.Int64
	// The test sets measure. The worker fills in its usage and clears it.
	measure          atomic.Bool
	goroutines, heap atomic.Int64
}

// openLedger maps the file, which it creates if need be, for the rest of the process's life.
func openLedger(path string) (*ledger, error) {
	const size = int(unsafe.Sizeof(ledger{}))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*ledger)(unsafe.Pointer(unsafe.SliceData(memory))), nil
}

// number is the number of a publisher's i-th message.
func number(publisher int, i int64) int64 { return 2*i + int64(publisher) }

// sent yields the number of every message that a publisher has started on.
func (l *ledger) sent(yield func(int64) bool) {
	for p := range l.publishers {
		for i := range l.publishers[p].numbered.Load() {
			if !yield(number(p, i)) {
				return
			}
		}
	}
}

func (l *ledger) confirmed() int64 {
	return l.publishers[survivor].done.Load() + l.publishers[victim].done.Load()
}
