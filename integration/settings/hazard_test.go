package settings_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
)

const days28 = 28 * 24 * 3600 * 1000

func TestAProvidersHazardCanBeAccepted(t *testing.T) {
	s := newScene(t)
	s.policy("operator-policies", "provider", ".*", object{"expires": days28, "max-length": 8_000_000, "overflow": "reject-publish"})
	const file = "queues: {work: {retry: {delays: [1s]}}}\n"
	sh := s.shell()
	sh.Write("topology.yaml", file)
	refusal := sh.Run("apply").Fails(`operator policy "provider" sets expires on queue "work"`, "2 more queues").Stderr
	require.NotContains(t, refusal, "max-length")
	lines := regexp.MustCompile(`accept_hazards: \[.*\]`).FindAllString(refusal, -1)
	require.Len(t, lines, 1)

	sh.Write("topology.yaml", file+lines[0])
	sh.Run("apply").OK()
	sh.Run("plan", "--exit-code").OK("No changes")
	sh.Write("exported.yaml", sh.Run("export").OK("{operator_policy: provider, key: expires}").Stdout)
	sh.Run("plan", "--exit-code", "-f", "exported.yaml").OK("No changes")

	s.policy("operator-policies", "provider", ".*", object{"expires": days28, "message-ttl": days28})
	sh.Run("plan").Fails(`sets message-ttl on queue "work.dead"`)
}

func TestPlanSeesWhatOnlyTheBrokerDoesToAQueue(t *testing.T) {
	s := newScene(t)
	s.queue("theirs", object{"x-expires": int64(days28)})
	sh := s.shell()
	sh.Write("topology.yaml", "queues: {work: {dead_letter: policy}, theirs: {external: true}}")
	result := sh.Run("apply").OK()
	require.Contains(t, result.Stdout+result.Stderr, `queue "theirs" has x-expires`)
	require.Contains(t, result.Stdout+result.Stderr, "no policy gives it a dead-letter exchange")

	s.policy("policies", "short", "^work$", object{"message-ttl": 1000})
	sh.Run("plan").Fails(`policy "short" sets message-ttl on queue "work", which drops a message that has waited for 1s`)
	s.policy("policies", "short", "^work$", object{"message-ttl": 1000, "dead-letter-exchange": "dlx"})
	sh.Run("plan").Fails(`"dlx", an exchange that does not exist`)
	s.exchange("dlx", "fanout")
	sh.Run("plan").OK()
}

func TestExportFromAgreesWithTheImport(t *testing.T) {
	t.Parallel()
	const content = `
"queues": [
  {"vhost": "{}", "name": "typed", "type": "quorum"},
  {"vhost": "{}", "name": "typed-classic", "type": "classic"},
  {"vhost": "{}", "name": "argued", "type": "classic", "arguments": {"x-queue-type": "quorum"}},
  {"vhost": "{}", "name": "exclusive", "exclusive": true},
  {"vhost": "{}", "name": "leaving", "auto_delete": true},
  {"vhost": "{}", "name": "capitals", "Durable": false, "Arguments": {"x-max-length": 1}}],
"exchanges": [{"vhost": "{}", "name": "bare", "type": "fanout", "autoDelete": true}],
"bindings": [{"vhost": "{}", "source": "bare", "destination": "typed", "destination_type": "queue"}],
"policies": [{"vhost": "{}", "name": "p", "pattern": "^none$", "apply_to": "queues", "definition": {"max-length": 1}}],
"parameters": [{"vhost": "{}", "component": "operator_policy", "name": "o",
  "value": {"pattern": "^typed$", "priority": 0, "apply-to": "queues", "definition": {"expires": 3600000}}}]`
	for name, vhost := range map[string]string{
		"no default":        `"vhosts": [{"name": "{}"}]`,
		"in the metadata":   `"vhosts": [{"name": "{}", "metadata": {"default_queue_type": "quorum"}}]`,
		"beside the name":   `"vhosts": [{"name": "{}", "default_queue_type": "quorum"}]`,
		"of a single vhost": `"metadata": {"default_queue_type": "quorum"}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			definitions := strings.ReplaceAll("{"+vhost+","+content+"}", "{}", s.Name)
			testbed.Manage(t, s.ManagementURL, http.MethodPost, "definitions", definitions)
			sh := s.shell()
			exported := sh.Pipe(definitions, "export", "--from", "-").OK(`ignores a queue's "type"`).Stdout
			sh.Write("topology.yaml", exported)
			sh.Run("plan", "--exit-code").OK("No changes")
		})
	}
}

func TestDefinitionsFor43LeaveOutAClassicQueuesConsumerTimeout(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Write("topology.yaml", "queues: {slow: {type: classic, timeout: 1h}}")
	require.Contains(t, sh.Run("export", "--format", "definitions").OK("x-consumer-timeout").Stderr, "--broker-version 4.3")
	require.NotContains(t, sh.Run("export", "--format", "definitions", "--broker-version", "4.3").OK("slow").Stdout, "x-consumer-timeout")
	sh.Run("export", "--format", "definitions", "--broker-version", "new").Fails("not a RabbitMQ version")
}
