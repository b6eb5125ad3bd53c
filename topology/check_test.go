package topology_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/amqproute/amqproute/topology"
)

func check(t *testing.T, version, text string) *topology.Report {
	t.Helper()
	report, err := topology.CheckFS(fstest.MapFS{"f.yaml": {Data: []byte(text)}}, topology.CheckOptions{BrokerVersion: version}, "f.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// findings lists the severity and rule of each problem.
func findings(report *topology.Report) string {
	var found []string
	for _, p := range report.Problems {
		found = append(found, fmt.Sprint(p.Severity, " ", p.Rule))
	}
	return strings.Join(found, ", ")
}

func TestCheck(t *testing.T) {
	t.Parallel()
	golden(t, "check", func(t *testing.T, folder, name string) string {
		report, err := topology.CheckFS(os.DirFS(folder), topology.CheckOptions{}, name)
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		for _, p := range report.Problems {
			fmt.Fprintf(&out, "%s\n\n", p)
		}
		return fmt.Sprintf("%s%d errors, %d warnings", &out, report.Errors, report.Warnings)
	})
}

func TestExampleIsClean(t *testing.T) {
	t.Parallel()
	report, err := topology.Check(topology.CheckOptions{}, "../examples/topology.yaml")
	if err != nil || len(report.Problems) > 0 || report.Tests == 0 {
		t.Errorf("%+v, %v", report, err)
	}
}

// Each file breaks one rule, on the object that has the @.
func TestEachRuleCanBeSilenced(t *testing.T) {
	t.Parallel()
	const (
		fed    = "bindings: {exchange: amq.fanout}"
		routed = "queues: {q: }\nroutes:\n- {task: a, queue: q}\n"
	)
	intricate := "queues: {q: {bindings: {exchange: amq.topic, keys: ['#.z', '#.a" + strings.Repeat(".*", 60) + "']}}}\n" +
		"routes: {task: '" + strings.Repeat("#.a.", 30) + "z', exchange: amq.topic, @}"
	cases := map[string]string{
		"error unknown-reference":   "routes: {task: a, exchange: missing, @}",
		"error name-collision":      routed + "exchanges: {q.in: {type: fanout, @}}",
		"error refused-setting":     "exchanges: {amq.mine: {type: fanout, @}}",
		"error unroutable-task":     "routes: {task: a, exchange: amq.topic, @}",
		"error policy-conflict":     routed + "policies: {p: {pattern: dead, definition: {expires: 9}, @}}",
		"error unroutable-schedule": "schedules: {s: {every: 1s, task: a, @}}",
		"error failed-test":         routed + "tests: {task: a, reaches: [], @}",
		"warning catch-all-only":    "queues: {q: {bindings: {exchange: amq.topic, keys: [b, '#']}}}\nroutes: {task: a, exchange: amq.topic, @}",
		"warning shadowed-route":    routed + "- {task: a, queue: q, @}",
		"warning unproved-route":    intricate,
		"warning unreachable-queue": "queues: {q: {@}}",
		"warning dead-end":          "exchanges: {x: {type: topic, alternate: missing, @}}",
		"warning expiry-cycle":      "queues: {q: {ttl: 1s, dead_letter: {exchange: amq.fanout}, " + fed + ", @}}",
		"warning never-matches":     "queues: {q: {bindings: [{exchange: amq.fanout}, {exchange: amq.match, match: any, @}]}}",
		"warning literal-wildcard":  "queues: {q: {bindings: {exchange: amq.topic, keys: a*}, @}}",
		"warning empty-key":         "queues: {q: {bindings: {exchange: amq.topic, @}}}",
		"warning ignored-setting":   "queues: {q: {prefetch: 1, concurrency: 2, " + fed + ", @}}",
		"warning unknown-argument":  "queues: {q: {arguments: {x-own: 1}, " + fed + ", @}}",
		"warning delivery-limit":    "queues: {q: {dead_letter: none, " + fed + ", @}}",
		"warning message-loss":      "queues: {q: {overflow: unset, " + fed + ", @}}",
		"warning shadowed-policy":   routed + "policies: {a: {pattern: ^q$, definition: {target-group-size: 9}}, b: {pattern: ^q$, definition: {target-group-size: 8}, @}}",
		"warning broker-version":    "queues: {q: {bindings: {exchange: amq.topic, keys: '#.a.#.b.#', @}}}",
		"warning day-or-weekday":    routed + "schedules: {s: {cron: 0 0 1 * 1, task: a, @}}",
	}
	equal(t, "the number of rules", len(cases), len(topology.Silenceable))
	for finding, file := range cases {
		_, rule, _ := strings.Cut(finding, " ")
		equal(t, file, findings(check(t, "", strings.Replace(file, "@", "", 1))), finding)
		equal(t, "silenced: "+file, findings(check(t, "", strings.Replace(file, "@", "ignore: "+rule, 1))), "")
	}
}

func TestBrokerVersion(t *testing.T) {
	t.Parallel()
	const refused = "error broker-version"
	for _, c := range []struct{ keys, version, want string }{
		{"type: classic, durable: false, ignore: message-loss", "", "warning broker-version"},
		{"type: classic, durable: false, ignore: message-loss", "4.2", ""},
		{"type: classic, durable: false, ignore: message-loss", "4.3", refused},
		{"type: classic, arguments: {x-queue-mode: lazy}", "v4", "warning broker-version"},
		{"type: classic, arguments: {x-queue-mode: lazy}", "4.2", ""},
		{"type: classic, timeout: 2h", "4.3", ""},
		{"type: classic, arguments: {x-consumer-timeout: 60000}", "4.3.1", ""},
		{"type: classic, arguments: {x-consumer-timeout: 60000}", "4.3.2", refused},
		{"type: classic, arguments: {x-delayed-retry-min: 1}", "4.2", "warning ignored-setting"},
		{"type: classic, arguments: {x-delayed-retry-min: 1}", "4.3", refused},
		{"type: stream, arguments: {x-consumer-disconnected-timeout: 1}", "4.3.5-rc.1", refused},
		{"arguments: {x-delayed-retry-type: failed}", "4.2", refused},
		{"arguments: {x-delayed-retry-type: failed}", "4.3", ""},
		{"bindings: {exchange: amq.topic, keys: '#.#.#'}", "4.3.4", ""},
		{"bindings: {exchange: amq.topic, keys: '#.#.#'}", "4.3", refused},
		{"delivery_limit: -1", "3.13", refused},
		{"delivery_limit: -1", "4.0", ""},
		{"dead_letter: none", "3.13.7", ""},
		{"dead_letter: none", "4.0.0", "warning delivery-limit"},
		{"", "3.9", refused},
	} {
		equal(t, c.keys+" on "+c.version, findings(check(t, c.version, "queues: {q: {"+c.keys+"}}\nroutes: {task: a, queue: q}")), c.want)
	}
	for _, version := range []string{"latest", "4.x", "1.0", "4.2.1.1"} {
		if _, err := topology.Check(topology.CheckOptions{BrokerVersion: version}, "../examples/topology.yaml"); err == nil {
			t.Errorf("version %q is accepted", version)
		}
	}
}

func TestPoliciesByBrokerVersion(t *testing.T) {
	t.Parallel()
	long := "pattern: " + strings.Repeat("a", 4097) + ", definition: {max-length: 1}"
	for _, c := range []struct{ policy, version, want string }{
		{long, "4.3", ""},
		{long, "4.4", "error broker-version"},
		{`pattern: '^(\w+\.?)*$', definition: {max-length: 1}`, "4.4", "warning broker-version"},
		{`pattern: '^(\w+\.)*x.*$', definition: {max-length: 1}`, "4.4", ""},
		{"pattern: a, definition: {delayed-retry-type: failed}", "4.2", "error broker-version"},
		{"pattern: a, definition: {delayed-retry-type: failed}", "4.3", ""},
	} {
		equal(t, fmt.Sprintf("%.60s on %s", c.policy, c.version), findings(check(t, c.version, "policies: {p: {"+c.policy+"}}")), c.want)
	}
}

func TestOnlyQuorumQueuesKeepAConsumerTimeoutFrom43(t *testing.T) {
	t.Parallel()
	queues := parse(t, "defaults: {timeout: 1h, dead_letter: none}\nqueues: {classic: {type: classic}, quorum: {}}").Objects().Queues
	for version, want := range map[string][]string{
		"": {"classic", "quorum"}, "3.13.7": {"classic", "quorum"}, "4.2.5": {"classic", "quorum"}, "4.3.0": {"quorum"}, "4.4.1+2.gabc": {"quorum"},
	} {
		var got []string
		for _, q := range queues {
			if q.ForBroker(version).Arguments["x-consumer-timeout"] == int64(7_260_000) {
				got = append(got, q.Name)
			}
		}
		equal(t, "on "+version, got, want)
	}
}

func TestAnnotationKeepsTextAsText(t *testing.T) {
	t.Parallel()
	p := topology.Problem{
		Position: topology.Position{File: "./a,b:c.yaml", Line: 2}, Severity: topology.SeverityError, Rule: "syntax",
		Message: "100%0A\n::error::x", Fix: "do\r",
	}
	equal(t, "annotation", p.Annotation(), `::error file=a%2Cb%3Ac.yaml,line=2,col=1,title=syntax::100%250A\n::error::x%0Afix: do\r`)
}

// Memory stands in for time here, since it does not depend on the machine's load.
func TestCheckAllocatesLinearly(t *testing.T) {
	allocated := func(queues int) float64 {
		var file strings.Builder
		file.WriteString("exchanges: {x: {type: topic}}\n")
		for i := range queues {
			fmt.Fprintf(&file, `---
queues: {q%d: {bindings: {exchange: x, keys: ['s%[1]d.#', '*.e%[1]d']}, retry: {delays: 1s}}}
routes: {task: 's%[1]d.#', exchange: x}
policies: {p%[1]d: {pattern: '^q%[1]d$', definition: {max-length: 9}}}
tests: {task: s%[1]d.a, reaches: q%[1]d}
`, i)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		equal(t, "findings", findings(check(t, "", file.String())), "")
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs - before.Mallocs)
	}
	if ratio := allocated(1000) / allocated(100); ratio > 12 {
		t.Errorf("ten times the queues take %.1f times the allocations", ratio)
	}
}
