package topology

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// Silenceable shows the list to the black-box tests.
var Silenceable = silenceable

var keysByDefinition = map[string][]string{
	"": fileKeys, "exchange": exchangeKeys, "binding": bindingKeys, "queue": queueKeys, "retry": retryKeys,
	"dead_letter": deadLetterKeys, "concurrency": concurrencyKeys, "route": routeKeys, "policy": policyKeys,
	"delayed_delivery": delayedKeys, "schedule": scheduleKeys, "test": testKeys, "accepted_hazard": acceptedKeys,
}

type schemaNode struct {
	Properties, Definitions map[string]schemaNode
	AnyOf                   []schemaNode
	Enum                    []any
}

func TestSchemaHasTheLoadersKeysAndWords(t *testing.T) {
	t.Parallel()
	var root schemaNode
	if err := json.Unmarshal([]byte(Schema()), &root); err != nil {
		t.Fatal(err)
	}
	definitions := root.Definitions
	definitions[""] = root
	same := func(what string, got, want []string) {
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: the schema has %v, and the loader %v", what, got, want)
		}
	}
	for name := range keysByDefinition {
		if len(definitions[name].Properties) == 0 {
			t.Errorf("the schema does not define %q", name)
		}
	}
	for name, d := range definitions {
		same("keys of "+name, slices.Collect(maps.Keys(d.Properties)), keysByDefinition[name])
	}
	for path, want := range map[string][]string{
		"exchange.type": exchangeTypes, "binding.match": matchModes, "queue.type": queueTypes, "queue.overflow": overflowModes,
		"dead_letter.strategy": deadStrategies, "policy.apply_to": policyTargets, "rule": silenceable,
	} {
		name, key, nested := strings.Cut(path, ".")
		node := definitions[name]
		if nested {
			node = node.Properties[key].AnyOf[0]
		}
		var got []string
		for _, word := range node.Enum {
			got = append(got, word.(string))
		}
		same(path, got, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	t.Parallel()
	asJSON := func(text string) any {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		data, err := json.Marshal(document)
		if err == nil {
			document, err = jsonschema.UnmarshalJSON(bytes.NewReader(data))
		}
		if err != nil {
			t.Fatal(err)
		}
		return document
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", asJSON(Schema())); err != nil {
		t.Fatal(err)
	}
	compiled := compiler.MustCompile("schema.json")

	files := []string{
		"x-anchors: {a: 1}\nqueues:\nroutes:", "version: 2", "queue: {}", "owns: a.*", "delayed_delivery: {max: 30d}", "delayed_delivery: {}",
		"exchanges: {x: {type: x-plugin, durable: no}}", "exchanges: {x: {type: round}}",
		"routes: [{task: a}]", "routes: [{task: a, exchange: amq.topic, queue: q}]", "tests: [{task: a}]",
		"schedules: {s: {task: a}}", "schedules: {s: {task: a, every: 1h30m, args: [1], kwargs: {a: null}}}",
		"policies: {p: {pattern: a, definition: {}}}",
		"accept_hazards: [{operator_policy: p, key: expires}]", "accept_hazards: {policy: p, key: expires}", "accept_hazards:",
		"accept_hazards: [{policy: p}]", "accept_hazards: [{key: expires}]", "accept_hazards: [{policy: p, operator_policy: p, key: expires}]",
	}
	for _, keys := range []string{
		"ttl: 5000", "ttl: 0", "ttl: unset", "prefetch: 0", "prefetch: 65536", "prefetch: '${N:-1}'", "max_bytes: 10MB", "max_length: -1",
		"concurrency: {min: 2, max: 4}", "concurrency: {min: 2}", "rate_limit: 3/10s", "rate_limit: fast", "retry: none", "retry: 3",
		"retry: {max_retries: 3, delay: 1s, factor: 0.5}", "dead_letter: {key: k}", "dead_letter: other", "dead_letter: policy", "durable: maybe",
		"bindings: {exchange: amq.topic, keys: 404}", "bindings: [{keys: a}]", "ignore: dead-end", "ignore: [syntax]",
	} {
		files = append(files, "queues: {q: {"+keys+"}}")
	}
	paths, _ := filepath.Glob("testdata/check/*.yaml")
	for _, path := range append(paths, "../examples/topology.yaml") {
		files = append(files, read(t, path))
	}
	for _, file := range files {
		_, loaderErr := Parse("f.yaml", []byte(file))
		if schemaErr := compiled.Validate(asJSON(file)); (schemaErr == nil) != (loaderErr == nil) {
			t.Errorf("%s\nthe schema says: %v\nthe loader says: %v", file, schemaErr, loaderErr)
		}
	}
}

func TestDocsNameEveryKeyAndRule(t *testing.T) {
	t.Parallel()
	reference := read(t, "../docs/topology.md")
	for _, keys := range keysByDefinition {
		for _, key := range keys {
			if !regexp.MustCompile("[`{ ]" + key + "[`:]").MatchString(reference) {
				t.Errorf("docs/topology.md lacks the key %s", key)
			}
		}
	}
	names := func(pattern, text string) (found []string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, m[1])
		}
		return slices.Sorted(slices.Values(found))
	}
	rules, documented := names(`= "(.*)"`, read(t, "rules.go")), names("(?m)^\\| `([a-z][a-z-]+)` \\|", read(t, "../docs/check.md"))
	if !slices.Equal(rules, documented) {
		t.Errorf("the rules are %v, and docs/check.md has %v", rules, documented)
	}
}
