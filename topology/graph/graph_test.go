package graph_test

import (
	"encoding/xml"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/graph"
)

const shop = `
exchanges:
  tasks: {type: topic, alternate: lost}
  lost: {type: fanout}
  regions: {type: headers, bindings: [{exchange: tasks, keys: ["#"]}]}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*", otp]}], retry: {delays: [5s, 1m], max_retries: 4}}
  eu:
    type: classic
    ttl: 7d
    dead_letter: {exchange: tasks, key: late}
    bindings: [{exchange: regions, match: any, headers: {region: eu, vip: true}}]
  strays: {bindings: [{exchange: lost}], dead_letter: none}
  other: {}
routes:
  - {task: "sms.*", exchange: tasks}
  - {task: "#", queue: other, key: misc}
delayed_delivery: {max: 1s}
`

func build(t *testing.T, yaml string, options graph.Options) *graph.Graph {
	t.Helper()
	topo, err := topology.Parse("test.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return graph.New(topo, options)
}

func names(g *graph.Graph) (list []string) {
	for _, n := range g.Nodes {
		list = append(list, n.Name)
	}
	return list
}

func TestTreeFoldsWhatIsGenerated(t *testing.T) {
	want := `routes
├─ sms.* → exchange tasks
└─ # → queue other, key misc

exchange tasks (topic)
├─ # → exchange regions (headers)
│  └─ region=eu or vip=true → queue eu (classic, ttl 7d)
│     └─ dead letters as late → exchange tasks (see above)
├─ sms.*, otp → queue sms (quorum, dead queue, retry 5s 1m ×3)
└─ unmatched → exchange lost (fanout)
   └─ queue strays (quorum)

queue other (quorum, dead queue)
`
	if got := build(t, shop, graph.Options{}).Tree(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestUnfoldingShowsTheWayOfARetry(t *testing.T) {
	tree := build(t, shop, graph.Options{Generated: true}).Tree()
	for _, want := range []string{
		"retry → exchange sms.retry.5s.in", "queue sms.retry.5s (quorum, ttl 5s)", "when due → exchange sms.in",
		"queue sms.dead", "exchange amqproute.delay.1s", "# → exchange other.in",
	} {
		if !strings.Contains(tree, want) {
			t.Errorf("no %q in\n%s", want, tree)
		}
	}
}

func TestFocusKeepsWhatLeadsToAQueue(t *testing.T) {
	g := build(t, shop, graph.Options{}).Focus(func(n graph.Node) bool { return n.Queue == "strays" })
	if got, want := names(g), []string{"tasks", "lost", "strays", "sms.*"}; !slices.Equal(got, want) || len(g.Edges) != 3 {
		t.Errorf("got %q with edges %+v", got, g.Edges)
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "</text><script>\"] end `*a*` #35; &lt; \\N %% direction LR \x1b[2J"
	const shown = "</text><script>\"] end `*a*` #35; &lt; \\N %% direction LR \\x1b[2J"
	g := build(t, fmt.Sprintf("queues: {%q: {bindings: [{exchange: amq.topic, keys: [%[1]q]}]}}", name), graph.Options{})

	if tree := g.Tree(); strings.Count(tree, shown) != 2 {
		t.Errorf("tree:\n%s", tree)
	}
	if dot, want := g.DOT(), `label="</text><script>\"] end `+"`*a*`"+` #35; &amp;lt; \\N %% direction LR \\x1b[2J`; strings.Count(dot, want) != 2 {
		t.Errorf("DOT:\n%s", dot)
	}

	label := regexp.MustCompile(`"((?:[\pL\d /]|#\d+;)*)(?:<br>|")`).FindStringSubmatch(g.Mermaid())[1]
	decoded := regexp.MustCompile(`#\d+;`).ReplaceAllStringFunc(label, func(entity string) string {
		code, _ := strconv.Atoi(strings.Trim(entity, "#;"))
		return string(rune(code))
	})
	if decoded != shown || strings.Contains(label, "direction ") {
		t.Errorf("Mermaid:\n%s", g.Mermaid())
	}

	var svg struct {
		Titles []string `xml:"g>title"`
	}
	if err := xml.Unmarshal([]byte(g.SVG()), &svg); err != nil || svg.Titles[0] != shown || !strings.Contains(svg.Titles[1], shown) {
		t.Errorf("SVG: %v\n%s", err, g.SVG())
	}
}

// tangle has cycles, loops and bindings at random.
func tangle(r *rand.Rand, exchanges, queues int) string {
	binding := func() string { return fmt.Sprintf("{exchange: x%d, keys: [key.%d]}", r.IntN(exchanges), r.IntN(1000)) }
	var file strings.Builder
	file.WriteString("exchanges:\n")
	for i := range exchanges {
		fmt.Fprintf(&file, "  x%d: {type: topic, bindings: [%s]}\n", i, []string{"", binding()}[r.IntN(2)])
	}
	file.WriteString("queues:\n")
	for i := range queues {
		extra := []string{"", "retry: {delays: [5s]}", fmt.Sprintf("dead_letter: {exchange: x%d}", r.IntN(exchanges))}[r.IntN(3)]
		fmt.Fprintf(&file, "  q%d: {bindings: [%s, %s], %s}\n", i, binding(), binding(), extra)
	}
	return file.String()
}

func TestNothingInThePictureCoversAnythingElse(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for i := range 60 {
		g := build(t, tangle(r, 1+r.IntN(8), r.IntN(25)), graph.Options{Generated: i%2 == 0})
		p := g.Layout()
		boxes := slices.Clone(p.Nodes)
		for _, e := range p.Edges {
			for _, text := range e.Texts {
				boxes = append(boxes, graph.Frame{X: text.X, Y: text.Y - 10, Width: 7 * float64(len(text.Text)), Height: 12})
			}
		}
		for j, a := range boxes {
			if a.X < 0 || a.Y < -0.01 || a.X+a.Width > p.Width+0.01 || a.Y+a.Height > p.Height+0.01 {
				t.Fatalf("%+v lies outside %.0f by %.0f", a, p.Width, p.Height)
			}
			for _, b := range boxes[:j] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("%+v covers %+v", a, b)
				}
			}
		}
		for _, name := range names(g) {
			if !strings.Contains(g.Tree(), " "+name+" (") {
				t.Fatalf("the tree lacks %s:\n%s", name, g.Tree())
			}
		}
	}
}

func TestALongChainGrowsInProportion(t *testing.T) {
	chain := func(n int) *graph.Graph {
		var file strings.Builder
		file.WriteString("exchanges:\n  x0: {type: fanout}\n")
		for i := 1; i < n; i++ {
			fmt.Fprintf(&file, "  x%d: {type: fanout, bindings: [{exchange: x%d}, {exchange: x0}]}\n", i, i-1)
		}
		return build(t, file.String(), graph.Options{})
	}
	small, large := chain(100), chain(1000)
	if len(large.Tree()) > 12*len(small.Tree()) || len(large.SVG()) > 12*len(small.SVG()) {
		t.Errorf("ten times the nodes: tree from %d to %d bytes, SVG from %d to %d",
			len(small.Tree()), len(large.Tree()), len(small.SVG()), len(large.SVG()))
	}
}
