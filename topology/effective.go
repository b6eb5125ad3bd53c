package topology

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

// Resolver works out the settings that the broker applies to a queue or an
// exchange, from its arguments, the policy and the operator policy that match
// it, and the defaults. It is safe for concurrent use.
type Resolver struct {
	policies, operatorPolicies *PolicySet
	defaultQueueType           QueueType
}

// Resolver returns the resolver for a vhost with these policies, operator
// policies and default queue type. The objects that it is asked about need not
// be in o, so it also tells what would hold for a queue that is yet to be declared.
func (o *Objects) Resolver() *Resolver {
	return &Resolver{NewPolicySet(o.Policies), NewPolicySet(o.OperatorPolicies), cmp.Or(o.DefaultQueueType, Classic)}
}

// Resolver returns the resolver for the file's own policies. A broker may have others.
func (t *Topology) Resolver() *Resolver { return t.resolver }

// indexPolicies runs once the policies of all the files are decoded.
func (t *Topology) indexPolicies() {
	var o Objects
	t.policies = make(map[string]*Policy, len(t.Policies))
	for _, p := range t.Policies {
		t.policies[p.Name], o.Policies = p, append(o.Policies, p.PolicyObject)
	}
	t.resolver = o.Resolver()
}

// Settings returns what holds for a queue of the file under the file's own policies.
func (t *Topology) Settings(q *Queue) QueueSettings {
	return t.Resolver().Queue(QueueObject{Name: q.Name, Type: q.Type, Arguments: q.Arguments})
}

// Err names a policy that the answers so far left out, because its pattern
// cannot be evaluated. It is nil if there is none.
func (r *Resolver) Err() error { return cmp.Or(r.policies.Err(), r.operatorPolicies.Err()) }

// Queue returns a queue's settings. Where policies tie for the highest priority,
// it takes the first by name. To rule a danger out, use [Resolver.QueueOutcomes].
func (r *Resolver) Queue(q QueueObject) QueueSettings {
	kind := r.queueType(q)
	q.Type = kind.Value
	return layers{q.Arguments, firstPolicy(r.policies.ForQueue(q)), firstPolicy(r.operatorPolicies.ForQueue(q))}.queue(kind)
}

// QueueOutcomes returns all the settings that a queue may get. There is one
// outcome unless policies tie, in which case the broker may apply any of them.
func (r *Resolver) QueueOutcomes(q QueueObject) []QueueSettings {
	kind := r.queueType(q)
	q.Type = kind.Value
	var outcomes []QueueSettings
	for _, policy := range policiesOrNone(r.policies.ForQueue(q)) {
		for _, operator := range policiesOrNone(r.operatorPolicies.ForQueue(q)) {
			outcomes = append(outcomes, layers{q.Arguments, policy, operator}.queue(kind))
		}
	}
	return outcomes
}

// Exchange returns an exchange's settings. Ties are settled as in [Resolver.Queue].
func (r *Resolver) Exchange(e ExchangeObject) ExchangeSettings {
	l := layers{e.Arguments, firstPolicy(r.policies.matching(e.Name, "exchanges")), noPolicy}
	return ExchangeSettings{Alternate: resolve(l, arg.Alternate, argumentWins[string]), Policy: l.policy.Name}
}

func (r *Resolver) queueType(q QueueObject) Setting[QueueType] {
	if chosen, _ := q.Arguments[arg.QueueType].(string); chosen != "" && (q.Type == "" || q.Type == QueueType(chosen)) {
		return Setting[QueueType]{QueueType(chosen), Source{Layer: FromArgument, Key: arg.QueueType}}
	}
	return Setting[QueueType]{Value: cmp.Or(q.Type, r.defaultQueueType)}
}

var noPolicy = &PolicyObject{}

func firstPolicy(policies []*PolicyObject) *PolicyObject {
	if len(policies) == 0 {
		return noPolicy
	}
	return policies[0]
}

func policiesOrNone(policies []*PolicyObject) []*PolicyObject {
	if len(policies) == 0 {
		return []*PolicyObject{noPolicy}
	}
	return policies
}

// layers holds the three places that can give one object a setting.
type layers struct {
	arguments        map[string]any
	policy, operator *PolicyObject
}

// defaultDeliveryLimit is what RabbitMQ 4 gives a quorum queue. 3.13 has none.
const defaultDeliveryLimit = 20

func (l layers) queue(kind Setting[QueueType]) QueueSettings {
	s := QueueSettings{Type: kind, Policy: l.policy.Name, OperatorPolicy: l.operator.Name}
	s.ConsumerTimeout = milliseconds(resolve(l, arg.ConsumerTimeout, lowerWins))
	if kind.Value == Stream {
		s.MaxBytes = resolve(l, arg.MaxBytes, policyWins[int64])
		s.MaxAge = parseAge(resolve(l, arg.MaxAge, policyWins[string]))
		return s
	}
	s.MessageTTL = milliseconds(resolve(l, arg.TTL, lowerWins))
	s.Expires = milliseconds(resolve(l, arg.Expires, lowerWins))
	s.MaxLength = resolve(l, arg.MaxLength, lowerWins)
	s.MaxBytes = resolve(l, arg.MaxBytes, lowerWins)
	s.DeadLetterExchange = resolve(l, arg.DeadExchange, argumentWins[string])
	s.DeadLetterKey = resolve(l, arg.DeadKey, argumentWins[string])
	if kind.Value != Quorum {
		s.Overflow = resolve(l, arg.Overflow, argumentWins[string]).or(arg.DropHead)
		return s
	}
	s.Overflow = resolve(l, arg.Overflow, policyWins[string]).or(arg.DropHead)
	if s.Overflow.Value == arg.RejectPublishDead { // which a quorum queue accepts, and does not implement
		s.Overflow.Value = arg.DropHead
	}
	s.DeadLetterStrategy = resolve(l, arg.DeadStrategy, argumentWins[string]).or(arg.AtMostOnce)
	s.DeliveryLimit = resolve(l, arg.DeliveryLimit, lowerWins).or(defaultDeliveryLimit)
	s.DelayedRetry = resolve(l, arg.DelayedRetryType, argumentWins[string]).or(arg.RetryDisabled)
	return s
}

// A precedence reports whether a policy's value replaces an argument's.
type precedence[T comparable] func(argument, policy T) bool

func argumentWins[T comparable](_, _ T) bool { return false }
func policyWins[T comparable](_, _ T) bool   { return true }

// lowerWins takes a negative number for no limit.
func lowerWins(argument, policy int64) bool {
	return policy >= 0 && (policy < argument || argument < 0)
}

// resolve merges the operator policy into the policy, and then sets the result
// against the argument, as the broker does. Between the two policies, the lower
// of two numbers wins, and otherwise the operator's value.
func resolve[T comparable](l layers, argument string, replaces precedence[T]) Setting[T] {
	key := arg.PolicyKey(argument)
	var s Setting[T]
	if value, ok := l.policy.Definition[key].(T); ok {
		s = Setting[T]{value, Source{FromPolicy, l.policy.Name, key}}
	}
	if value, ok := l.operator.Definition[key].(T); ok {
		ours, numbers := l.policy.Definition[key].(int64)
		if theirs, _ := l.operator.Definition[key].(int64); !numbers || !lowerWins(theirs, ours) {
			s = Setting[T]{value, Source{FromOperatorPolicy, l.operator.Name, key}}
		}
	}
	if value, ok := l.arguments[argument].(T); ok && (!s.IsSet() || !replaces(value, s.Value)) {
		s = Setting[T]{value, Source{Layer: FromArgument, Key: argument}}
	}
	return s
}

func milliseconds(s Setting[int64]) Setting[time.Duration] {
	return Setting[time.Duration]{times(s.Value, time.Millisecond), s.Source}
}

// ageUnits are the units of a stream's max-age, as in 7D.
var ageUnits = map[byte]time.Duration{
	'Y': 365 * 24 * time.Hour, 'M': 30 * 24 * time.Hour, 'D': 24 * time.Hour, 'h': time.Hour, 'm': time.Minute, 's': time.Second,
}

func parseAge(s Setting[string]) Setting[time.Duration] {
	if last := len(s.Value) - 1; last > 0 && ageUnits[s.Value[last]] > 0 {
		if n, err := strconv.ParseInt(s.Value[:last], 10, 64); err == nil {
			return Setting[time.Duration]{times(n, ageUnits[s.Value[last]]), s.Source}
		}
	}
	return Setting[time.Duration]{}
}

// times multiplies, and stops at the longest duration.
func times(n int64, unit time.Duration) time.Duration {
	return time.Duration(min(n, math.MaxInt64/int64(unit))) * unit
}
