package routing

import "strings"

// ExampleKey returns a routing key that a topic pattern matches.
func ExampleKey(pattern string) string {
	words := Words(pattern)
	for i, word := range words {
		if IsWildcard(word) {
			words[i] = "example"
		}
	}
	return strings.Join(words, ".")
}
