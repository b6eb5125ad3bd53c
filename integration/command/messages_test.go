package command_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/topology"
)

const file = `
version: 1
exchanges:
  tasks: {type: topic}
queues:
  mail:
    bindings: [{exchange: tasks, keys: ["mail.#"]}]
    retry: {delays: [50ms]}
  small:
    type: classic
    max_length: 3
    bindings: [{exchange: tasks, keys: [small]}]
  slow:
    bindings: [{exchange: tasks, keys: [slow]}]
    timeout: 300ms
routes:
  - {task: "#", exchange: tasks}
`

// A message is a line of consume or of dead list.
type message struct {
	Body       string
	Encoding   string `json:"body_encoding"`
	RoutingKey string `json:"routing_key"`
	Exchange   string
	Headers    map[string]any
	ID         string
	Attempt    int

	Ref, Error, Reason string
	Attempts           int
}

func shellFor(t *testing.T, vhost *brokertest.VHost) *clitest.Shell {
	return clitest.New(t, "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL)
}

// applied returns a shell whose topology.yaml is applied to a vhost of its own.
func applied(t *testing.T, yaml string) (*clitest.Shell, *brokertest.VHost) {
	t.Parallel()
	topo, err := topology.Parse("topology.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	vhost := brokertest.New(t, topo)
	sh := shellFor(t, vhost)
	sh.Write("topology.yaml", yaml)
	return sh, vhost
}

func numbered(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func bodies(r clitest.Result) string {
	var lines strings.Builder
	for _, m := range clitest.Lines[message](r.OK()) {
		fmt.Fprintln(&lines, m.Body)
	}
	return lines.String()
}

func TestTheStarterFileWorks(t *testing.T) {
	t.Parallel()
	vhost := brokertest.New(t, nil)
	sh := shellFor(t, vhost)
	sh.Run("publish", "mail.welcome", "--body", "hello").Fails("amqproute init")
	sh.Run("init").OK()
	sh.Run("apply").OK()
	sh.Run("publish", "mail.welcome", "--body", "hello").OK("Published 1 message.")
	sh.Run("consume", "mail", "--count", "1").OK(`"body":"hello"`)
}

func TestPublishAndConsumeKeepEveryByte(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Run("publish", "mail.a", "--body", "", "--id", "m1", "-H", "list= a, b=c", "-H", "n:=3").OK()
	sh.Pipe("\xff\x00two\r\nlines\n", "publish", "--exchange", "tasks", "--key", "mail.b", "--json").OK(`{"published":1}`)
	got := clitest.Lines[message](sh.Run("consume", "mail", "--count", "2").OK())
	want := []message{
		{RoutingKey: "mail.a", Exchange: "tasks", ID: "m1", Attempt: 1, Headers: map[string]any{"list": " a, b=c", "n": 3.0}},
		{
			Body: base64.StdEncoding.EncodeToString([]byte("\xff\x00two\r\nlines\n")), Encoding: "base64",
			RoutingKey: "mail.b", Exchange: "tasks", ID: got[1].ID, Attempt: 1,
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestLinesKeepTheirOrderAndCountTakesNoMore(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(5000), "publish", "--lines", "mail.a").OK("Published 5000 messages.")
	got := bodies(sh.Run("consume", "mail", "--count", "7")) + bodies(sh.Run("consume", "--count", "4993", "mail"))
	if got != numbered(5000) {
		t.Errorf("got %.200q", got)
	}
	if rest := bodies(sh.Run("consume", "mail", "--idle", "200ms")); rest != "" {
		t.Errorf("left over: %.200q", rest)
	}
}

func TestPublishAndConsumeNeedNoFile(t *testing.T) {
	_, vhost := applied(t, file)
	sh := clitest.New(t)
	sh.Run("--url", vhost.URL, "publish", "--exchange", "tasks", "--key", "mail.a", "--body", "x").OK()
	sh.Run("consume", "mail", "--count", "1", "--url", vhost.URL).OK(`"body":"x"`)
	sh.Run("consume", "typo", "--url", vhost.URL).Fails("typo")
}

func TestPublishFailures(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Run("publish", "nobody.listens", "--body", "x").Fails("unroutable")
	sh.Run("publish", "--exchange", "typo", "--body", "x").Fails("typo")
	sh.Run("publish", "mail.a", "--body", "x", "--delay", "1s").Fails("delayed_delivery")
	sh.Run("publish", "mail.a", "--delay", "5").Fails("--delay", "unit")
	sh.Run("publish", "mail.a", "--key", "k").Fails("not both")
	sh.Run("publish", "mail.a", "--body", "x", "--lines").Fails("single message")
	sh.Run("publish", "mail.a", "-H", "nameless").Fails("NAME=TEXT")
	sh.Pipe("a\nb\n\nc\nd\n", "publish", "small", "--lines").
		Fails("rejected", "lines not confirmed: 5\n", "from line 6 on").Exits(1, "Published 3 messages.")
	for _, url := range []string{"amqp://app:hunter2@127.0.0.1:bad/", "amqp://app:hun/ter2@127.0.0.1/"} {
		if r := sh.Run("publish", "mail.a", "--url", url).Fails("URL"); strings.Contains(r.Stderr, "ter2") {
			t.Errorf("the password is shown: %v", r)
		}
	}
}

func TestPublishSendsLinesAsTheyComeAndStopsAtASignal(t *testing.T) {
	sh, _ := applied(t, file)
	p := sh.Start("publish", "mail.a", "--lines")
	p.Type("1\n")
	sh.Run("consume", "mail", "--count", "1").OK(`"body":"1"`)
	p.Type("half a li")
	p.Signal(os.Interrupt)
	p.Wait().Fails("interrupted", "from line 2 on").Exits(1, "Published 1 message.")
}

func TestPublishGivesUpOnASilentBroker(t *testing.T) {
	sh, vhost := applied(t, file)
	proxy := faultproxy.New(t, vhost.URL)
	p := sh.Start("publish", "mail.a", "--lines", "--timeout", "2s", "--url", proxy.URL())
	p.Type("1\n")
	sh.Run("consume", "mail", "--count", "1").OK()
	proxy.Stall()
	p.Type("2\n3\n")
	p.Wait().Fails("outcome unknown", "from line 4 on")
}

func TestAClosedPipeLosesNothingUnwritten(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe(numbered(3), "publish", "mail.a", "--lines").OK()
	for _, args := range [][]string{{"consume", "mail"}, {"consume", "mail", "--count", "2"}} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		_ = r.Close()
		cmd := sh.Command(args...)
		cmd.Stdout = w
		if r := sh.Launch(cmd).Wait().Fails(); r.Stderr != "" {
			t.Errorf("a closed pipe needs no message: %v", r)
		}
		_ = w.Close()
	}
	for _, m := range clitest.Lines[message](sh.Run("consume", "mail", "--count", "3").OK()) {
		if m.Attempt != 1 {
			t.Errorf("the closed pipe cost an attempt: %+v", m)
		}
	}
}

func TestConsumePrintsEachMessageAsItComes(t *testing.T) {
	sh, _ := applied(t, file)
	cmd := sh.Command("consume", "mail")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	p := sh.Launch(cmd)
	sh.Run("publish", "mail.a", "--body", "now").OK()
	if line, err := bufio.NewReader(stdout).ReadString('\n'); !strings.Contains(line, `"body":"now"`) {
		t.Fatalf("read %q, %v", line, err)
	}
	p.Signal(syscall.SIGTERM)
	p.Wait().OK()
}

func TestACommandDecidesEachMessage(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Pipe("good\nflaky\nbad\ninvalid\n", "publish", "mail.$(id)", "--lines").OK()
	script := `body=$(cat); echo "$body $AMQPROUTE_ATTEMPT $AMQPROUTE_ROUTING_KEY"
		case $body$AMQPROUTE_ATTEMPT in good1|flaky2) ;; invalid*) exit 65;; *) echo "no luck" >&2; exit 3;; esac`
	sh.Run("consume", "mail", "--count", "6", "--", "sh", "-c", script).
		OK("good 1 mail.$(id)\n", "flaky 2 mail.$(id)\n", "bad 2 ", "invalid 1 ")

	dead := clitest.Lines[message](sh.Run("dead", "list", "mail", "--json").OK())
	if len(dead) != 2 || dead[0].Body != "invalid" || dead[0].Attempts != 1 || dead[0].Reason != "permanent" ||
		dead[1].Body != "bad" || dead[1].Attempts != 2 || dead[1].Error != "exit status 3: no luck" {
		t.Errorf("parked: %+v", dead)
	}
}

func TestACommandThatCannotRunCostsNothing(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Run("publish", "mail.a", "--body", "x").OK()
	sh.Run("consume", "mail", "--", "no-such-program").Fails("no-such-program")
	sh.Run("consume", "mail", "true").Fails("after --")
	if err := os.Chmod(sh.Write("job", "#!/no/such/shell\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	sh.Run("consume", "mail", "--", "./job").Fails("cannot run")
	sh.Run("consume", "mail", "--count", "1").OK(`"attempt":1`)
}

func TestTheQueuesTimeoutKillsACommand(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Run("publish", "slow", "--body", "x").OK()
	sh.Run("consume", "slow", "--count", "1", "--", "sh", "-c", "sleep 600; true").OK()
	sh.Run("dead", "list", "slow").OK("1 parked message.", "killed")
}

func TestTheFirstSignalDrainsAndTheSecondForces(t *testing.T) {
	sh, _ := applied(t, file)
	job := []string{"consume", "mail", "--", "sh", "-c", "echo started; until [ -e go ]; do sleep 0.02; done; cat"}
	sh.Run("publish", "mail.a", "--body", "finished").OK()

	p := sh.Terminal(job...)
	p.Await("started")
	p.Type("\x03")
	p.Await("Ctrl-C again")
	p.Type("\x03")
	p.Wait().Exits(1, "second signal")

	p = sh.Terminal(job...)
	p.Await("started")
	p.Type("\x03")
	p.Await("Ctrl-C again")
	sh.Write("go", "")
	p.Wait().OK("finished")
	if rest := bodies(sh.Run("consume", "mail", "--idle", "200ms")); rest != "" {
		t.Errorf("the finished message is back: %q", rest)
	}
}

// parked returns a shell in which each line of input is parked from the queue mail.
func parked(t *testing.T, input string) *clitest.Shell {
	sh, _ := applied(t, file)
	sh.Pipe(input, "publish", "mail.a", "--lines").OK()
	sh.Run("consume", "mail", "--count", fmt.Sprint(strings.Count(input, "\n")), "--", "sh", "-c", "cat >&2; exit 65").OK()
	return sh
}

func TestDeadReplay(t *testing.T) {
	sh := parked(t, "timeout 1\nrefused\ntimeout 2\ntimeout 3\n")
	sh.Run("dead", "replay", "mail", "--error", "").Fails("--error", "empty")
	sh.Run("dead", "replay", "mail", "--count", "0").Fails("1 or more")
	sh.Run("dead", "replay", "mial").Fails(`no dead queue for "mial"`)
	sh.Run("dead", "replay", "mail", "--key", "sms.#").OK("Replayed 0 parked messages")
	sh.Run("dead", "replay", "mail", "--error", "timeout", "--count", "2", "--json").OK(`"replayed":2`)
	ref := clitest.Lines[message](sh.Run("dead", "list", "mail.dead", "--json"))[1].Ref
	sh.Run("dead", "replay", "mail", "--ref", ref).OK("Replayed 1 parked message of mail.")
	sh.Run("dead", "replay", "mail", "--ref", ref).Fails(ref)
	if got := bodies(sh.Run("consume", "mail", "--count", "3")); got != "timeout 1\ntimeout 2\ntimeout 3\n" {
		t.Errorf("replayed %q", got)
	}
	if got := bodies(sh.Run("dead", "list", "mail", "--json")); got != "refused\n" {
		t.Errorf("still parked: %q", got)
	}
}

func TestDeadPurgeAsks(t *testing.T) {
	sh := parked(t, "a\nb\nc\n")
	sh.Run("dead", "purge", "mail").Fails("--yes")
	for _, answer := range []string{"\n", "no\n", "\x03"} {
		p := sh.Terminal("dead", "purge", "mail")
		p.Await("Delete 3 parked messages of mail for good? [y/N]")
		p.Type(answer)
		p.Wait().Exits(1, "nothing was changed")
	}
	sh.Run("dead", "purge", "mail", "--count", "1", "--yes").OK("Purged 1 parked message")

	p := sh.Terminal("dead", "purge", "mail")
	p.Await("Delete 2 parked messages")
	sh.Run("publish", "--exchange", "mail.dead.in", "--body", "parked meanwhile").OK()
	p.Type("y\n")
	p.Wait().OK("Purged 2 parked messages")
	if got := bodies(sh.Run("dead", "list", "mail", "--json")); got != "parked meanwhile\n" {
		t.Errorf("still parked: %q", got)
	}
}

func TestMessageTextCannotDriveTheTerminal(t *testing.T) {
	sh := parked(t, "\x1b]0;title\a\u009b2J\n")
	for _, flag := range []string{"--json=false", "--json"} {
		r := sh.Terminal("dead", "list", "mail", flag).Wait().OK(`\u009b2J`)
		if strings.ContainsAny(r.Stdout, "\x1b\a\u009b") {
			t.Errorf("control characters reach the terminal: %q", r.Stdout)
		}
	}
}

func TestProgressShowsOnATerminalOnly(t *testing.T) {
	sh, _ := applied(t, file)
	sh.Run("publish", "mail.a", "--body", "x").OK()
	out, err := os.Create(filepath.Join(sh.Dir, "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	cmd := sh.Command("consume", "mail")
	cmd.Stdout = out
	p := sh.LaunchOnTerminal(cmd)
	p.Await("mail: 1 message")
	p.Signal(syscall.SIGTERM)
	p.Wait().OK()
	if r := sh.Run("consume", "mail", "--idle", "500ms").OK(); r.Stderr != "" {
		t.Errorf("progress in a pipe: %v", r)
	}
}

func TestADelayedMessageIsNeverEarly(t *testing.T) {
	sh, _ := applied(t, file+"delayed_delivery: {max: 2s}\n")
	sh.Run("publish", "mail.a", "--body", "x", "--delay", "1d").Fails("delayed_delivery.max")
	p := sh.Start("consume", "mail", "--count", "1")
	start := time.Now()
	sh.Run("publish", "mail.a", "--body", "x", "--delay", "2s").OK()
	p.Wait().OK(`"routing_key":"mail.a"`, `"exchange":"tasks"`)
	if took := time.Since(start); took < 2*time.Second {
		t.Errorf("it came after %s", took)
	}
}

func TestAStreamIsReadFromAChosenPlace(t *testing.T) {
	sh, _ := applied(t, "queues: {log: {type: stream}}\nroutes: [{task: event, queue: log}]")
	sh.Pipe(numbered(5), "publish", "event", "--lines").OK()
	sh.Run("consume", "log", "--count", "1").OK(`"body":"0"`, `"offset":0`)
	for from, want := range map[string]string{"3": "3\n4\n", "first": "0\n1\n", "1h": "0\n1\n", "2020-01-01T00:00:00Z": "0\n1\n"} {
		if got := bodies(sh.Run("consume", "log", "--from", from, "--count", "2")); got != want {
			t.Errorf("from %s: got %q, want %q", from, got, want)
		}
	}
	if got := bodies(sh.Run("consume", "log", "--from", "next", "--idle", "200ms")); got != "" {
		t.Errorf("from next: got %q", got)
	}
	sh.Run("consume", "log", "--from", "yesterday").Fails("--from takes")
}
