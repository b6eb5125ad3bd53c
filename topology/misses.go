package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// miss is how far a message is from matching, with the first reason why.
type miss struct {
	distance float64 // about 1 for each word or header that is wholly wrong
	reason   func() string
}

// plus adds a fault that comes before the others.
func (m miss) plus(distance float64, reason func() string) miss {
	return miss{m.distance + distance, reason}
}

// nearest keeps the few matches with the least distance.
type nearest struct {
	matches   []Match
	distances []float64
}

func (n *nearest) offer(m miss, match func() Match) {
	const most = 3
	i := len(n.distances)
	for i > 0 && m.distance < n.distances[i-1] {
		i--
	}
	if i < most {
		kept := match()
		kept.Reason = m.reason()
		n.matches, n.distances = slices.Insert(n.matches, i, kept), slices.Insert(n.distances, i, m.distance)
		n.matches, n.distances = n.matches[:min(len(n.matches), most)], n.distances[:min(len(n.distances), most)]
	}
}

// result leaves out those that are much further away than the nearest.
func (n *nearest) result() []Match {
	matches := []Match{}
	for i, m := range n.matches {
		if n.distances[i] <= n.distances[0]+0.5 {
			matches = append(matches, m)
		}
	}
	return matches
}

func (t *Topology) nearRoutes(task string) []Match {
	var n nearest
	for _, r := range t.Routes {
		if len(task) <= maxName {
			n.offer(keyMiss(r.Task, task, true), r.match)
		}
	}
	return n.result()
}

// nearBindings looks at the bindings of the exchanges that the message passed,
// and at those elsewhere that would have taken its key.
func (t *Topology) nearBindings(trace routing.Trace, key string, headers map[string]any) []Match {
	passed := map[string]bool{}
	for _, h := range trace.Hops {
		passed[h.Name] = true
	}
	var n nearest
	for place, b := range t.objects.Bindings {
		var m miss
		switch kind := t.kind(b.Source); {
		case b.Generated():
		case kind == routing.Headers && passed[b.Source]:
			m = headersMiss(b.Arguments, headers)
		case kind == routing.Topic || kind == routing.Direct:
			m = keyMiss(b.Key, key, kind == routing.Topic)
			if !passed[b.Source] {
				fits := m.distance == 0 && !t.takesAll(b)
				if m = (miss{}); fits {
					m = miss{0.5, func() string { return fmt.Sprintf("the key matches, but this binding is on exchange %q", b.Source) }}
				}
			}
		}
		if m.distance > 0 {
			n.offer(m, func() Match { return t.bindingMatch(place) })
		}
	}
	return n.result()
}

// keyMiss is the edit distance, in words, from a key to the nearest one that a
// pattern matches.
func keyMiss(pattern, key string, wildcards bool) miss {
	want, got := routing.Words(pattern), routing.Words(key)
	// After the pass for want[i], row[j] is the miss of got[j:] against want[i:].
	row, below := make([]miss, len(got)+1), make([]miss, len(got)+1)
	for i := len(want); i >= 0; i-- {
		row, below = below, row
		for j := len(got); j >= 0; j-- {
			var options []miss
			hash := i < len(want) && wildcards && want[i] == "#"
			if i < len(want) && j < len(got) && !hash {
				options = append(options, wordMiss(want[i], got[j], wildcards, below[j+1]))
			}
			if i < len(want) {
				options = append(options, missingWord(want[i], wildcards, below[j]))
			}
			if j < len(got) {
				options = append(options, extraWord(got[j], hash, row[j+1]))
			}
			if row[j] = (miss{}); len(options) > 0 {
				row[j] = slices.MinFunc(options, func(a, b miss) int { return cmp.Compare(a.distance, b.distance) })
			}
		}
	}
	return row[0]
}

func missingWord(want string, wildcards bool, rest miss) miss {
	switch {
	case wildcards && want == "#":
		return rest
	case wildcards && want == "*":
		return rest.plus(0.6, func() string { return "it needs one more word, for its *" })
	}
	return rest.plus(1.2, func() string { return fmt.Sprintf("it needs the word %q", want) })
}

func extraWord(got string, takenByHash bool, rest miss) miss {
	if takenByHash {
		return rest
	}
	return rest.plus(0.6, func() string { return fmt.Sprintf("the word %q is one too many", got) })
}

func wordMiss(want, got string, wildcards bool, rest miss) miss {
	if want == got || wildcards && want == "*" {
		return rest
	}
	edits := levenshtein.ComputeDistance(strings.ToLower(want), strings.ToLower(got))
	return rest.plus(0.1+float64(edits)/float64(max(len(want), len(got))), func() string {
		reason := fmt.Sprintf("it has %q in place of %q", want, got)
		switch {
		case edits == 0:
			reason += ", and case matters"
		case !wildcards && routing.IsWildcard(want):
			reason += ", and a direct exchange has no wildcards"
		case strings.ContainsAny(want, "*#"):
			reason += ", and a wildcard must be a whole word"
		}
		return reason
	})
}

func headersMiss(arguments, headers map[string]any) miss {
	rule := routing.NewHeaderRule(arguments)
	if rule.Matches(headers) {
		return miss{}
	}
	total := miss{reason: func() string { return "it has no header to compare" }}
	if rule.Any {
		total.distance = 2
	}
	for _, name := range slices.Backward(rule.Names) {
		m := headerMiss(name, arguments[name], headers)
		if rule.Any && m.distance <= total.distance {
			total = m
		} else if !rule.Any && m.distance > 0 {
			total = total.plus(m.distance, m.reason)
		}
	}
	return total
}

func headerMiss(name string, want any, headers map[string]any) miss {
	got, present := headers[name]
	rule := routing.NewHeaderRule(map[string]any{arg.Match: "all-with-x", name: want})
	switch {
	case rule.Matches(headers):
		return miss{}
	case !present:
		return miss{1, func() string { return fmt.Sprintf("the message has no header %q", name) }}
	case fmt.Sprint(got) == fmt.Sprint(want):
		return miss{0.1, func() string {
			return fmt.Sprintf("header %q is %s, not %s: the types differ", name, describeValue(got), describeValue(want))
		}}
	}
	return miss{0.6, func() string {
		return fmt.Sprintf("header %q is %s, not %s", name, describeValue(got), describeValue(want))
	}}
}

// describeValue writes a header value so that its type shows.
func describeValue(v any) string {
	text := fmt.Sprint(v)
	switch v.(type) {
	case string:
		return strconv.Quote(text)
	case float64:
		if !strings.ContainsAny(text, ".e") {
			return text + ".0"
		}
	}
	return text
}
