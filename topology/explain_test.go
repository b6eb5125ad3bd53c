package topology_test

import (
	"strings"
	"testing"
)

const explained = `exchanges:
  tasks: {type: topic, alternate: spare}
  spare: {type: direct}
  regions: {type: headers}
  hidden: {type: fanout, internal: true, bindings: {exchange: tasks, keys: cache.flush}}
queues:
  sms: {bindings: {exchange: tasks, keys: ["sms.*", "mail.#.urgent", "pdf*"]}}
  cache: {bindings: [{exchange: hidden}, {exchange: spare, keys: [spare, "log.*"]}]}
  europe: {bindings: [{exchange: regions, headers: {region: eu, tier: 1}}, {exchange: amq.topic, keys: elsewhere}]}
routes:
  - {task: "cache.*", exchange: tasks}
  - {task: "report.*", exchange: tasks, key: spare}
`

func TestExplainShowsThePath(t *testing.T) {
	t.Parallel()
	for task, want := range map[string]string{
		"cache.flush": `task cache.flush takes route "cache.*"  (topology.yaml:11)
exchange tasks (topic), key "cache.flush"
  "cache.flush" -> exchange hidden  (topology.yaml:5)
exchange hidden (fanout), key "cache.flush"
  every message -> queue cache  (topology.yaml:8)
reaches cache`,
		"report.sales": `task report.sales takes route "report.*"  (topology.yaml:12)
exchange tasks (topic), key "spare"
  no binding matches -> alternate exchange spare
exchange spare (direct), key "spare"
  "spare" -> queue cache  (topology.yaml:8)
reaches cache`,
		"reports.sales": `task reports.sales matches no route
reaches no queue

nearest misses:
  "report.*" -> exchange tasks  (topology.yaml:12)
    it has "report" in place of "reports"`,
	} {
		e, err := parse(t, explained).ExplainTask(task, nil)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, task, strings.Join(e.Lines(), "\n"), want)
	}
}

func TestNearestMiss(t *testing.T) {
	t.Parallel()
	topo := parse(t, explained)
	for _, c := range []struct {
		exchange, key string
		headers       map[string]any
		want          string
	}{
		{"tasks", "SMS.send", nil, `it has "sms" in place of "SMS", and case matters`},
		{"tasks", "sms", nil, "it needs one more word, for its *"},
		{"tasks", "sms.send.code", nil, `the word "code" is one too many`},
		{"tasks", "mail.a.b.urgnet", nil, `it has "urgent" in place of "urgnet"`},
		{"tasks", "pdfs", nil, `it has "pdf*" in place of "pdfs", and a wildcard must be a whole word`},
		{"spare", "log.error", nil, `it has "*" in place of "error", and a direct exchange has no wildcards`},
		{"tasks", "elsewhere", nil, `the key matches, but this binding is on exchange "amq.topic"`},
		{"regions", "", map[string]any{"region": "eu"}, `the message has no header "tier"`},
		{"regions", "", map[string]any{"region": "eu", "tier": "1"}, `header "tier" is "1", not 1: the types differ`},
	} {
		e, err := topo.Explain(c.exchange, c.key, c.headers)
		if err != nil || len(e.Misses) == 0 {
			t.Fatalf("%+v: %+v, %v", c, e, err)
		}
		equal(t, c.key, e.Misses[0].Reason, c.want)
	}
}

func TestExplainRefusesWhatTheBrokerWould(t *testing.T) {
	t.Parallel()
	topo := parse(t, explained)
	for want, c := range map[string]struct {
		exchange, key string
		headers       map[string]any
	}{
		`did you mean "tasks"?`: {exchange: "task"},
		"is internal":           {exchange: "hidden"},
		"256 bytes":             {exchange: "tasks", key: strings.Repeat("k", 256)},
		"must be a list":        {exchange: "tasks", headers: map[string]any{"CC": "a"}},
	} {
		if _, err := topo.Explain(c.exchange, c.key, c.headers); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
