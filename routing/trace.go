package routing

import "slices"

// Trace is the way of one message through the exchanges.
type Trace struct {
	// Hops holds each exchange that the message passes, once, beginning with the
	// one it is published to. It is empty for the default or an unknown exchange.
	Hops []Hop
	// Queues is what [Table.AppendQueues] gives.
	Queues []string
}

// Hop is what one exchange does with a message.
type Hop struct {
	Exchange
	// Matched holds the places in Config.Bindings of the bindings that match, in order.
	Matched []int
	// Diverted is set if none does, and the message goes on to the alternate exchange.
	Diverted bool
}

// Trace routes a message as [Table.AppendQueues] does, and records each step.
func (t *Table) Trace(exchange, key string, headers map[string]any) Trace {
	w := t.begin()
	defer t.walks.Put(w)
	w.visits, w.places = w.visits[:0], w.places[:0]
	w.route(exchange, key, headers, func(diverted bool) {
		slices.Sort(w.matched)
		matched := slices.Compact(w.matched)
		for _, b := range matched {
			w.places = append(w.places, int(b))
		}
		w.visits = append(w.visits, visit{len(matched), diverted})
	})
	// Only now is the size known, and growing a long trace costs more than routing it.
	trace, places := Trace{Hops: slices.Grow([]Hop(nil), len(w.visits)), Queues: w.appendQueues(nil)}, slices.Clone(w.places)
	for i, v := range w.visits {
		hop := Hop{Exchange: t.config.Exchanges[w.pending[i]], Diverted: v.diverted}
		if v.matched > 0 {
			hop.Matched, places = places[:v.matched:v.matched], places[v.matched:]
		}
		trace.Hops = append(trace.Hops, hop)
	}
	return trace
}

// A visit is a hop in the making.
type visit struct {
	matched  int // how many of walk.places are its own
	diverted bool
}

// Exchange returns an exchange of the table.
func (t *Table) Exchange(name string) (Exchange, bool) {
	id, ok := t.exchangeID[name]
	if !ok {
		return Exchange{}, false
	}
	return t.config.Exchanges[id], true
}
