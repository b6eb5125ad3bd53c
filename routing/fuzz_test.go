package routing_test

import (
	"slices"
	"testing"

	"github.com/amqproute/amqproute/routing"
)

// reference matches by the definition, one row of a table for each word of the pattern.
func reference(pattern, key string) bool {
	words := routing.Words(key)
	took := make([]bool, len(words)+1) // took[i]: the pattern so far matches i words
	took[0] = true
	for _, p := range routing.Words(pattern) {
		next := make([]bool, len(took))
		for i := range next {
			if p == "#" {
				next[i] = slices.Contains(took[:i+1], true)
			} else {
				next[i] = i > 0 && took[i-1] && (p == "*" || p == words[i-1])
			}
		}
		took = next
	}
	return took[len(words)]
}

// Two patterns share a trie, and neither may disturb the other.
func FuzzTopic(f *testing.F) {
	f.Add("a.#.b", "a.#", "a.x.b")
	f.Add("#.#.*", "#.*.#", "")
	f.Add("*..#", "", "..")
	f.Fuzz(func(t *testing.T, first, second, key string) {
		if max(len(first), len(second), len(key)) > 255 {
			return
		}
		table := build([]routing.Exchange{{Name: "x", Kind: routing.Topic}}, bind("x", "1", first), bind("x", "2", second))
		got := table.AppendQueues(nil, "x", key, nil)
		if slices.Contains(got, "1") != reference(first, key) || slices.Contains(got, "2") != reference(second, key) {
			t.Errorf("key %q and patterns %q, %q reach %v", key, first, second, got)
		}
	})
}
