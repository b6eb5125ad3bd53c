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
	var trace Trace
	w.route(exchange, key, headers, func(id int32, diverted bool) {
		hop := Hop{Exchange: t.config.Exchanges[id], Diverted: diverted}
		for _, b := range w.matched {
			hop.Matched = append(hop.Matched, int(b))
		}
		slices.Sort(hop.Matched)
		hop.Matched = slices.Compact(hop.Matched)
		trace.Hops = append(trace.Hops, hop)
	})
	trace.Queues = w.appendQueues(nil)
	return trace
}

// Exchange returns an exchange of the table.
func (t *Table) Exchange(name string) (Exchange, bool) {
	id, ok := t.exchangeID[name]
	if !ok {
		return Exchange{}, false
	}
	return t.config.Exchanges[id], true
}
