package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/routing"
)

// checkBindings reports the bindings that do not mean what they seem to.
func (c *checker) checkBindings() {
	for _, b := range c.allBindings() {
		kind := c.kind(b.Exchange)
		if kind == routing.Headers {
			c.checkHeaders(b)
		} else if kind.Predictable() && (b.has("headers") || b.has("match") && len(b.Arguments) > 0) {
			c.warn(&b.Origin, "headers", ruleIgnoredSetting, fmt.Sprintf("%q is a %s exchange, which ignores headers", b.Exchange, kind),
				"remove headers and match, or bind to a headers exchange")
		}
		switch byKey := kind == routing.Topic || kind == routing.Direct; {
		case byKey && !b.has("keys"):
			c.warn(&b.Origin, "", ruleEmptyKey, "this binding has no keys, so it takes only messages with an empty routing key",
				`add keys, or write keys: [""] if that is meant`)
		case kind == routing.Topic:
			c.checkWildcards(&b.Origin, "", b.Key)
		case kind == routing.Direct && hasWildcard(b.Key):
			c.warn(&b.Origin, "", ruleLiteralWildcard, fmt.Sprintf("%q is a direct exchange, where * and # are ordinary characters", b.Exchange),
				"list the exact keys, or make it a topic exchange")
		case !byKey && kind.Predictable() && b.Key != "" && b.Key != "#":
			c.warn(&b.Origin, "keys", ruleIgnoredSetting, fmt.Sprintf("%q is a %s exchange, which ignores keys", b.Exchange, kind),
				"remove keys, or bind to a direct or topic exchange")
		}
	}
}

func (c *checker) checkHeaders(b *Binding) {
	const fix = "write match: all-with-x or any-with-x to compare x- headers"
	switch rule := routing.NewHeaderRule(b.Arguments); {
	case rule.Any && len(rule.Names)+len(rule.Skipped) == 0:
		c.warn(&b.Origin, "match", ruleNeverMatches, "this binding needs any of no headers, so it never matches", "add headers")
	case rule.Any && len(rule.Names) == 0:
		c.warn(&b.Origin, "match", ruleNeverMatches, "this binding never matches: it has only x- headers, which match: any skips", fix)
	case len(rule.Skipped) > 0:
		c.warn(&b.Origin, argumentKey(rule.Skipped[0]), ruleIgnoredSetting,
			fmt.Sprintf("this binding does not compare %s, because it skips x- headers", quoteAll(rule.Skipped)), fix)
	}
}

func hasWildcard(pattern string) bool {
	return slices.ContainsFunc(routing.Words(pattern), routing.IsWildcard)
}

func (c *checker) checkWildcards(o *Origin, key, pattern string) {
	for _, word := range routing.Words(pattern) {
		if len(word) > 1 && strings.ContainsAny(word, "*#") {
			c.warn(o, key, ruleLiteralWildcard, fmt.Sprintf("%q matches only itself: * and # are wildcards only as whole words", word),
				"set the wildcard off with a dot, as in a.* for one more word or a.# for any number")
			return
		}
	}
}
