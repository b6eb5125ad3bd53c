package topology

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// suggest returns a fix that names the choice nearest to a misspelt word, or
// otherwise if none is near.
func (r *report) suggest(word string, choices iter.Seq[string], otherwise string) string {
	const budget = 200_000
	if r.compared > budget || len(word) > maxName {
		return otherwise
	}
	word = fold(word)
	best, least := "", max(len(word)/3, min(len(word)-2, 2), 1)+1
	for choice := range choices {
		r.compared++
		d := levenshtein.ComputeDistance(word, fold(choice))
		if d < least || d == least && choice < best {
			best, least = choice, d
		}
	}
	if best == "" {
		return otherwise
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// suggestAmong is suggest for a fixed set of words, which it lists if none is near.
func (r *report) suggestAmong(word string, choices []string) string {
	return r.suggest(word, slices.Values(choices), "use one of: "+strings.Join(choices, ", "))
}

// fold removes the differences that people do not mean: case, and - for _.
func fold(word string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "_", "-")
}
