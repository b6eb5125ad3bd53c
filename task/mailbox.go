package task

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/amqproute/amqproute/task/protocol"
)

// post hands a reply to the results that await it.
func (r *replies) post(status protocol.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pointer := range r.mailboxes[status.ID] {
		if box := pointer.Value(); box != nil {
			box.put(status)
		}
	}
}

// expect returns a mailbox for the replies of these tasks.
func (r *replies) expect(ids []string) *mailbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	box := &mailbox{tenure: r.tenure}
	pointer := weak.Make(box)
	for _, id := range ids {
		r.mailboxes[id] = append(r.mailboxes[id], pointer)
	}
	runtime.AddCleanup(box, r.forget, ids)
	return box
}

func (r *replies) forget(ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		r.mailboxes[id] = slices.DeleteFunc(r.mailboxes[id], func(p weak.Pointer[mailbox]) bool { return p.Value() == nil })
		if len(r.mailboxes[id]) == 0 {
			delete(r.mailboxes, id)
		}
	}
}

// mailbox holds the replies for one Result.
type mailbox struct {
	tenure context.Context // its cause says why no more replies can be counted on

	mu      sync.Mutex
	log     []protocol.Status // only grows
	changed chan struct{}     // nil while nobody waits
}

func (b *mailbox) put(status protocol.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.log = append(b.log, status)
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// read returns the replies so far, and a channel that closes at the next one.
func (b *mailbox) read() ([]protocol.Status, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.log, b.changed
}

// watch calls see with each reply until it returns true.
func (b *mailbox) watch(ctx context.Context, see func(protocol.Status) bool) error {
	for seen := 0; ; {
		log, changed := b.read()
		if slices.ContainsFunc(log[seen:], see) {
			return nil
		}
		seen = len(log)
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-b.tenure.Done():
			return context.Cause(b.tenure)
		}
	}
}
