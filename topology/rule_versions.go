package topology

import (
	"fmt"
	"maps"
	"math"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// version is a RabbitMQ version. The zero value stands for an unknown one.
type version [3]int

// parseVersion reads a version. The parts left out are taken as the latest.
func parseVersion(text string) (version, error) {
	if text == "" {
		return version{}, nil
	}
	v := version{0, math.MaxInt, math.MaxInt}
	numbers := strings.TrimPrefix(text, "v")
	if suffix := strings.IndexAny(numbers, "-+"); suffix > 0 { // as in 4.3.0-rc.1
		numbers = numbers[:suffix]
	}
	for i, part := range strings.Split(numbers, ".") {
		n, err := strconv.Atoi(part)
		if err != nil || i >= len(v) || n < 0 || i == 0 && n < 3 {
			return version{}, fmt.Errorf("%q is not a RabbitMQ version such as 4.2 or 3.13.7", text)
		}
		v[i] = n
	}
	return v, nil
}

// CheckBrokerVersion fails if a text is neither empty nor a version such as 4.2 or 3.13.7.
func CheckBrokerVersion(text string) error {
	_, err := parseVersion(text)
	return err
}

// before reports whether v is known, and older than another version.
func (v version) before(other version) bool {
	return v != version{} && slices.Compare(v[:], other[:]) < 0
}

func (v version) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]), ".0")
}

// removed reports the use of something that the broker refuses from a version on.
func (c *checker) removed(since version, o *Origin, key, what, fix string) {
	severity := SeverityError
	if c.broker == (version{}) {
		severity, fix = SeverityWarning, fix+"; or name your older version with --broker-version"
	}
	if !c.broker.before(since) {
		c.flag(severity, o, key, ruleBrokerVersion, fmt.Sprintf("RabbitMQ %s and later refuse %s", since, what), fix)
	}
}

// added reports the use of something that the broker lacks before a version.
func (c *checker) added(since version, o *Origin, key, effect, fix string) {
	if c.broker.before(since) {
		c.fail(o, key, ruleBrokerVersion, fmt.Sprintf("before %s, RabbitMQ %s", since, effect), fix)
	}
}

func (c *checker) checkVersions() {
	for _, q := range c.Queues {
		if !q.External {
			c.checkQueueVersion(q)
		}
	}
	for _, b := range c.allBindings() {
		hashes := slices.DeleteFunc(routing.Words(b.Key), func(word string) bool { return word != "#" })
		if len(hashes) > 2 && c.kind(b.Exchange) == routing.Topic {
			c.removed(version{4, 3, 5}, &b.Origin, "", "a binding with more than two #", "split or simplify the pattern")
		}
	}
	for _, p := range c.Policies {
		if slices.ContainsFunc(slices.Collect(maps.Keys(p.Definition)), func(key string) bool { return strings.HasPrefix(key, "ha-") }) {
			c.removed(version{4, 0, 0}, &p.Origin, "definition", "the ha- keys of mirrored queues", "remove them and use quorum queues")
		}
		for _, name := range addedIn43 {
			if key := arg.PolicyKey(name); p.Definition[key] != nil {
				c.added(version{4, 3, 0}, &p.Origin, "definition", "refuses the policy key "+key, "remove it, or upgrade the broker")
			}
		}
		if len(p.Pattern) > maxPolicyPattern {
			c.removed(version{4, 4, 0}, &p.Origin, "pattern", fmt.Sprintf("a pattern of more than %d bytes", maxPolicyPattern), "shorten it, or split the policy")
		}
		if hasNestedRepeats(p.Pattern) && !c.broker.before(version{4, 4, 0}) {
			c.warn(&p.Origin, "pattern", ruleBrokerVersion,
				"RabbitMQ 4.4 and later give up on a match after 50,000 steps, which a repeat directly inside a repeat can take on a short name",
				"write (a+)+ as a+, or put a separator between the repeats")
		}
		if slices.Contains([]string{"classic_queues", "quorum_queues", "streams"}, p.ApplyTo) {
			c.added(version{3, 12, 0}, &p.Origin, "apply_to", "refuses apply_to: "+p.ApplyTo, "write apply_to: queues")
		}
	}
}

func (c *checker) checkQueueVersion(q *Queue) {
	if !q.Durable && q.Type == Classic {
		c.removed(version{4, 3, 0}, &q.Origin, "durable", "a queue that is not durable, by default", "make it durable, with x-expires if it should go away")
	}
	if name := "x-queue-master-locator"; q.Arguments[name] != nil {
		c.removed(version{4, 3, 0}, &q.Origin, argumentKey(name), name, "remove it")
	}
	// The release notes of 4.3.0 say that it is refused, and the source of 4.3.5 still accepts it.
	if name := "x-queue-mode"; q.Arguments[name] != nil && !c.broker.before(version{4, 3, 0}) {
		c.warn(&q.Origin, argumentKey(name), ruleBrokerVersion, "RabbitMQ 4.3 and later may refuse "+name+", which has had no effect since 3.12", "remove it")
	}
	c.checkQuorumOnlyArguments(q)
	if q.Arguments["x-queue-version"] == int64(1) {
		c.removed(version{4, 3, 0}, &q.Origin, argumentKey("x-queue-version"), "x-queue-version 1", "remove it")
	}
	if name := "x-queue-leader-locator"; q.Type == Classic && q.Arguments[name] != nil {
		c.added(version{4, 0, 0}, &q.Origin, argumentKey(name), "refuses "+name+" on a classic queue", "remove it")
	}
	if q.Arguments[arg.DeliveryLimit] == int64(-1) {
		c.added(version{4, 0, 0}, &q.Origin, argumentKey(arg.DeliveryLimit), "does not read -1 as no limit", "write a large number, such as 1000000")
	}
	if q.Arguments[arg.DeadStrategy] != nil || len(q.Retry.Delays) > 0 {
		c.added(version{3, 10, 0}, &q.Origin, "", "has no at-least-once dead-lettering, which this queue relies on", "upgrade the broker")
	}
}

// addedIn43 holds the settings that RabbitMQ 4.3 adds to quorum queues.
var addedIn43 = []string{"x-consumer-disconnected-timeout", arg.DelayedRetryType, "x-delayed-retry-min", "x-delayed-retry-max"}

// quorumOnlySince is the version from which other queues refuse those settings and a consumer timeout.
var quorumOnlySince = version{4, 3, 2}

// checkQuorumOnlyArguments looks at the arguments that the file spells out. The
// one that a long timeout adds is left out where the broker would refuse it.
func (c *checker) checkQuorumOnlyArguments(q *Queue) {
	for _, name := range append([]string{arg.ConsumerTimeout}, addedIn43...) {
		switch at := argumentKey(name); {
		case !q.has(at):
		case q.Type != Quorum:
			c.removed(quorumOnlySince, &q.Origin, at, fmt.Sprintf("%s on a %s queue", name, q.Type), "remove it, or make it a quorum queue")
		case name != arg.ConsumerTimeout:
			c.added(version{4, 3, 0}, &q.Origin, at, "ignores "+name, "remove it, or upgrade the broker")
		}
	}
}

// ForBroker returns the queue as it is to be declared on a RabbitMQ of this version,
// such as 4.3.5. From 4.3 only a quorum queue has a consumer timeout, and the
// others lose the argument. To compare a queue with a live one, pass both through
// it, since a queue keeps its arguments when the broker is upgraded. With a version
// that is empty or cannot be read, the queue stays as it is.
func (q QueueObject) ForBroker(brokerVersion string) QueueObject {
	if q.Type == Quorum || q.Arguments[arg.ConsumerTimeout] == nil {
		return q
	}
	if v, _ := parseVersion(brokerVersion); v != (version{}) && !v.before(version{4, 3, 0}) {
		q.Arguments = maps.Clone(q.Arguments)
		delete(q.Arguments, arg.ConsumerTimeout)
	}
	return q
}

// maxPolicyPattern is the length in bytes that RabbitMQ 4.4 allows a policy's pattern.
const maxPolicyPattern = 4096

// hasNestedRepeats finds the commonest shape on which the broker's backtracking
// takes exponential time: a repeated group that can match a mere repeat, as in (\w+\.?)*.
func hasNestedRepeats(pattern string) bool {
	re, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil && nestsRepeats(re)
}

func nestsRepeats(re *syntax.Regexp) bool {
	return isUnbounded(re) && canBeOneRepeat(re.Sub[0]) || slices.ContainsFunc(re.Sub, nestsRepeats)
}

func isUnbounded(re *syntax.Regexp) bool {
	return re.Op == syntax.OpStar || re.Op == syntax.OpPlus || re.Op == syntax.OpRepeat && re.Max < 0
}

func canBeOneRepeat(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpCapture, syntax.OpAlternate, syntax.OpQuest:
		return slices.ContainsFunc(re.Sub, canBeOneRepeat)
	case syntax.OpConcat:
		required := slices.DeleteFunc(slices.Clone(re.Sub), func(part *syntax.Regexp) bool { return part.Op == syntax.OpQuest || part.Op == syntax.OpStar })
		return len(required) == 1 && canBeOneRepeat(required[0]) || len(required) == 0 && slices.ContainsFunc(re.Sub, canBeOneRepeat)
	default:
		return isUnbounded(re)
	}
}
