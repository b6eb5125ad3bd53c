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

// node is a state in a trie of topic patterns, in which * stands for one word
// and # for any number of them.
type node struct {
	words      map[string]*node
	star, hash *node
	ends       []int32 // the patterns that end here
	loops      bool    // reached by #, so any word leads back here
	mark       int32   // if it loops: its place in walk.nodeMarks
}

// insert adds a pattern. It numbers new # nodes from *marks upwards.
func (n *node) insert(pattern string, id int32, marks *int32) {
	for _, word := range Words(pattern) {
		switch word {
		case "#":
			if n.loops {
				continue // #.# is #
			}
			if n.hash == nil {
				n.hash = &node{loops: true, mark: *marks}
				*marks++
			}
			n = n.hash
		case "*":
			if n.star == nil {
				n.star = &node{}
			}
			n = n.star
		default:
			if n.words[word] == nil {
				if n.words == nil {
					n.words = map[string]*node{}
				}
				n.words[word] = &node{}
			}
			n = n.words[word]
		}
	}
	n.ends = append(n.ends, id)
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
			next = w.enter(next, n.words[word], stamp)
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
