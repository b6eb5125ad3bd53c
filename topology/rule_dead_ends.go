package topology

import (
	"fmt"
	"maps"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// checkDeadEnds reports the dead-letter and alternate exchanges that lead nowhere.
func (c *checker) checkDeadEnds() {
	leads := c.exchangesWithAWayOut()
	usable := func(o *Origin, key, what, name string) bool {
		if _, known := c.router.Exchange(name); !known {
			c.warn(o, key, ruleDeadEnd, fmt.Sprintf("the %s %q is not in the file", what, name),
				c.suggest(name, maps.Keys(c.exchanges), "add it under exchanges, with external: true if someone else declares it"))
		} else if !leads[name] {
			c.warn(o, key, ruleDeadEnd, fmt.Sprintf("the %s %q leads to no queue", what, name), "bind a queue to it")
		}
		return leads[name]
	}
	for _, e := range c.Exchanges {
		if e.Alternate != "" {
			usable(&e.Origin, argumentKey(arg.Alternate), "alternate exchange", e.Alternate)
		}
	}
	for _, p := range c.Policies {
		for _, key := range []string{arg.Alternate, "dead-letter-exchange"} {
			if name, _ := p.Definition[key].(string); name != "" {
				usable(&p.Origin, "definition", key, name)
			}
		}
	}
	traced := map[address]bool{} // whether it is lost; queues often share one
	for _, q := range c.Queues {
		s := c.settings[q.Name]
		exchange, deadLetters := s.DeadLetterExchange.Value, s.DeadLetterExchange.IsSet()
		if q.DeadLetter.Mode == ByPolicy && !deadLetters && q.Type != Stream {
			c.warn(&q.Origin, "dead_letter", ruleDeadEnd, unbackedMessage(q), unbackedFix+", or ignore this rule if the policy is someone else's")
		}
		at := argumentKey(arg.DeadExchange)
		if !deadLetters || q.DeadLetter.Mode == Auto || !q.has(at) && !leads[exchange] ||
			exchange != "" && !usable(&q.Origin, at, "dead-letter exchange", exchange) {
			continue
		}
		for _, a := range c.deadLetterAddresses(q) {
			if _, done := traced[a]; !done {
				traced[a] = c.fateOf(a).lost
			}
			if traced[a] {
				c.warn(&q.Origin, at, ruleDeadEnd,
					fmt.Sprintf("a message that queue %q dead-letters to %q with the key %q reaches no queue", q.Name, a.exchange, a.key),
					"bind a queue there that takes this key, or give dead_letter a key that one takes")
				break
			}
		}
	}
}

// exchangesWithAWayOut returns the exchanges from which some path leads to a queue.
func (c *checker) exchangesWithAWayOut() map[string]bool {
	var pending []string
	sources := map[string][]string{}
	for _, b := range c.objects.Bindings {
		if b.ToExchange {
			sources[b.Destination] = append(sources[b.Destination], b.Source)
		} else {
			pending = append(pending, b.Source)
		}
	}
	for _, declared := range c.Exchanges {
		e, _ := c.router.Exchange(declared.Name)
		sources[e.Alternate] = append(sources[e.Alternate], e.Name)
		if c.opaque(e) {
			pending = append(pending, e.Name)
		}
	}
	leads := map[string]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		if name := pending[0]; !leads[name] {
			leads[name], pending = true, append(pending, sources[name]...)
		}
	}
	return leads
}

// address is where a message is published.
type address struct{ exchange, key string }

// deadLetterAddresses returns where a queue's dead letters go. Without a fixed
// key they keep their own, for which an example of each binding's key stands.
func (c *checker) deadLetterAddresses(q *Queue) []address {
	s := c.settings[q.Name]
	exchange := s.DeadLetterExchange.Value
	if !s.DeadLetterExchange.IsSet() {
		return nil
	}
	if s.DeadLetterKey.IsSet() || c.kind(exchange) == routing.Fanout {
		return []address{{exchange, s.DeadLetterKey.Value}}
	}
	var addresses []address
	for _, b := range q.Bindings {
		switch c.kind(b.Exchange) {
		case routing.Direct:
			addresses = append(addresses, address{exchange, b.Key})
		case routing.Topic:
			if !matchesAll(b.Key) { // which says nothing about the keys in use
				addresses = append(addresses, address{exchange, routing.ExampleKey(b.Key)})
			}
		}
	}
	return addresses
}

// checkExpiryCycles reports the loops in which every step is an expiry. The
// broker drops a message when it comes round to a queue that it expired in.
func (c *checker) checkExpiryCycles() {
	s := &cycleSearch{checker: c, depth: map[string]int{}, entered: map[address]int{}}
	for _, q := range c.Queues {
		s.visit(q.Name)
	}
}

// cycleSearch is a depth-first search through expiring queues and the addresses
// between them. It follows each address once, however many queues share it.
type cycleSearch struct {
	*checker
	path    []string
	depth   map[string]int  // a queue's place in path, or finished
	entered map[address]int // the place in path of the queue that it led to, or finished
}

const finished = -1

func (s *cycleSearch) visit(name string) {
	q, declared := s.queues[name]
	if !declared || !s.settings[name].MessageTTL.IsSet() {
		return
	}
	if start, seen := s.depth[name]; seen {
		s.reportLoop(start)
		return
	}
	s.depth[name], s.path = len(s.path), append(s.path, name)
	for _, a := range s.deadLetterAddresses(q) {
		if start, seen := s.entered[a]; seen {
			s.reportLoop(start)
			continue
		}
		s.entered[a] = len(s.path)
		for _, next := range s.router.AppendQueues(nil, a.exchange, a.key, nil) {
			s.visit(next)
		}
		s.entered[a] = finished
	}
	s.depth[name], s.path = finished, s.path[:len(s.path)-1]
}

func (s *cycleSearch) reportLoop(start int) {
	if start == finished {
		return
	}
	q := s.queues[s.path[start]]
	s.warn(&q.Origin, argumentKey(arg.DeadExchange), ruleExpiryCycle,
		fmt.Sprintf("a message that expires in %s comes back to %q, and the broker drops it", quoteAll(s.path[start:]), q.Name),
		"remove the ttl of one queue in the loop, or replace the loop with retry")
}
