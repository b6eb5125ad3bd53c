package topology

import (
	"fmt"

	"github.com/amqproute/amqproute/routing"
)

// ways spares many keys the same long walk through the exchanges.
//
// An exit is a binding that chooses a queue by the key. Nothing is wrong with a
// message that takes one, and until it does, it goes as it would without any
// exits. That way depends only on where it enters and on which of the other
// bindings' patterns it matches, so keys that agree in these share it.
type ways struct {
	*checker
	exitless *routing.Table
	// index has each distinct pattern as a binding, at its place in patterns.
	index    *routing.Table
	patterns []patternUse
	// known holds nil for a way that only one key has asked for.
	known map[wayID]*way
	held  int // exchanges, in all of known
}

// patternUse is what the bindings with one key, on exchanges of one kind, do.
type patternUse struct {
	exits  map[string]bool // the exchanges on which it is an exit
	steers bool            // it is also on a binding that is no exit
}

type wayID struct{ exchange, steering string }

type way struct {
	passes map[string]bool
	fate   fate // of a message that finds no exit
}

func (c *checker) newWays() *ways {
	const topic, direct, sink = string(routing.Topic), string(routing.Direct), "sink"
	w := &ways{checker: c, known: map[wayID]*way{}}
	index := routing.Config{
		Exchanges: []routing.Exchange{{Name: topic, Kind: routing.Topic}, {Name: direct, Kind: routing.Direct}, {Name: sink}},
	}
	places, left := map[address]int{}, c.repeatedBindings()
	for i, b := range c.objects.Bindings {
		pattern := address{string(c.kind(b.Source)), b.Key}
		if pattern.exchange != topic && pattern.exchange != direct {
			continue
		}
		if _, listed := places[pattern]; !listed {
			places[pattern], w.patterns = len(w.patterns), append(w.patterns, patternUse{exits: map[string]bool{}})
			index.Bindings = append(index.Bindings, routing.Binding{Source: pattern.exchange, Destination: sink, ToExchange: true, Key: b.Key})
		}
		if use := &w.patterns[places[pattern]]; c.chooses(b) {
			use.exits[b.Source], left = true, append(left, i)
		} else {
			use.steers = true
		}
	}
	w.index, w.exitless = routing.New(index), c.tableWithout(left)
	return w
}

// recall returns the fate of a message, unless it is the first to go its way.
func (w *ways) recall(a address) (f fate, known bool) {
	var matched, steering []int
	for _, kind := range []routing.Kind{routing.Topic, routing.Direct} {
		matched = append(matched, w.index.Trace(string(kind), a.key, nil).Hops[0].Matched...)
	}
	for _, place := range matched {
		if w.patterns[place].steers {
			steering = append(steering, place)
		}
	}
	id := wayID{a.exchange, fmt.Sprint(steering)}
	shared, asked := w.known[id]
	if !asked {
		w.known[id] = nil
		return fate{}, false
	}
	if shared == nil {
		shared = w.walk(a)
		w.known[id] = shared
	}
	for _, place := range matched {
		if intersect(w.patterns[place].exits, shared.passes) {
			return fate{}, true
		}
	}
	return shared.fate, true
}

// walk finds a way. It forgets the others rather than let them outgrow the file.
func (w *ways) walk(a address) *way {
	trace := w.exitless.Trace(a.exchange, a.key, nil)
	if w.held += len(trace.Hops); w.held > 32*len(w.objects.Bindings) {
		w.known, w.held = map[wayID]*way{}, len(trace.Hops)
	}
	found := &way{passes: make(map[string]bool, len(trace.Hops)), fate: w.judge(trace)}
	for _, h := range trace.Hops {
		found.passes[h.Name] = true
	}
	return found
}

// intersect takes time in proportion to the smaller set.
func intersect(a, b map[string]bool) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	for name := range a {
		if b[name] {
			return true
		}
	}
	return false
}
