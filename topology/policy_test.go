package topology_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/topology"
)

func policies(t *testing.T, entries string) []topology.PolicyObject {
	t.Helper()
	return parse(t, "policies: {"+entries+"}").Objects().Policies
}

func TestPolicyConflicts(t *testing.T) {
	t.Parallel()
	topo := parse(t, "queues: {q: {retry: {delays: 1m}}, plain: {external: true}}")
	all := func(definition string) string { return "p: {pattern: '', definition: {" + definition + "}}" }
	for _, c := range []struct{ regular, operator, want string }{
		{all("message-ttl: 60000"), "", "q.dead message-ttl drops"},
		{all("message-ttl: 59999"), "", "q.retry.1m message-ttl, q.dead message-ttl drops"},
		{all("expires: 9"), "", "q expires drops, q.retry.1m expires drops, q.dead expires drops"},
		{all("overflow: drop-head"), "", "q overflow drops, q.retry.1m overflow drops"},
		{all("delivery-limit: 20"), "", "q.dead delivery-limit drops"},
		{all("dead-letter-exchange: x"), "", ""},
		{all("dead-letter-routing-key: k"), "", "q.retry.1m dead-letter-routing-key"},
		{all("expires: 9, queue-mode: lazy"), "", ""},
		{"p: {pattern: dead, definition: {overflow: drop-head}}", all("max-length: 9"), "q.dead max-length drops by operator"},
		{"", all("max-length: 9"), ""},
		{"", all("max-length: 8000000, overflow: reject-publish"), ""},
		{all("delayed-retry-type: returned"), "", "q.dead delayed-retry-type drops"},
		{all("delayed-retry-type: failed"), "", ""},
		{all("message-ttl: 70000"), all("message-ttl: 80000"), "q.dead message-ttl drops"},
		{all("expires: 9") + ", shield: {pattern: '\\.(dead|retry)', priority: 1, definition: {target-group-size: 3}}", "", "q expires drops"},
		{"a: {pattern: dead, definition: {target-group-size: 3}}, tie: {pattern: dead, definition: {expires: 9}}", "", "q.dead expires drops"},
		{"p: {pattern: '^(?!q\\.retry)', definition: {expires: 9}}", "", "q expires drops, q.dead expires drops"},
		{"p: {pattern: '^Q\\.DEAD|^x', definition: {expires: 9}}, i: {pattern: '(?i)^Q\\.R', definition: {expires: 9}}", "", "q.retry.1m expires drops"},
		{"p: {pattern: '', apply_to: classic_queues, definition: {expires: 9}}", "", ""},
	} {
		conflicts, err := topo.PolicyConflicts(policies(t, c.regular), policies(t, c.operator))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, found := range conflicts {
			got = append(got, fmt.Sprint(found.Queue, " ", found.Key, map[bool]string{true: " drops"}[found.Drops], map[bool]string{true: " by operator"}[found.Operator]))
		}
		equal(t, c.regular+" under "+c.operator, strings.Join(got, ", "), c.want)
	}
	if _, err := topo.PolicyConflicts(policies(t, "odd: {pattern: '(', definition: {expires: 9}}"), nil); err == nil {
		t.Error("a pattern that cannot be evaluated goes unmentioned")
	}
}

func TestPolicySetAgreesWithTryingEveryPattern(t *testing.T) {
	t.Parallel()
	var all []topology.PolicyObject
	for i, pattern := range []string{
		"", "ab", "^ab", "ab$", "^ab$", "^a.bb", "^(a|b)ab", "(ab)?b", "a*bb", "ab|ba", "(?i)AB", "(?m)^ab", "b{2}a", "aé", `a\.b+a`,
	} {
		all = append(all, topology.PolicyObject{Name: fmt.Sprintf("%02d", i), Pattern: pattern, ApplyTo: "all"})
	}
	set, random := topology.NewPolicySet(all), rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var name strings.Builder
		for range random.IntN(8) {
			name.WriteString([]string{"a", "a", "b", "b", ".", "é", "\n"}[random.IntN(7)])
		}
		var got, want []string
		for _, p := range set.ForQueue(topology.QueueObject{Name: name.String(), Type: topology.Quorum}) {
			got = append(got, p.Pattern)
		}
		for _, p := range all {
			if regexp.MustCompile(p.Pattern).MatchString(name.String()) {
				want = append(want, p.Pattern)
			}
		}
		equal(t, name.String(), got, want)
	}
}

func TestPolicyGivesAnAlternateExchange(t *testing.T) {
	t.Parallel()
	topo := parse(t, `
exchanges: {bare: {type: topic}, own: {type: topic, alternate: missing}}
queues: {q: {bindings: {exchange: amq.fanout}}}
policies: {p: {pattern: "", apply_to: exchanges, definition: {alternate-exchange: amq.fanout}}}
`)
	equal(t, "by policy", topo.Router().AppendQueues(nil, "bare", "k", nil), []string{"q"})
	equal(t, "the argument wins", topo.Router().AppendQueues(nil, "own", "k", nil), nil)
}

func TestAForeignPolicyThatDeletesMessagesIsAHazard(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ queue, definition, want string }{
		{"dead_letter: none", "expires: 9", "expires drops"},
		{"dead_letter: none", "message-ttl: 9", "message-ttl drops"},
		{"dead_letter: none", "message-ttl: 9, dead-letter-exchange: x", ""},
		{"dead_letter: none, ttl: 1ms", "message-ttl: 9", ""},
		{"dead_letter: none", "max-length-bytes: 9", "max-length-bytes drops"},
		{"dead_letter: none", "max-length: 9, overflow: reject-publish", ""},
		{"dead_letter: none", "max-length: 9, overflow: reject-publish-dlx", "max-length drops"},
		{"dead_letter: none, max_length: 9", "overflow: drop-head", "overflow drops"},
		{"dead_letter: none, delivery_limit: -1", "delivery-limit: 3", "delivery-limit drops"},
		{"dead_letter: none", "delivery-limit: 19", "delivery-limit drops"},
		{"dead_letter: none", "delivery-limit: 50", "delivery-limit"},
		{"dead_letter: {exchange: amq.fanout}", "overflow: drop-head", "overflow drops"},
		{"dead_letter: none, type: classic", "max-length: 9, overflow: reject-publish", "max-length"},
		{"dead_letter: none, type: classic, overflow: drop-head", "max-length: 9, overflow: reject-publish", "max-length drops"},
		{"type: stream", "max-age: 1s", "max-age"},
	} {
		policy := "p: {pattern: q, definition: {" + c.definition + "}}"
		summary := func(file string) string {
			conflicts, _ := parse(t, "queues: {q: {"+c.queue+"}}\n"+file).PolicyConflicts(policies(t, policy), nil)
			var got []string
			for _, found := range conflicts {
				got = append(got, found.Key+map[bool]string{true: " drops"}[found.Drops])
			}
			return strings.Join(got, ", ")
		}
		equal(t, c.queue+" under "+c.definition, summary(""), c.want)
		equal(t, c.queue+" with its own "+c.definition, summary("policies: {"+policy+"}"), "")
	}
}

func TestAcceptingAHazardCoversOneKeyOfOnePolicy(t *testing.T) {
	t.Parallel()
	limits := policies(t, "limits: {pattern: dead, definition: {expires: 9, message-ttl: 9}}")
	for accepted, want := range map[string][]string{
		"{operator_policy: limits, key: expires}": {"message-ttl"},
		"{policy: limits, key: expires}":          {"expires", "message-ttl"},
		"{operator_policy: other, key: expires}":  {"expires", "message-ttl"},
	} {
		conflicts, _ := parse(t, "queues: {q: {}}\naccept_hazards: "+accepted).PolicyConflicts(nil, limits)
		var got []string
		for _, c := range conflicts {
			got = append(got, c.Key)
		}
		equal(t, accepted, got, want)
	}
	for file, want := range map[string]string{
		"accept_hazards: {policy: p, key: x-expires}":                                                      `did you mean "expires"`,
		"accept_hazards: {policy: p, key: expires}\npolicies: {p: {pattern: q, definition: {expires: 9}}}": "only someone else's",
	} {
		if _, err := topology.Parse("f.yaml", []byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
