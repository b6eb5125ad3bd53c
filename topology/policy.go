package topology

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// PolicySet tells which of a vhost's policies, or of its operator policies, the
// broker applies to an object. It is safe for concurrent use.
type PolicySet struct {
	// byText files each policy under text that its pattern requires of a name,
	// so that a lookup does not try them all.
	byText map[requirement][]*compiledPolicy
	shapes []requirement // one for each length and place among the keys
	all    []*compiledPolicy
}

// A requirement is text that a name must hold, perhaps at its start or its end.
type requirement struct {
	text        string
	first, last bool
}

type compiledPolicy struct {
	*PolicyObject
	match   func(string) (bool, error)
	failure atomic.Pointer[error]
}

// err says why the pattern cannot be evaluated, if that has shown so far.
func (p *compiledPolicy) err() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (p *compiledPolicy) fail(err error) { p.failure.Store(&err) }

// NewPolicySet compiles policies. It keeps the slice.
func NewPolicySet(policies []PolicyObject) *PolicySet {
	s := &PolicySet{byText: map[requirement][]*compiledPolicy{}}
	for i := range policies {
		p := &compiledPolicy{PolicyObject: &policies[i]}
		var err error
		if p.match, err = compilePattern(p.Pattern); err != nil {
			p.fail(err)
		}
		r := requiredText(p.Pattern)
		s.all, s.byText[r] = append(s.all, p), append(s.byText[r], p)
		if !slices.ContainsFunc(s.shapes, func(o requirement) bool {
			return o.first == r.first && o.last == r.last && len(o.text) == len(r.text)
		}) {
			s.shapes = append(s.shapes, r)
		}
	}
	return s
}

// compilePattern prefers Go's engine, which takes linear time. The broker's also
// has lookarounds, as in the common ^(?!amq\.), and those need the other one.
func compilePattern(pattern string) (func(string) (bool, error), error) {
	if re, err := regexp.Compile(pattern); err == nil {
		return func(name string) (bool, error) { return re.MatchString(name), nil }, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.RE2)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = time.Second
	return re.MatchString, nil
}

// requiredText returns the longest plain text that every match of a pattern has, which may be none.
func requiredText(pattern string) (longest requirement) {
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return longest
	}
	parts := []*syntax.Regexp{re}
	if re.Op == syntax.OpConcat {
		parts = re.Sub
	}
	for i, part := range parts {
		if text := string(part.Rune); part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 && len(text) > len(longest.text) {
			longest = requirement{text, i == 1 && parts[0].Op == syntax.OpBeginText, i == len(parts)-2 && parts[i+1].Op == syntax.OpEndText}
		}
	}
	return longest
}

// Err names a policy that the lookups so far left out, because its pattern does
// not compile or took too long to match. It is nil if there is none.
func (s *PolicySet) Err() error {
	for _, p := range s.all {
		if err := p.err(); err != nil {
			return fmt.Errorf("cannot tell what policy %q applies to: %w", p.Name, err)
		}
	}
	return nil
}

// ForQueue returns the policy that applies to a queue, if any. Where several
// share the highest priority it returns them all: the broker may pick any.
func (s *PolicySet) ForQueue(q QueueObject) []*PolicyObject {
	return winners(s.queueCandidates(q))
}

// queueCandidates leaves out a policy with a key that the queue's type lacks,
// because the broker skips such a policy whole.
func (s *PolicySet) queueCandidates(q QueueObject) []*PolicyObject {
	return slices.DeleteFunc(s.matching(q.Name, "queues", q.Type.policyTarget()), func(p *PolicyObject) bool {
		return p.keyUnfitFor(q.Type) != ""
	})
}

// matching returns the policies for these targets that match a name, highest
// priority first.
func (s *PolicySet) matching(name string, targets ...string) []*PolicyObject {
	var found []*PolicyObject
	for _, p := range s.plausible(name) {
		if p.err() != nil || p.ApplyTo != "all" && !slices.Contains(targets, p.ApplyTo) {
			continue
		}
		if matches, err := p.match(name); err != nil {
			p.fail(err)
		} else if matches {
			found = append(found, p.PolicyObject)
		}
	}
	slices.SortFunc(found, func(a, b *PolicyObject) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), strings.Compare(a.Name, b.Name))
	})
	return found
}

// plausible returns, once each, the policies whose requirement a name meets.
func (s *PolicySet) plausible(name string) (found []*compiledPolicy) {
	for _, shape := range s.shapes {
		at, n := 0, len(shape.text)
		if shape.last {
			at = max(len(name)-n, 0)
		}
		for ; at+n <= len(name) && (at == 0 || !shape.first); at++ {
			shape.text = name[at : at+n]
			if filed := s.byText[shape]; filed != nil && (shape.last || strings.Index(name, shape.text) == at) {
				found = append(found, filed...)
			}
		}
	}
	return found
}

func winners(candidates []*PolicyObject) []*PolicyObject {
	for i, p := range candidates {
		if p.Priority < candidates[0].Priority {
			return candidates[:i]
		}
	}
	return candidates
}

func (t QueueType) policyTarget() string {
	if t == Stream {
		return "streams"
	}
	return string(t) + "_queues"
}

// policyKeyTypes lists the policy keys that RabbitMQ and its bundled plugins
// know, each with the queue types to which a policy that has it can apply.
var policyKeyTypes = map[string][]QueueType{
	"alternate-exchange": allTypes, "max-length-bytes": allTypes, "queue-leader-locator": allTypes,
	"federation-upstream": allTypes, "federation-upstream-set": allTypes, "consumer-timeout": allTypes,
	"queue-version": allTypes, "stream-filter-size-bytes": allTypes, "shards-per-node": allTypes, "routing-key": allTypes,

	"message-ttl": notStream, "expires": notStream, "max-length": notStream, "overflow": notStream,
	"dead-letter-exchange": notStream, "dead-letter-routing-key": notStream,

	"dead-letter-strategy": onlyQuorum, "delivery-limit": onlyQuorum, "target-group-size": onlyQuorum,
	"max-in-memory-length": onlyQuorum, "max-in-memory-bytes": onlyQuorum, "consumer-disconnected-timeout": onlyQuorum,
	"delayed-retry-type": onlyQuorum, "delayed-retry-min": onlyQuorum, "delayed-retry-max": onlyQuorum,

	"queue-mode": onlyClassic, "queue-master-locator": onlyClassic,
	"ha-mode": onlyClassic, "ha-params": onlyClassic, "ha-sync-mode": onlyClassic, "ha-sync-batch-size": onlyClassic,
	"ha-promote-on-shutdown": onlyClassic, "ha-promote-on-failure": onlyClassic,

	"max-age": onlyStream, "stream-max-segment-size-bytes": onlyStream, "initial-cluster-size": onlyStream,
}

// keyUnfitFor returns the first key that keeps the policy off queues of a type.
func (p *PolicyObject) keyUnfitFor(t QueueType) string {
	unfit := ""
	for key := range p.Definition {
		if types, known := policyKeyTypes[key]; known && !slices.Contains(types, t) && (unfit == "" || key < unfit) {
			unfit = key
		}
	}
	return unfit
}
