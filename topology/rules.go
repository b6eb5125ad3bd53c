package topology

// The names of the rules. They are stable: files name them under ignore.
// docs/check.md describes each, and a test holds it to these lists.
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

	ruleUnroutableTask     = "unroutable-task"
	ruleCatchAllOnly       = "catch-all-only"
	ruleShadowedRoute      = "shadowed-route"
	ruleUnprovedRoute      = "unproved-route"
	ruleUnreachableQueue   = "unreachable-queue"
	ruleDeadEnd            = "dead-end"
	ruleExpiryCycle        = "expiry-cycle"
	ruleNeverMatches       = "never-matches"
	ruleLiteralWildcard    = "literal-wildcard"
	ruleEmptyKey           = "empty-key"
	ruleIgnoredSetting     = "ignored-setting"
	ruleUnknownArgument    = "unknown-argument"
	ruleDeliveryLimit      = "delivery-limit"
	ruleMessageLoss        = "message-loss"
	ruleShadowedPolicy     = "shadowed-policy"
	rulePolicyConflict     = "policy-conflict"
	ruleBrokerVersion      = "broker-version"
	ruleUnroutableSchedule = "unroutable-schedule"
	ruleDayOrWeekday       = "day-or-weekday"
	ruleFailedTest         = "failed-test"
)

// silenceable lists the rules that ignore accepts. The others leave a file
// without a meaning.
var silenceable = []string{
	ruleUnknownReference, ruleNameCollision, ruleRefused, ruleUnroutableTask, ruleCatchAllOnly, ruleShadowedRoute,
	ruleUnprovedRoute, ruleUnreachableQueue, ruleDeadEnd, ruleExpiryCycle, ruleNeverMatches, ruleLiteralWildcard,
	ruleEmptyKey, ruleIgnoredSetting, ruleUnknownArgument, ruleDeliveryLimit, ruleMessageLoss, ruleShadowedPolicy,
	rulePolicyConflict, ruleBrokerVersion, ruleUnroutableSchedule, ruleDayOrWeekday, ruleFailedTest,
}
