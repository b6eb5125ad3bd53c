package routing_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/topology"
)

const file = `exchanges: {tasks: {type: topic}, regions: {type: headers}}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}]}
  "eu\e[2J": {bindings: [{exchange: regions, headers: {tier: 1}}]}
routes: [{task: "sms.*", exchange: tasks}]
tests: [{task: sms.send, reaches: [sms]}]
`

func TestCheckCommand(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Run("check").Fails("amqproute init")
	sh.Run("init").OK()
	sh.Run("check", "--strict").OK("No problems")

	sh.Write("topology.yaml", file)
	sh.Run("check").OK("No problems in 2 queues, 1 route and 1 test.")
	sh.Run("check", "--json").OK(`"problems":[]`)
	sh.Run("check", "--format", "xml").Fails("text, json or github")
	sh.Run("check", "--broker-version", "new").Fails("not a RabbitMQ version")
	sh.Run("check", "-f", "missing.yaml").Fails("missing.yaml")

	sh.Write("topology.yaml", strings.Replace(file, "sms: {", "sms: {type: classic, durable: false, ignore: message-loss, ", 1))
	sh.Run("check").OK("[broker-version]", "0 errors, 1 warning.")
	sh.Run("check", "--strict").Exits(1, "1 warning")
	sh.Run("check", "--strict", "--broker-version", "4.2").OK("No problems")

	sh.Write("topology.yaml", strings.Replace(file, `task: "sms.*"`, `task: "sms.#"`, 1))
	sh.Run("check").Exits(1, `topology.yaml:5:17: error: task "sms" matches this route`, "5 | routes:")
	sh.Run("check", "--format", "github").Exits(1, "::error file=topology.yaml,line=5,col=17,title=unroutable-task::task")
	report := clitest.JSON[topology.Report](sh.Run("check", "--json").Exits(1))
	if report.Errors != 1 || report.Problems[0].Rule != "unroutable-task" || report.Problems[0].Line != 5 {
		t.Errorf("the JSON report is %+v", report)
	}

	sh.Write("topology.yaml", "queus: {}")
	sh.Run("check", "--format", "github").Exits(1, `title=unknown-key::the file has no key "queus"%0Afix: did you mean "queues"?`)
}

func TestRouteCommand(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Write("topology.yaml", file)
	sh.Run("route", "sms.send").OK(`"sms.*" -> queue sms  (topology.yaml:3)`, "reaches sms")
	if got := clitest.JSON[topology.Explanation](sh.Run("route", "sms.send", "--json").OK()); !slices.Equal(got.Queues, []string{"sms"}) {
		t.Errorf("the JSON has the queues %v", got.Queues)
	}
	sh.Run("route", "smss.send").Exits(1, "matches no route", `"sms" in place of "smss"`)
	sh.Run("route", "--json", "--exchange", "tasks", "--key", "mail").Exits(1, `"queues":[]`)
	sh.Run("route", "--exchange", "regions", "-H", "tier=1").Exits(1, "the types differ")
	sh.Run("route", "--exchange", "regions", "-H", "tier:=1").OK(`reaches eu\x1b[2J`)
	sh.Run("route", "--exchange", "task").Fails(`did you mean "tasks"?`)
	sh.Run("route").Fails("missing TASK")
}

func TestSchemaCommand(t *testing.T) {
	t.Parallel()
	if got := clitest.New(t).Run("schema").OK().Stdout; got != topology.Schema() {
		t.Errorf("it printed %.80q", got)
	}
}
