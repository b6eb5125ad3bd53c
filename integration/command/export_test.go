package command_test

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
)

const rich = `
version: 1
exchanges:
  "a/b @%+# 短": {type: topic, alternate: amq.fanout}
  regions: {type: headers}
queues:
  sms:
    bindings: [{exchange: "a/b @%+# 短", keys: ["sms.*", "404"]}]
    retry: {delays: [5s, 1m]}
    max_length: 10
  audit:
    type: classic
    ttl: 50d
    dead_letter: none
    bindings: [{exchange: regions, match: any, headers: {whole: 1, fraction: 1.0, text: "1"}}]
  events: {type: stream}
policies:
  cap: {pattern: "^audit$", definition: {max-length: 1000}}
delayed_delivery: {max: 1s}
`

func TestAnExportPlansAsUnchanged(t *testing.T) {
	sh, vhost := applied(t, rich)
	conn, err := amqp.Dial(vhost.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	channel, _ := conn.Channel()
	if _, err := channel.QueueDeclare("", false, false, true, false, nil); err != nil {
		t.Fatal(err)
	}

	sh.Write("topology.yaml", "") // as the shell leaves it for "export > topology.yaml"
	exported := sh.Run("export").OK("retry: {delays: [5s, 1m]}", "delayed_delivery:", "ttl: 50d")
	if strings.Contains(exported.Stdout, "sms.dead") || !strings.Contains(exported.Stderr, "exclusive queues (1)") {
		t.Errorf("got %v", exported)
	}
	sh.Write("topology.yaml", exported.Stdout)
	sh.Run("check").OK()
	sh.Run("plan", "--exit-code").OK("No changes")
}

func TestTheBrokerImportsOurDefinitions(t *testing.T) {
	t.Parallel()
	vhost := brokertest.New(t, nil)
	sh := shellFor(t, vhost)
	sh.Write("topology.yaml", rich)
	definitions := sh.Run("export", "--format", "definitions").OK().Stdout
	response, err := http.Post(vhost.ManagementURL+"/api/definitions", "application/json", strings.NewReader(definitions))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= 300 {
		t.Fatalf("the import gave %s", response.Status)
	}
	sh.Run("plan", "--exit-code").OK("No changes")

	sh.Write("again.yaml", sh.Pipe(definitions, "export", "--from", "-").OK("retry:").Stdout)
	sh.Run("plan", "--exit-code", "-f", "again.yaml").OK("No changes")
}

func TestExportAsksWhichVHost(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Write("two.json", `{"queues": [{"name": "a", "vhost": "/"}, {"name": "b", "vhost": "shop"}]}`)
	sh.Run("export", "--from", "two.json").Fails(`"/", "shop"`, "--vhost")
	sh.Run("export", "--from", "two.json", "--vhost", "shop").OK("vhost: shop", "  b: {")
	sh.Run("export", "--from", "two.json", "--format", "definitions").Fails("--from goes with")
}

func TestGraphFormats(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Run("init").OK()
	sh.Run("graph").OK("mail.# → queue mail (quorum, dead queue, retry 5s 1m 10m)")
	for format, want := range map[string]string{"mermaid": "flowchart LR", "DOT": "digraph", "svg": "<svg "} {
		sh.Run("graph", "--format", format).OK(want, "reports")
	}
	sh.Run("graph", "--format", "png").Fails("text, mermaid, dot or svg")
	sh.Run("graph", "typo").Fails(`no queue "typo"`)
	if r := sh.Run("graph", "mail", "--generated", "--json").OK(`"name":"mail.retry.5s"`); strings.Contains(r.Stdout, `"reports"`) {
		t.Errorf("got %v", r)
	}
}
