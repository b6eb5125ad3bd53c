package topology

// The names of the rules. They are stable: files name them under ignore.
// docs/check.md describes each, and a test holds it to this list.
const (
	ruleSyntax       = "syntax"
	ruleUnquoted     = "unquoted-pattern"
	ruleUnknownKey   = "unknown-key"
	ruleMissingKey   = "missing-key"
	ruleDuplicate    = "duplicate"
	ruleInvalidValue = "invalid-value"
	ruleVariable     = "variable"
	ruleLimit        = "limit"

	ruleUnknownReference = "unknown-reference"
	ruleNameCollision    = "name-collision"
	ruleRefused          = "refused-setting"
)

// silenceable lists the rules that ignore accepts. The others leave a file
// without a meaning.
var silenceable = []string{
	ruleUnknownReference, ruleNameCollision, ruleRefused,
}
