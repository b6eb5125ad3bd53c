package routing_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/amqproute/amqproute/routing"
)

// build compiles exchanges and bindings. A destination that is no exchange is a queue.
func build(exchanges []routing.Exchange, bindings ...routing.Binding) *routing.Table {
	config := routing.Config{Exchanges: exchanges, Bindings: bindings}
	seen := map[string]bool{}
	for i, b := range bindings {
		bindings[i].ToExchange = slices.ContainsFunc(exchanges, func(e routing.Exchange) bool { return e.Name == b.Destination })
		if !bindings[i].ToExchange && !seen[b.Destination] {
			seen[b.Destination] = true
			config.Queues = append(config.Queues, b.Destination)
		}
	}
	return routing.New(config)
}

func bind(source, destination, key string) routing.Binding {
	return routing.Binding{Source: source, Destination: destination, Key: key}
}

func matches(pattern, key string) bool {
	table := build([]routing.Exchange{{Name: "x", Kind: routing.Topic}}, bind("x", "q", pattern))
	return len(table.AppendQueues(nil, "x", key, nil)) == 1
}

func TestTopicPatterns(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		pattern      string
		takes, skips []string
	}{
		{"", []string{""}, []string{"a", "."}},
		{"#", []string{"", "a", "a.b", "."}, nil},
		{"#.#", []string{"", "a.b.c"}, nil},
		{"*", []string{"a", "*", "#"}, []string{"", "a.b", "."}},
		{"*.*", []string{".", "a.b"}, []string{"a"}},
		{"a.*", []string{"a.", "a.b"}, []string{"a", "A.b", "a.b.c"}},
		{"a.*.a", []string{"a..a"}, []string{"a.a"}},
		{"a.#.#", []string{"a", "a.b.c"}, []string{"ab", "b.a"}},
		{"#.a.#.b", []string{"a.b", "x.a.a.y.b.b"}, []string{"b.a", "a.b.c"}},
		{"a*", []string{"a*"}, []string{"a", "ab"}},
		{"a.b", []string{"a.b"}, []string{"a.*", "#"}},
	} {
		for _, key := range append(c.takes, c.skips...) {
			if got, want := matches(c.pattern, key), slices.Contains(c.takes, key); got != want {
				t.Errorf("pattern %q, key %q: matched = %t", c.pattern, key, got)
			}
		}
	}
}

// A backtracking matcher would not finish this in the life of the universe.
func TestManyHashesStayCheap(t *testing.T) {
	t.Parallel()
	pattern, key := strings.Repeat("#.a.", 60)+"b", strings.Repeat("a.", 126)
	if matches(pattern, key+"c") || !matches(pattern, key+"b") {
		t.Error("the last word must decide")
	}
}

func TestHeaders(t *testing.T) {
	t.Parallel()
	type table = map[string]any
	for name, c := range map[string]struct {
		arguments, headers table
		want               bool
	}{
		"all by default":          {table{"a": "1", "b": "2"}, table{"a": "1"}, false},
		"all present":             {table{"a": "1", "b": "2"}, table{"a": "1", "b": "2", "c": "3"}, true},
		"any":                     {table{"x-match": "any", "a": "1", "b": "2"}, table{"b": "2"}, true},
		"all of nothing":          {table{"x-match": "all", "x-a": "1"}, nil, true},
		"any of nothing":          {table{"x-match": "any", "x-a": "1"}, table{"x-a": "1"}, false},
		"any-with-x":              {table{"x-match": "any-with-x", "x-a": "1"}, table{"x-a": "1"}, true},
		"all-with-x":              {table{"x-match": "all-with-x", "x-a": "1"}, nil, false},
		"integer widths":          {table{"a": int64(1)}, table{"a": uint8(1)}, true},
		"integer and float":       {table{"a": int64(1)}, table{"a": 1.0}, false},
		"integer and text":        {table{"a": int64(1)}, table{"a": "1"}, false},
		"integer and truth":       {table{"a": int64(1)}, table{"a": true}, false},
		"text and bytes":          {table{"a": "b"}, table{"a": []byte("b")}, true},
		"float widths":            {table{"a": 0.1}, table{"a": float32(0.1)}, false},
		"names keep case":         {table{"a": "1"}, table{"A": "1"}, false},
		"void asks for presence":  {table{"a": nil}, table{"a": 7}, true},
		"void and absent":         {table{"a": nil}, table{"b": 7}, false},
		"equal lists":             {table{"a": []any{"x"}}, table{"a": []string{"x"}}, true},
		"lists of unequal length": {table{"a": []any{"x"}}, table{"a": []any{"x", "y"}}, false},
	} {
		x := build([]routing.Exchange{{Name: "x", Kind: routing.Headers}},
			routing.Binding{Source: "x", Destination: "q", Key: "ignored", Arguments: c.arguments})
		if got := x.AppendQueues(nil, "x", "", c.headers); (len(got) == 1) != c.want {
			t.Errorf("%s: reached %v", name, got)
		}
	}
}

func graph() *routing.Table {
	return build([]routing.Exchange{
		{Name: "front", Kind: routing.Topic, Alternate: "spare"},
		{Name: "inner", Kind: routing.Direct, Alternate: "inner-spare"},
		{Name: "spare", Kind: routing.Fanout},
		{Name: "inner-spare", Kind: routing.Fanout},
		{Name: "dead-end", Kind: routing.Direct, Alternate: "missing"},
		{Name: "loop", Kind: routing.Fanout},
		{Name: "plugin", Kind: "x-random", Alternate: "spare"},
	},
		bind("front", "a", "a.#"), bind("front", "a", "a.*"), bind("front", "inner", "a.*"), bind("inner", "b", "a.b"),
		bind("spare", "unrouted", ""), bind("inner-spare", "inner-unrouted", ""), bind("front", "dead-end", "end"),
		bind("front", "loop", "loop"), bind("loop", "front", ""), bind("loop", "loop", ""), bind("loop", "looped", ""),
		bind("plugin", "a", ""),
	)
}

func TestExchangeGraph(t *testing.T) {
	t.Parallel()
	table := graph()
	for name, c := range map[string]struct {
		exchange, key string
		headers       map[string]any
		want          string
	}{
		"one copy for two bindings":           {"front", "a.b", nil, "a b"},
		"an inner alternate fires on its own": {"front", "a.c", nil, "a inner-unrouted"},
		"the alternate takes the rest":        {"front", "z", nil, "unrouted"},
		"a dead end suppresses the alternate": {"front", "end", nil, ""},
		"cycles end":                          {"front", "loop", nil, "looped"},
		"CC and BCC add keys":                 {"front", "z", map[string]any{"CC": []any{"a"}, "BCC": []string{"loop"}}, "a looped"},
		"cc is an ordinary header":            {"front", "z", map[string]any{"cc": []any{"a"}}, "unrouted"},
		"the default exchange":                {"", "b", map[string]any{"CC": []any{"a", "b", "nowhere"}}, "a b"},
		"an unknown exchange":                 {"missing", "a", nil, ""},
		"a plugin is not guessed at":          {"plugin", "", nil, ""},
	} {
		if got := strings.Join(table.AppendQueues(nil, c.exchange, c.key, c.headers), " "); got != c.want {
			t.Errorf("%s: reached %q, want %q", name, got, c.want)
		}
	}
}

func TestResolveTakesTheFirstMatch(t *testing.T) {
	t.Parallel()
	table := routing.New(routing.Config{Routes: []routing.Route{
		{Task: "a.#", Exchange: "wide"},
		{Task: "a.b", Exchange: "shadowed"},
		{Task: "b.*", Exchange: "fixed", Key: "k", FixedKey: true},
		{Task: "c", Exchange: "blank", FixedKey: true},
	}})
	for task, want := range map[string]string{"a.b": "wide a.b true", "b.x": "fixed k true", "c": "blank  true", "d": "  false"} {
		if exchange, key, ok := table.Resolve(task); fmt.Sprint(exchange, " ", key, " ", ok) != want {
			t.Errorf("Resolve(%q) = %q, %q, %t; want %s", task, exchange, key, ok, want)
		}
	}
}

func TestLookupsDoNotAllocate(t *testing.T) {
	table := routing.New(routing.Config{
		Exchanges: []routing.Exchange{{Name: "t", Kind: routing.Topic}, {Name: "h", Kind: routing.Headers}},
		Queues:    []string{"q", "r"},
		Bindings: []routing.Binding{
			bind("t", "q", "#.b.*"), {Source: "t", Destination: "h", ToExchange: true, Key: "#"},
			{Source: "h", Destination: "r", Arguments: map[string]any{"n": int64(1000)}},
		},
		Routes: []routing.Route{{Task: "a.#", Exchange: "t"}},
	})
	queues, headers := make([]string, 0, 2), map[string]any{"n": 1000, "CC": []any{"c"}}
	var exchange, key string
	resolving := testing.AllocsPerRun(1000, func() { exchange, key, _ = table.Resolve("a.b.c") })
	walking := testing.AllocsPerRun(1000, func() { queues = table.AppendQueues(queues[:0], exchange, key, headers) })
	if resolving != 0 || walking != 0 || len(queues) != 2 {
		t.Errorf("%v allocations to resolve, and %v to reach %v", resolving, walking, queues)
	}
}

func TestConcurrentLookups(t *testing.T) {
	t.Parallel()
	table := graph()
	var wg sync.WaitGroup
	for key, want := range map[string]string{"a.b": "a b", "a.c": "a inner-unrouted", "z": "unrouted", "loop": "looped"} {
		wg.Go(func() {
			for range 2000 {
				if got := strings.Join(table.AppendQueues(nil, "front", key, nil), " "); got != want {
					t.Errorf("%s reached %q, want %q", key, got, want)
					return
				}
			}
		})
	}
	wg.Wait()
}
