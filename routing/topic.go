package routing

import "strings"

// Words splits a routing key or a topic pattern at its dots. Empty words
// count, but the empty string has no words at all.
func Words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// IsWildcard reports whether a word of a topic pattern is * or #.
func IsWildcard(word string) bool { return word == "*" || word == "#" }

// node is a state in a trie of topic patterns, in which * stands for one word
// and # for any number of them.
type node struct {
	// Most nodes have one word after them, which then costs no map.
	word       string
	next       *node
	words      map[string]*node // the others
	star, hash *node
	ends       []int32 // the patterns that end here
	loops      bool    // reached by #, so any word leads back here
	mark       int32   // if it loops: its place in walk.nodeMarks
}

// insert adds a pattern. It numbers new # nodes from *marks upwards.
func (n *node) insert(pattern string, id int32, marks *int32) {
	for _, word := range Words(pattern) {
		n = n.child(word, marks)
	}
	n.ends = append(n.ends, id)
}

// child returns the node that follows by a word of a pattern, and adds it if need be.
func (n *node) child(word string, marks *int32) *node {
	switch {
	case word == "#" && n.loops: // #.# is #
		return n
	case word == "#":
		if n.hash == nil {
			n.hash = &node{loops: true, mark: *marks}
			*marks++
		}
		return n.hash
	case word == "*":
		if n.star == nil {
			n.star = &node{}
		}
		return n.star
	}
	switch {
	case n.after(word) != nil:
	case n.next == nil:
		n.word, n.next = word, &node{}
	case n.words == nil:
		n.words = map[string]*node{word: {}}
	default:
		n.words[word] = &node{}
	}
	return n.after(word)
}

// after returns the node that follows by a literal word, or nil.
func (n *node) after(word string) *node {
	if n.word == word {
		return n.next
	}
	return n.words[word]
}

// matchTopic appends to w.matched the patterns that match key. It advances all
// live states together and never backtracks, so no pattern costs more than its
// length times the key's.
func (w *walk) matchTopic(root *node, key string) {
	stamp := w.newStamp()
	active, next := w.enter(w.active[:0], root, stamp), w.next
	for more := key != ""; more && len(active) > 0; {
		var word string
		word, key, more = strings.Cut(key, ".")
		next = next[:0]
		for _, n := range active {
			if n.loops {
				next = append(next, n)
			}
			next = w.enter(next, n.after(word), stamp)
			next = w.enter(next, n.star, stamp)
		}
		active, next = next, active
	}
	for _, n := range active {
		w.matched = append(w.matched, n.ends...)
	}
	w.active, w.next = active, next
}

// enter makes n live, and with it the # that follows, which may match no word.
// A # node stays live from then on, so it is entered only once.
func (w *walk) enter(live []*node, n *node, stamp uint64) []*node {
	if n == nil {
		return live
	}
	live = append(live, n)
	if n.hash != nil && w.nodeMarks[n.hash.mark] != stamp {
		w.nodeMarks[n.hash.mark] = stamp
		live = append(live, n.hash)
	}
	return live
}

// Overlap reports whether some routing key matches both of two topic patterns.
func Overlap(a, b string) bool {
	x, y := Words(a), Words(b)
	// After the pass for word i of x, row[j] tells whether x[i:] and y[j:] overlap.
	row, below := make([]bool, len(y)+1), make([]bool, len(y)+1)
	for i := len(x); i >= 0; i-- {
		row, below = below, row
		for j := len(y); j >= 0; j-- {
			moreX, moreY := i < len(x), j < len(y)
			switch {
			case moreX && x[i] == "#" || moreY && y[j] == "#":
				row[j] = moreX && below[j] || moreY && row[j+1]
			case moreX && moreY:
				row[j] = below[j+1] && (x[i] == y[j] || x[i] == "*" || y[j] == "*")
			default:
				row[j] = !moreX && !moreY
			}
		}
	}
	return row[0]
}
