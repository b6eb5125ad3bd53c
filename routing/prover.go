package routing

import (
	"encoding/binary"
	"slices"
	"strconv"
)

// Prover reduces the endless set of task names that a route matches to a few
// samples that stand for the worst of them. It is not safe for concurrent use.
//
// A pattern can ask for a word but never forbid one. So a name that fills the
// route's wildcards with a word no pattern knows matches as few bindings, and as
// few earlier routes, as any name of its shape; only the number of words in each
// # is left to vary. The one way in which matching more can reach less is a
// binding to another exchange that keeps a message from an alternate exchange,
// so the words of those bindings are tried too. Two names that leave every
// pattern in the same state have the same future, which ends the search.
type Prover struct {
	table   *Table
	root    *node              // of one trie with every pattern and key of the table
	diverts map[*node][]string // the words that go on towards such a binding
	ids     map[*node]uint32
	fresh   string
	reserve int
}

// Each route may take routeSteps, and beyond that draws on a shared reserve, so
// that the whole proof takes linear time whatever the patterns.
const (
	routeSteps   = 2_000
	reserveSteps = 2_000_000
)

// Samples is the result of [Prover.Samples].
type Samples struct {
	// Names are task names that the route takes, shortest first. If any of the
	// route's names reaches no queue, one of these does. If there are none,
	// earlier routes take all the names.
	Names []string
	// Earlier holds the earlier routes that took samples from this one, in order.
	Earlier []int
	// Complete is false if the search gave up, and then the above prove nothing
	// about the other names.
	Complete bool
}

// NewProver prepares to prove the routes of a table.
func NewProver(t *Table) *Prover {
	p := &Prover{table: t, root: &node{}, diverts: map[*node][]string{}, ids: map[*node]uint32{}, reserve: reserveSteps}
	known, seen := map[string]bool{}, map[*node]bool{}
	add := func(pattern string, diverts bool) {
		n := p.root
		for _, word := range Words(pattern) {
			known[word] = true
			next := n.child(word, new(int32))
			if diverts && !seen[next] && !IsWildcard(word) {
				seen[next], p.diverts[n] = true, append(p.diverts[n], word)
			}
			n = next
		}
	}
	for _, r := range t.config.Routes {
		add(r.Task, false)
	}
	safe := make([]bool, len(t.exchanges))
	for i := range t.exchanges {
		safe[i] = t.keepsAll(&t.exchanges[i])
	}
	for _, e := range t.exchanges {
		for _, id := range e.bindings {
			if b := t.config.Bindings[id]; e.kind == Topic || e.kind == Direct {
				add(b.Key, b.ToExchange && e.alternate != none && !safe[t.targets[id].id])
			}
		}
	}
	p.fresh = "example"
	for n := 2; known[p.fresh]; n++ {
		p.fresh = "example" + strconv.Itoa(n)
	}
	return p
}

// keepsAll reports whether an exchange plainly gives every message to a queue.
func (t *Table) keepsAll(e *exchange) bool {
	return e.kind == Fanout && slices.ContainsFunc(e.bindings, func(id int32) bool { return !t.config.Bindings[id].ToExchange })
}

// prefix is the beginning of a task name.
type prefix struct {
	text  string
	begun bool    // it has a word, even if only an empty one
	place int     // how many of the route's words it has passed
	live  []*node // the states in which it leaves the patterns
}

// search is the work on one route.
type search struct {
	*Prover
	queue []prefix
	seen  map[string]bool
	steps int
	limit int // of steps
}

// Samples returns the samples of the route at a place in Config.Routes.
func (p *Prover) Samples(route int) Samples {
	words := Words(p.table.config.Routes[route].Task)
	// Half of the reserve at most, so that one route cannot starve the others.
	s := search{Prover: p, seen: map[string]bool{}, limit: routeSteps + p.reserve/2}
	s.push(prefix{live: withHash(nil, p.root)})
	var samples Samples
	for ; len(s.queue) > 0 && s.steps < s.limit; s.queue = s.queue[1:] {
		at := s.queue[0]
		if at.place < len(words) {
			s.extend(at, words[at.place])
		} else if first, ok := p.table.RouteIndex(at.text); ok && at.text != "" && first == route {
			samples.Names = append(samples.Names, at.text)
		} else if ok && at.text != "" {
			samples.Earlier = append(samples.Earlier, first)
		}
	}
	p.reserve = max(p.reserve-max(s.steps-routeSteps, 0), 0)
	slices.Sort(samples.Earlier)
	samples.Earlier, samples.Complete = slices.Compact(samples.Earlier), s.steps < s.limit
	return samples
}

// extend queues every way in which a prefix can meet the route's next word.
func (s *search) extend(at prefix, word string) {
	if !IsWildcard(word) {
		s.push(at.then(word, 1))
		return
	}
	advance := 1
	if word == "#" {
		s.push(prefix{at.text, at.begun, at.place + 1, at.live})
		advance = 0
	}
	s.push(at.then(s.fresh, advance))
	for _, n := range at.live {
		for _, word := range s.diverts[n] {
			if s.steps >= s.limit {
				return
			}
			s.push(at.then(word, advance))
		}
	}
}

func (at prefix) then(word string, advance int) prefix {
	next := prefix{text: word, begun: true, place: at.place + advance}
	if at.begun {
		next.text = at.text + "." + word
	}
	for _, n := range at.live {
		if n.loops {
			next.live = append(next.live, n)
		}
		next.live = withHash(withHash(next.live, n.after(word)), n.star)
	}
	return next
}

func withHash(live []*node, n *node) []*node {
	for ; n != nil; n = n.hash {
		live = append(live, n)
	}
	return live
}

// push queues a prefix, unless an equivalent one has been queued.
func (s *search) push(at prefix) {
	s.steps += 1 + len(at.live)
	for _, n := range at.live {
		if s.ids[n] == 0 {
			s.ids[n] = uint32(len(s.ids) + 1)
		}
	}
	at.live = slices.Compact(slices.SortedFunc(slices.Values(at.live), func(a, b *node) int { return int(s.ids[a]) - int(s.ids[b]) }))
	state := binary.AppendUvarint(nil, uint64(at.place))
	for _, n := range at.live {
		state = binary.AppendUvarint(state, uint64(s.ids[n]))
	}
	if !s.seen[string(state)] {
		s.seen[string(state)] = true
		s.queue = append(s.queue, at)
	}
}
