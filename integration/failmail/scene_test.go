package failmail_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/topology"
)

const file = `
queues:
  jobs: {}
  stale: {ttl: 1ms}
routes:
  - {task: stale, queue: stale}
  - {task: "#", queue: jobs}
delayed_delivery: {max: 1s}
`

// mailbox is a real SMTP server, which demands TLS and a login.
type mailbox struct {
	t          *testing.T
	ca         string
	smtp, http int
	args       []string
}

func newMailbox(t *testing.T, security ...string) *mailbox {
	t.Helper()
	authority := testbed.NewAuthority(t)
	identity := authority.Issue(t, "mail")
	logins := filepath.Join(t.TempDir(), "logins")
	require.NoError(t, os.WriteFile(logins, []byte("jobs:s3cret\n"), 0o600))
	m := &mailbox{t: t, ca: authority.File}
	for _, port := range []*int{&m.smtp, &m.http} {
		var err error
		*port, err = child.FreePort()
		require.NoError(t, err)
	}
	m.args = []string{
		"--smtp", child.Addr(m.smtp), "--listen", child.Addr(m.http), "--database", filepath.Join(t.TempDir(), "mail.db"),
		"--disable-version-check", "--smtp-disable-rdns", "--smtp-allowed-recipients", `@example\.com$`,
	}
	if security != nil {
		m.args = slices.Concat(m.args, security, []string{"--smtp-tls-cert", identity.CertFile, "--smtp-tls-key", identity.KeyFile, "--smtp-auth-file", logins})
	}
	return m
}

func (m *mailbox) start() *mailbox {
	m.t.Helper()
	server, err := child.Start(exec.Command(testbed.Program(m.t, "mailpit"), m.args...))
	require.NoError(m.t, err)
	m.t.Cleanup(server.Kill)
	require.NoError(m.t, server.AwaitPort(m.t.Context(), m.smtp))
	require.NoError(m.t, server.AwaitPort(m.t.Context(), m.http))
	return m
}

func (m *mailbox) url(scheme string) string {
	return fmt.Sprintf("%s://jobs:s3cret@%s?cacertfile=%s", scheme, child.Addr(m.smtp), m.ca)
}

func (m *mailbox) get(path string, into any) {
	m.t.Helper()
	response, err := http.Get("http://" + child.Addr(m.http) + "/api/v1/" + path)
	require.NoError(m.t, err)
	defer response.Body.Close()
	require.NoError(m.t, json.NewDecoder(response.Body).Decode(into))
}

type letter struct {
	ID, Subject, Text string
	headers           map[string][]string
}

// letters returns the mail received, oldest first.
func (m *mailbox) letters() []letter {
	m.t.Helper()
	var list struct{ Messages []letter }
	m.get("messages?limit=1000", &list)
	for i, l := range list.Messages {
		m.get("message/"+l.ID, &list.Messages[i])
		m.get("message/"+l.ID+"/headers", &list.Messages[i].headers)
	}
	slices.Reverse(list.Messages)
	return list.Messages
}

var reported = regexp.MustCompile(`^\[amqproute\] (\d+) messages? parked`)

// awaitReported waits until the subjects add up to n messages, and fails if they pass it.
func (m *mailbox) awaitReported(n int) (letters []letter) {
	m.t.Helper()
	total := 0
	testbed.Eventually(m.t, fmt.Sprintf("%d messages are reported", n), func() bool {
		letters, total = m.letters(), 0
		for _, l := range letters {
			count, _ := strconv.Atoi(reported.FindStringSubmatch(l.Subject)[1])
			total += count
		}
		return total >= n
	})
	require.Equal(m.t, n, total)
	return letters
}

type scene struct {
	*clitest.Shell
	*mailbox
	channel *amqp.Channel
}

func newShell(t *testing.T, env ...string) *clitest.Shell {
	sh := clitest.New(t, append(env, "AMQPROUTE_MAIL_FROM=Jobs <jobs@example.com>", "AMQPROUTE_MAIL_TO=ops@example.com")...)
	sh.Write("topology.yaml", file)
	return sh
}

// newScene has a mail server that is yet to be started.
func newScene(t *testing.T) *scene {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	vhost := brokertest.New(t, topo)
	s := &scene{mailbox: newMailbox(t, "--smtp-require-starttls")}
	s.Shell = newShell(t, "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL, "AMQPROUTE_SMTP="+s.url("smtp"))
	conn, err := amqp.Dial(vhost.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s.channel, err = conn.Channel()
	require.NoError(t, err)
	return s
}

// mailer starts one, and waits until it watches the dead queues.
func (s *scene) mailer(args ...string) *clitest.Process {
	p := s.Start(append([]string{"dead", "mail", "--interval", "500ms"}, args...)...)
	p.Await("election=mail")
	return p
}

// park has a worker give up on one message, with the given error.
func (s *scene) park(task, body, failure string) {
	s.Run("publish", task, "--body", body).OK()
	s.Run("consume", "jobs", "--count", "1", "--", "sh", "-c", `printf %s "$0" >&2; exit 65`, failure).OK()
}
