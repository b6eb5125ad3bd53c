package monitor

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/topology"
)

func TestGrowingIsNotABurstOrADrain(t *testing.T) {
	for _, c := range []struct {
		ready []int
		want  bool
	}{
		{[]int{0, 20, 40, 60, 80}, true},
		{[]int{0, 30, 25, 60, 55}, true},
		{[]int{0, 1, 2, 3, 4}, false},
		{[]int{0, 500, 500, 500, 500}, false},
		{[]int{0, 0, 0, 0, 500}, false},
		{[]int{0, 500, 400, 300, 200}, false},
		{[]int{0, 500}, false},
		{[]int{0, 100, 200, 300, 400, 400, 400, 400, 400, 400, 400}, false},
	} {
		var q queue
		for i, ready := range c.ready {
			q.Ready = ready
			q.record(q.Samples, time.Unix(int64(5*i), 0), false)
		}
		if got := rising(q.Samples); got != c.want {
			t.Errorf("%v: got %v", c.ready, got)
		}
	}
}

func TestChartKeepsSpikesAndGaps(t *testing.T) {
	var q queue
	for i := range 1000 {
		q.Ready = 900 * one(i == 901)
		q.record(q.Samples, time.Unix(int64(i), 0), i == 700)
	}
	c := q.Chart("ready")
	if len(q.Samples) != 601 || c.Span != chartSpan || c.Peak != 900 || strings.Count(c.Line, "M") != 2 || strings.Count(c.Line, " 2.0 ") != 1 {
		t.Errorf("%d samples gave %+v", len(q.Samples), c)
	}
}

func TestErrorsOfOneCauseShareAGroup(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"order 10001 not found", "order 99231 not found", true},
		{"no row 0b9e6c1a-51f4-4a0e-9d3b-7c1e2f3a4b5c", "no row 7f00aa11-22bb-4c3d-8e4f-5a6b7c8d9e0f", true},
		{"panic: nil map\ngoroutine 12", "panic: nil map\ngoroutine 97", true},
		{"HTTP 404", "HTTP 500", false},
		{"timeout", "refused", false},
	} {
		a, _ := causeOf(&deadletter.Message{Error: c.a})
		b, _ := causeOf(&deadletter.Message{Error: c.b})
		if (a == b) != c.same {
			t.Errorf("%q and %q: same group is %v", c.a, c.b, a == b)
		}
	}
}

func TestFindPath(t *testing.T) {
	topo, err := topology.Parse("test.yaml", []byte(`
version: 1
exchanges:
  tasks: {type: topic, alternate: rest}
  rest: {type: fanout}
  reports: {type: direct}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}]}
  strays: {bindings: [{exchange: rest}]}
  pdf: {bindings: [{exchange: reports, keys: [pdf]}]}
  own: {}
  sensors: {bindings: [{exchange: amq.topic, keys: ["sensor.#"]}]}
routes:
  - {task: "sms.#", exchange: tasks}
  - {task: "report.*", exchange: reports}
  - {task: mine, queue: own}
`))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ text, exchange, want string }{
		{"sms.code", "", "[tasks] [sms] 2 "},
		{"sms.a.b", "", "[tasks rest] [strays] 3 "},
		{"mine", "", "[] [own] 1 "},
		{"pdf", "", "[reports] [pdf] 1 "},
		{"sensor.door", "", "[amq.topic] [sensors] 1 "},
		{"pdf", "tasks", "[tasks rest] [strays] 2 "},
		{"report.csv", "", `[reports] [] 1 The route "report.*" takes it, but no binding`},
		{"nothing", "", `[] [] 0 No route takes the task "nothing"`},
		{"pdf", "absent", `[] [] 0 There is no exchange "absent"`},
	} {
		p := findPath(topo, c.text, c.exchange)
		if got := fmt.Sprintf("%v %v %d %s", p.Exchanges, p.Queues, len(p.steps), p.Problem); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q to %q: got %s, want %s", c.text, c.exchange, got, c.want)
		}
	}
}

func TestARowThatIsNoQueueOfTheGraphIsNotDrawn(t *testing.T) {
	topo, err := topology.Parse("test.yaml", []byte("queues: {sms: {}}"))
	if err != nil {
		t.Fatal(err)
	}
	delayed := &queue{Conditions: []condition{holdsDead}}
	delayed.Name = "amqproute.delay"
	v := &flowView{Queues: []*queue{delayed}}
	if got := fmt.Sprint(v.worthDrawing(newModel(topo))); got != "[sms] false" {
		t.Errorf("got %s", got)
	}
}

func TestALongStreamKeepsItsLength(t *testing.T) {
	var q queue
	q.Ready = math.MaxInt
	if q.record(nil, time.Now(), false); q.Chart("ready").Peak != math.MaxInt {
		t.Errorf("got %+v", q.Samples)
	}
}

func TestAHexDumpSaysWhenItIsOnlyTheStart(t *testing.T) {
	for body, want := range map[string]bool{"\xff": false, strings.Repeat("\xff", 2000): true, strings.Repeat("x", 2000): false} {
		if got := newLetter(&deadletter.Message{Body: []byte(body)}).Abridged(); got != want {
			t.Errorf("%d times %q: got %v", len(body), body[:1], got)
		}
	}
}

func TestFigures(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 0.44: "0.4", 9.96: "10", 9999: "9,999", 9999.6: "10k", 12_345: "12.3k", 999_600: "1M", 2.5e9: "2.5G"} {
		if got := brief(n); got != want {
			t.Errorf("brief(%v) = %q, want %q", n, got, want)
		}
	}
	for n, want := range map[int]string{999: "999", 1000: "1,000", 1234567: "1,234,567", -123456: "-123,456"} {
		if got := grouped(n); got != want {
			t.Errorf("grouped(%d) = %q, want %q", n, got, want)
		}
	}
}
