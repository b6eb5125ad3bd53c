package export_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(text, vhost string) (export.Source, error) {
	return export.ReadDefinitions(strings.NewReader(text), vhost)
}

// onBroker returns what a broker holds once it has imported the file's definitions.
func onBroker(topo *topology.Topology) export.Source {
	return must(read(string(must(export.Definitions(topo, ""))), ""))
}

func parse(t *testing.T, yaml string) *topology.Topology {
	t.Helper()
	topo, err := topology.Parse("test.yaml", []byte(yaml))
	if err != nil {
		t.Fatalf("%v\n%s", err, yaml)
	}
	return topo
}

// exportExactly fails unless the export declares all of the source and nothing else.
func exportExactly(t *testing.T, source export.Source) *export.Result {
	t.Helper()
	result, err := export.YAML(source)
	if err != nil {
		t.Fatal(err)
	}
	if got := onBroker(parse(t, result.YAML)).Live.Objects; !reflect.DeepEqual(got, source.Live.Objects) {
		t.Fatalf("got  %+v\nwant %+v\nfrom\n%s", got, source.Live.Objects, result.YAML)
	}
	return result
}

func withoutComments(yaml string) string {
	_, rest, _ := strings.Cut(yaml, "\nversion: 1\n")
	return "version: 1\n" + rest
}

func TestAFileComesBackAsItWasWritten(t *testing.T) {
	want := string(must(os.ReadFile("testdata/folded.yaml")))
	if got := withoutComments(exportExactly(t, onBroker(parse(t, want))).YAML); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestAnOldBrokersDefinitions(t *testing.T) {
	definitions := string(must(os.ReadFile("testdata/legacy.json")))
	for _, vhost := range []string{"", "typo"} {
		if _, err := read(definitions, vhost); !errors.Is(err, export.ErrWhichVHost) || !strings.Contains(err.Error(), `"/", "shop"`) {
			t.Errorf("vhost %q: got %v", vhost, err)
		}
	}
	want := string(must(os.ReadFile("testdata/legacy.yaml")))
	for form, text := range map[string]string{
		"clean":           definitions,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(definitions, "\n", "\r\n"),
		"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(definitions)),
		"other numbers":   strings.NewReplacer("4320000000", "4320000000.0", ": 10}", `: "10"}`, ": 1,", `: "1",`).Replace(definitions),
		"padded words":    regexp.MustCompile(`("(?:type|destination_type|apply-to)": )"(\w+)"`).ReplaceAllString(definitions, `$1" $2 "`),
		"truth in quotes": strings.ReplaceAll(definitions, "true", `"True"`),
	} {
		if got := must(export.YAML(must(read(text, "shop")))).YAML; got != want {
			t.Errorf("%s: got\n%s", form, got)
		}
	}
}

func TestAQueueAddedToAnExportGetsTheSafeDefaults(t *testing.T) {
	source := must(read(`{"queues": [{"name": "a", "durable": true}, {"name": "b", "durable": true}, {"name": "c", "durable": true}]}`, ""))
	added, _ := parse(t, must(export.YAML(source)).YAML+"  added: {}\n").Queue("added")
	if added.Type != topology.Quorum || added.DeadLetter.Mode != topology.Auto {
		t.Errorf("got %+v", added)
	}
}

func TestAnEmptyKeyIsWrittenWhereItCounts(t *testing.T) {
	const bindings = `
      - {exchange: amq.direct, keys: [""]}
      - {exchange: amq.fanout}
`
	if got := exportExactly(t, onBroker(parse(t, "queues:\n  q:\n    bindings:"+bindings))).YAML; !strings.Contains(got, bindings) {
		t.Errorf("got\n%s", got)
	}
}

func TestWhatTheImportIgnoresIsNoted(t *testing.T) {
	for text, want := range map[string]string{
		`{"queues": [{"name": "a", "type": "quorum"}]}`:                             `ignores a queue's "type"`,
		`{"queues": [{"name": "a", "Durable": false}]}`:                             `ignores the key "Durable" in queues`,
		`{"queues": [{"name": "a", "exclusive": true}]}`:                            "makes no queue exclusive",
		`{"metadata": {"default_queue_type": "quorum"}, "queues": [{"name": "a"}]}`: `"quorum" is not applied to: queue "a"`,
	} {
		if got := must(export.YAML(must(read(text, "")))).YAML; !strings.Contains(got, want) || !strings.Contains(got, "a: {type: classic, dead_letter: none}") {
			t.Errorf("%s: want a durable classic queue and the note %q in\n%s", text, want, got)
		}
	}
}

func TestADeadLetterExchangeFromAPolicy(t *testing.T) {
	const queues = `  "kept": {retry: {delays: [5s]}, dead_letter: none}
  "plain": {dead_letter: policy}
  "retried": {retry: {delays: [5s]}, dead_letter: policy}
`
	topo := parse(t, "policies: {p: {pattern: '^[a-z]+$', definition: {dead-letter-exchange: amq.fanout}}}\nqueues:\n"+queues)
	if got := exportExactly(t, onBroker(topo)).YAML; !strings.Contains(got, strings.ReplaceAll(queues, `"`, "")) {
		t.Errorf("got\n%s", got)
	}
}

func TestDefinitionsThatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "empty",
		"{\n\"queues\": [],\n}": "line 3 is not JSON",
		"\ufeff{}\n\ufeff{}":    "line 2 begins a second JSON document",
		"{}\n{}":                "line 2 begins a second JSON document",
		"{\n\ufeff}":            "line 2 has an invisible byte-order mark",
		`{"queues": [` + strings.Repeat("{},", 1_000_000) + "{}]}": "more than 2000000 values",
		"version: 1":                         "line 1 is not JSON",
		`{"name": "package"}`:                "no definitions file",
		`[]`:                                 "the whole file cannot be a JSON array",
		`{"queues": [{"name": 404}]}`:        "queues.name cannot be a JSON number",
		`{"queues": [{"nmae": "a"}]}`:        "entry 1 of queues needs a name",
		`{"queues": [{"durable": "maybe"}]}`: `"maybe" stands where true or false`,
		`{"queues": [{"name": "a", "arguments": {"k": null}}]}`:       `has null for "k"`,
		`{"policies": [{"name": "p", "definition": {"expires": 1}}]}`: "needs a pattern",
		`{"bindings": [{"source": "a"}]}`:                             "entry 1 of bindings needs",
		"{\"queues\": [{\"name\": \"\xe9\"}]}":                        "line 1 is not UTF-8",
	} {
		if _, err := read(text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func TestGeneratedObjectsThatSomeoneChangedAreWrittenOut(t *testing.T) {
	for note, change := range map[string]func(*topology.Objects){
		`queue "a.dead" differs`: func(o *topology.Objects) { o.Queues[1].Arguments["x-max-length"] = int64(5) },
		`exchange "a.dead.in" has a further binding to queue "b"`: func(o *topology.Objects) {
			o.Bindings = slices.Insert(o.Bindings, 1, topology.BindingObject{Source: "a.dead.in", Destination: "b"})
		},
		`exchange "a.dead.in" lacks its binding`: func(o *topology.Objects) { o.Bindings = o.Bindings[1:] },
	} {
		source := onBroker(parse(t, "queues: {a: {retry: {delays: [5s]}}, b: {retry: {delays: [1m]}}}"))
		change(&source.Live.Objects)
		if yaml := exportExactly(t, source).YAML; !strings.Contains(yaml, note) ||
			!strings.Contains(yaml, "  a.retry.5s:") || !strings.Contains(yaml, "retry: {delays: [1m]}") {
			t.Errorf("want %q, a unfolded and b folded, in\n%s", note, yaml)
		}
	}
}

// awkward holds texts that YAML, the loader or the generated names could mistake for something else.
var awkward = []string{
	"a", "a.dead", "a.in", "a.due", "a.retry.5s", "404", "1.10", "010", "yes", "No", "null", "~", "<<", "unset", "#", "*.x", "a: b",
	"a, b", " a ", "'\"\\", "{[", "&a", "!a", "%40/+@", "短信", "\t\x1b\u0085\u2028\ufeff", "x-a", "1e3", "2027-01-01", "a #b",
}

func randomFile(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	word := func() string { return strconv.Quote(pick(awkward...)) }
	scalar := func() string {
		return pick(word(), `"$${HOME}"`, `"$$${"`, `""`, "1", "1.0", "1.0e+30", "true", "9007199254740993", "[1, {k: 2.5}]")
	}
	bindings := func() string {
		return pick("", "bindings: [{exchange: amq.topic, keys: ["+word()+", "+word()+"]}, {exchange: amq.direct}],",
			"bindings: [{exchange: h, "+pick("", "match: any,")+" headers: {"+word()+": "+scalar()+"}}],")
	}
	var file strings.Builder
	file.WriteString(pick("", "delayed_delivery: {max: "+pick("1s", "30d", "3650d")+"}\n") +
		"exchanges:\n  h: {type: headers, " + pick("", "alternate: "+word()+",") + bindings() + "}\nqueues:\n")
	for _, i := range r.Perm(len(awkward))[:1+r.IntN(6)] {
		file.WriteString(fmt.Sprintf("  %q: {", awkward[i]) + bindings() +
			pick("", "type: classic,", "type: classic, durable: false, max_priority: 3,", "delivery_limit: "+pick("unset", "5", "1000")+",") +
			pick("", "", "dead_letter: none,", "dead_letter: {exchange: "+word()+pick("", `, key: ""`, ", strategy: unset")+"},") +
			pick("", "retry: {delays: [5s]},", "retry: {delays: [1ms, 1h30m]},") +
			pick("", "ttl: 50d,", "max_length: 0,", "max_bytes: 10MiB,") +
			pick("", "", "overflow: unset,", "overflow: drop-head,", "overflow: reject-publish,") +
			pick("", "arguments: {"+word()+": "+scalar()+"}") + "}\n")
	}
	return file.String()
}

func TestRandomTopologiesSurviveTheRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	tried := 0
	for range 400 {
		topo, err := topology.Parse("random.yaml", []byte(randomFile(r)))
		if err != nil {
			continue // its names collide
		}
		tried++
		source := onBroker(topo)
		exported := exportExactly(t, source).Topology
		if len(exported.Queues) > len(topo.Queues) || (exported.MaxDelay < topo.MaxDelay) {
			t.Fatalf("not folded:\n%s", must(export.YAML(source)).YAML)
		}

		// A vhost from which someone has deleted a binding.
		if bindings := &source.Live.Objects.Bindings; len(*bindings) > 1 {
			i := r.IntN(len(*bindings))
			*bindings = slices.Delete(*bindings, i, i+1)
			if plan := reconcile.Diff(exportExactly(t, source).Topology, source.Live); len(plan.Changes) > 0 {
				t.Fatalf("plan shows %+v", plan.Changes)
			}
		}
	}
	if tried < 300 {
		t.Errorf("only %d files loaded", tried)
	}
}
