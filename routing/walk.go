package routing

import "slices"

// walk is the scratch space of one lookup. Walks are pooled, and a mark counts
// only if it holds the current stamp, so nothing is cleared between lookups.
type walk struct {
	table *Table
	stamp uint64

	nodeMarks     []uint64
	exchangeMarks []uint64
	queueMarks    []uint64

	keys         []string
	pending      []int32 // exchanges reached, in order
	matched      []int32 // bindings matched at the current exchange
	queues       []int32
	active, next []*node

	// For a trace: what each of pending did, and the bindings that they matched.
	visits []visit
	places []int

	// A lookup's slices start here, so that a new walk costs two allocations.
	room struct {
		keys                     [4]string
		pending, matched, queues [32]int32
		active, next             [16]*node
	}
}

func newWalk(t *Table) *walk {
	nodes, exchanges := int(t.nodes), len(t.exchanges)
	marks := make([]uint64, nodes+exchanges+len(t.config.Queues))
	w := &walk{
		table:         t,
		nodeMarks:     marks[:nodes],
		exchangeMarks: marks[nodes : nodes+exchanges],
		queueMarks:    marks[nodes+exchanges:],
	}
	w.keys, w.active, w.next = w.room.keys[:0], w.room.active[:0], w.room.next[:0]
	w.pending, w.matched, w.queues = w.room.pending[:0], w.room.matched[:0], w.room.queues[:0]
	return w
}

// begin takes a walk from the pool. The caller puts it back.
func (t *Table) begin() *walk {
	w, _ := t.walks.Get().(*walk)
	return w
}

func (w *walk) newStamp() uint64 {
	w.stamp++
	return w.stamp
}

// route fills w.queues. If visit is not nil, it is told of each exchange that
// the message passes, while w.matched holds the bindings matched there.
func (w *walk) route(exchange, key string, headers map[string]any, visit func(diverted bool)) {
	t, stamp := w.table, w.newStamp()
	w.pending, w.queues = w.pending[:0], w.queues[:0]
	w.keys = append(w.keys[:0], key)
	if len(headers) > 0 {
		w.keys = appendKeys(appendKeys(w.keys, headers["CC"]), headers["BCC"])
	}

	if exchange == "" {
		for _, name := range w.keys {
			if id, ok := t.queueID[name]; ok {
				w.queues = appendOnce(w.queues, id, w.queueMarks, stamp)
			}
		}
	} else if id, ok := t.exchangeID[exchange]; ok {
		w.pending = appendOnce(w.pending, id, w.exchangeMarks, stamp)
	}

	for i := 0; i < len(w.pending); i++ {
		e := &t.exchanges[w.pending[i]]
		w.match(e, headers)
		for _, b := range w.matched {
			if to := t.targets[b]; to.exchange {
				w.pending = appendOnce(w.pending, to.id, w.exchangeMarks, stamp)
			} else {
				w.queues = appendOnce(w.queues, to.id, w.queueMarks, stamp)
			}
		}
		diverted := len(w.matched) == 0 && e.alternate != none && e.kind.Predictable()
		if diverted {
			w.pending = appendOnce(w.pending, e.alternate, w.exchangeMarks, stamp)
		}
		if visit != nil {
			visit(diverted)
		}
	}
}

// match fills w.matched, in which a binding may stand more than once.
func (w *walk) match(e *exchange, headers map[string]any) {
	w.matched = w.matched[:0]
	switch e.kind {
	case Fanout:
		w.matched = append(w.matched, e.bindings...)
	case Direct:
		for _, key := range w.keys {
			w.matched = append(w.matched, e.direct[key]...)
		}
	case Topic:
		for _, key := range w.keys {
			w.matchTopic(e.topic, key)
		}
	case Headers:
		w.matched = e.headers.appendMatches(w.matched, headers)
	}
}

func (w *walk) appendQueues(dst []string) []string {
	slices.Sort(w.queues)
	for _, id := range w.queues {
		dst = append(dst, w.table.config.Queues[id])
	}
	return dst
}

func appendOnce(ids []int32, id int32, marks []uint64, stamp uint64) []int32 {
	if marks[id] == stamp {
		return ids
	}
	marks[id] = stamp
	return append(ids, id)
}

// appendKeys appends the routing keys in the value of a CC or BCC header.
func appendKeys(keys []string, header any) []string {
	switch list := header.(type) {
	case []string:
		return append(keys, list...)
	case []any:
		for _, item := range list {
			if key, ok := item.(string); ok {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
