package topology_test

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/amqproute/amqproute/topology"
)

func parse(t *testing.T, text string) *topology.Topology {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return topo
}

func queue(t *testing.T, keys string) *topology.Queue {
	t.Helper()
	return parse(t, "queues: {q: {"+keys+"}}").Queues[0]
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const clean = `exchanges:
  tâches:
    type: topic
queues:
  "404":
    single_active_consumer: true
    ttl: 5400s
    max_bytes: 10000000
    bindings:
      - exchange: tâches
        keys: ["1.10"]
  "010":
    ttl: 5400s
`
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(replace("\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	want := parse(t, clean).Objects()
	for name, text := range map[string]string{
		"byte-order mark":      "\uFEFF" + clean,
		"joined with cat":      "\uFEFF" + replace("queues:", "\uFEFFqueues:"),
		"CRLF":                 replace("\n", "\r\n"),
		"UTF-16LE":             utf16(unicode.LittleEndian),
		"UTF-16BE":             utf16(unicode.BigEndian),
		"tabs":                 replace("  ", "\t"),
		"tabs, then alignment": replace("        keys", "\t\t\t  keys", "  ", "\t"),
		"a tab after a colon":  replace(": ", ":\t"),
		"blank lines of tabs":  replace("queues:", "\t\nqueues:\n\t"),
		"capitals":             replace("topic", "Topic", "true", "TRUE"),
		"yes":                  replace("true", "yes"),
		"bare numbers":         replace(`"`, ""),
		"one key":              replace(`["1.10"]`, "1.10"),
		"one binding":          replace("- exchange", "  exchange"),
		"a repeated key":       replace(`"1.10"`, "1.10, 1.10"),
		"units":                replace("5400s", "1h30m", "10000000", "10MB"),
		"anchors":              "x-base: &base {ttl: 90m, max_bytes: unset}\n" + replace("ttl: 5400s", "<<: *base"),
		"defaults":             replace("    ttl: 5400s\n", "") + "defaults: {ttl: 90m}",
		"empty sections":       clean + "    retry:\n    arguments:\nroutes:\npolicies:\ndefaults:\ntests: []\n",
		"several documents":    "---\n" + replace("queues:", "---\n---\nqueues:") + "...\n",
		"comments":             replace("]\n", "] # not a.#, nor [#]\n", "queues:", "queues: #"),
	} {
		topo, err := topology.Parse(name, []byte(text))
		if err != nil {
			t.Error(err)
			continue
		}
		equal(t, name, topo.Objects(), want)
	}
}

func TestConsumerSettings(t *testing.T) {
	t.Parallel()
	topo := parse(t, `
defaults: {concurrency: 8, timeout: 1m, retry: {delays: 5s}}
queues:
  plain:
  tuned: {prefetch: 32, concurrency: {min: 2, max: 64}, rate_limit: 10/m, timeout: unset, retry: none}
`)
	plain, tuned := topo.Queues[0], topo.Queues[1]
	equal(t, "plain", fmt.Sprint(plain.Prefetch, plain.Concurrency, plain.RateLimit, plain.Timeout, plain.Retry.Delays), "0 {8 8} 0 1m0s [5s]")
	equal(t, "tuned", fmt.Sprint(tuned.Prefetch, tuned.Concurrency, tuned.RateLimit, tuned.Timeout, tuned.Retry.Delays), "32 {2 64} 10/m 0s []")
	equal(t, "position", tuned.Position.String(), "topology.yaml:5:3")
}

func TestRetrySchedules(t *testing.T) {
	t.Parallel()
	for retry, want := range map[string]string{
		"{delays: [5s, 1m, 5s]}":                                 "5s 1m 5s in [5s 1m0s]",
		"{delays: [5s, 1m], max_retries: 3}":                     "5s 1m 1m in [5s 1m0s]",
		"{delays: [5s, 1m], max_retries: 1}":                     "5s in [5s]",
		"{max_retries: 2, delay: 5m}":                            "5m 5m in [5m0s]",
		"{max_retries: 5, delay: 1s, factor: 3, max_delay: 20s}": "1s 3s 9s 20s 20s in [1s 3s 9s 20s]",
		"{max_retries: 3, delay: 1s, factor: 1.1}":               "1s 1s100ms 1s210ms in [1s 1.1s 1.21s]",
		"{max_retries: 0}":                                       "in []",
	} {
		q, got := queue(t, "retry: "+retry), ""
		for failures := 1; failures <= q.Retry.MaxRetries(); failures++ {
			got += topology.FormatDuration(q.Retry.Delay(failures)) + " "
		}
		equal(t, retry, fmt.Sprint(got, "in ", q.RetryDelays()), want)
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("STAGE", "prod: [not yaml]")
	t.Setenv("LIMIT", "5")
	t.Setenv("BLANK", "")
	topo := parse(t, `
vhost: shop-${STAGE}
queues:
  q:
    prefetch: ${BLANK:-7}
    arguments:
      number: ${LIMIT}
      text: "${LIMIT}"
      literal: $${LIMIT} costs $5${BLANK}
`)
	arguments := topo.Queues[0].Arguments
	equal(t, "vhost", topo.VHost, "shop-prod: [not yaml]")
	equal(t, "prefetch", topo.Queues[0].Prefetch, 7)
	equal(t, "arguments", []any{arguments["number"], arguments["text"], arguments["literal"]}, []any{int64(5), "5", "${LIMIT} costs $5"})
}

func TestSchedulesAndPolicies(t *testing.T) {
	t.Parallel()
	topo := parse(t, `
schedules:
  nightly: {cron: "0 3 13 * FRI", timezone: Europe/Paris, task: report, args: [16, 1.5, null, 2027-01-01], kwargs: {to: [a]}}
policies:
  cap: {pattern: '^q$', apply_to: quorum-queues, priority: 2, definition: {max-length: 5}}
`)
	s := topo.Schedules[0]
	equal(t, "args", s.Args, []any{int64(16), 1.5, nil, "2027-01-01"})
	equal(t, "kwargs", s.Kwargs, map[string]any{"to": []any{"a"}})
	cron, err := topology.ParseCron(s.Cron)
	if err != nil {
		t.Fatal(err)
	}
	next := cron.Next(time.Date(2027, time.January, 2, 0, 0, 0, 0, s.Location))
	equal(t, "a Friday that is not the 13th", next.Format(time.RFC3339), "2027-01-08T03:00:00+01:00")
	equal(t, "policies", topo.Objects().Policies, []topology.PolicyObject{
		{Name: "cap", Pattern: "^q$", ApplyTo: "quorum_queues", Priority: 2, Definition: map[string]any{"max-length": int64(5)}},
	})
}

func TestFoldersMerge(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{
		"conf/a.yaml":       {Data: []byte("vhost: shop\nqueues: {q: {bindings: [{exchange: x}]}}")},
		"conf/b.yml":        {Data: []byte("vhost: shop\ndefaults: {prefetch: 3}\nexchanges: {x: {type: fanout}}")},
		"conf/empty.yaml":   {},
		"conf/.swap.yaml":   {Data: []byte("[")},
		"conf/README.md":    {Data: []byte("[")},
		"nothing/README.md": {},
	}
	topo, err := topology.LoadFS(files, "conf", "conf/a.yaml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "files", topo.Files, []string{"conf/a.yaml", "conf/b.yml", "conf/empty.yaml"})
	equal(t, "a default from a later file", topo.Queues[0].Prefetch, 3)
	equal(t, "queues", topo.Router().AppendQueues(nil, "x", "", nil), []string{"q"})

	if _, err := topology.LoadFS(files, "missing.yaml"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if _, err := topology.LoadFS(files, "nothing"); err == nil || !strings.Contains(err.Error(), "no .yaml or .yml file") {
		t.Errorf("a folder without YAML gives %v", err)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	bomb := []string{"x-0: &a0 a"}
	for i := 1; i < 30; i++ {
		bomb = append(bomb, fmt.Sprintf("x-%d: &a%[1]d [%s]", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9)))
	}
	each := func(format string) string {
		var text strings.Builder
		for i := range 9000 {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for name, c := range map[string]struct{ text, want string }{
		"empty":          {"# nothing yet\n", "the file is empty"},
		"size":           {strings.Repeat("#", 16<<20+1), "larger than 16 MiB"},
		"values":         {"owns: [" + strings.Repeat("a,", 1_000_001) + "]", "more than 1000000 values"},
		"aliases":        {strings.Join(bomb, "\n"), "more than 1000000 values"},
		"old line ends":  {"owns:\r" + strings.Repeat("-\r", 1_000_001), "f.yaml: error: the topology has more than 1000000 values"},
		"objects":        {"defaults: {retry: {delay: 1s, factor: 1.1, max_retries: 60}}\nqueues:\n" + each(" q%d:\n"), "more than 300000 queues, exchanges and bindings"},
		"words":          {"routes:\n" + each("- {queue: q, task: "+strings.Repeat("a.", 120)+"%d}\n"), "more than 1000000 words"},
		"joined files":   {"version: 1\nvhost: a\uFEFFqueues: {}\n", "f.yaml:2:9: error: there is an invisible byte-order mark"},
		"joined twins":   {"\uFEFFqueues: {a: }\n\uFEFFqueues: {b: }\n", `"queues" is defined twice`},
		"alias cycle":    {"queues: &a {q: {<<: *a}}", "inside its own anchor"},
		"nesting":        {"x-a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "more than 32 levels"},
		"deeper nesting": {strings.Repeat("[", 20_000), "more than 32 levels"},
		"errors":         {each("key%d: 1\n"), "more than 1000 errors"},
		"arguments":      {"queues:\n q:\n  arguments:\n" + each("   key%d: 1\n"), "more than 1000 arguments"},
		"Latin-1":        {"version: 1\nvhost: caf\xe9\n", "f.yaml:2:11: error: the file is not UTF-8"},
		"bare UTF-16":    {"v\x00h\x00", "save it as UTF-8"},
		"code fence":     {"```yaml\nversion: 1\n```\n", "Markdown code fence"},
		"wide space":     {"vhost:\u00a0a\n\nowns: a\n", "f.yaml:1:7: error: this is a non-breaking"},
		"curly quotes":   {"queues: {q: {bindings: {exchange: amq.topic, keys: [“a.*”]}}}", "f.yaml:1:53: error: YAML takes these curly quotes"},
		"curly name":     {"queues: {‘q’: {}}", "f.yaml:1:10: error: YAML takes these curly quotes"},
		"escape codes":   {"vhost: \x1b[2J", `control character '\x1b'`},
	} {
		_, err := topology.Parse("f.yaml", []byte(c.text))
		var problems *topology.Error
		if !errors.As(err, &problems) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%s: got %.400q, want %q", name, fmt.Sprint(err), c.want)
		}
	}
}

func TestALongTimeoutRaisesTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	topo := parse(t, "queues: {quick: {timeout: 25m}, slow: {timeout: 2h}, own: {timeout: 2h, arguments: {x-consumer-timeout: 9000000}}}")
	var got []any
	for _, q := range topo.Queues {
		got = append(got, q.Arguments["x-consumer-timeout"])
	}
	equal(t, "x-consumer-timeout", fmt.Sprint(got), "[<nil> 14460000 9000000]")
}
