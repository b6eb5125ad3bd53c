package failmail_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
)

func TestWhoeverParksItIsReported(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	s.mailer()

	s.park("sms.send", "code 491204", "the gateway refused")
	byWorker := s.awaitReported(1)[0]
	require.Contains(t, byWorker.Subject, "1 message parked on jobs")
	require.Contains(t, byWorker.Text, "the gateway refused")
	require.Contains(t, byWorker.Text, "sms.send")
	require.NotContains(t, byWorker.Text, "491204", "bodies are left out")
	t.Log(byWorker.Subject, "\n", byWorker.Text)

	s.Run("publish", "stale", "--body", "x").OK()
	byBroker := s.awaitReported(2)[1]
	require.Contains(t, byBroker.Subject, "on stale")
	require.Contains(t, byBroker.Text, "expired before it was handled")
	s.Run("plan", "--exit-code").OK()

	_, err := s.channel.QueueDelete("jobs", false, false, false)
	require.NoError(t, err)
	s.Run("publish", "late", "--body", "x", "--delay", "250ms").OK()
	require.Contains(t, s.awaitReported(3)[2].Text, "its queue was gone when its delay ended: jobs")
}

func TestMessageTextStaysText(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	s.mailer("--bodies")
	const text = "x\r\nBcc: other@example.com\r\n\r\n.\r\n<b>é</b>\x1b[2J"
	s.park(text, "body "+text, "error "+text)
	l := s.awaitReported(1)[0]
	require.NotContains(t, fmt.Sprint(l.headers), "other@example.com")
	require.Equal(t, []string{"text/plain; charset=UTF-8"}, l.headers["Content-Type"])
	require.Contains(t, l.Text, `body x\r\nBcc: other@example.com\r\n\r\n.\r\n<b>é</b>\x1b[2J`)
}

func numbers(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func TestAStormIsOneDigestAndTheDeadQueueIsUntouched(t *testing.T) {
	t.Parallel()
	const storm = 3000 // more than a quorum queue gives one consumer
	s := newScene(t)
	s.start()
	first := s.mailer()
	first.Signal(syscall.SIGTERM)
	first.Wait().OK()

	s.Pipe(numbers(storm), "publish", "stale", "--lines").OK()
	name := "amqproute." + strings.Fields(strings.SplitAfter(first.Output().Stderr, "election=")[1])[0]
	for _, queue := range []string{"stale.dead", name} {
		testbed.Eventually(t, queue+" has them all", func() bool {
			state, err := s.channel.QueueDeclarePassive(queue, true, false, false, false, nil)
			require.NoError(t, err)
			return state.Messages == storm
		})
	}
	for range 3 {
		s.Start("dead", "mail", "--interval", "500ms")
	}
	letters := s.awaitReported(storm)
	require.Len(t, letters, 1)
	require.Contains(t, letters[0].Text, "3000 x expired")

	deliveries, err := s.channel.Consume("stale.dead", "", true, false, false, false, nil)
	require.NoError(t, err)
	for i := range storm {
		d := <-deliveries
		require.Equal(t, strconv.Itoa(i), string(d.Body))
		require.False(t, d.Redelivered)
	}
}

func TestManyMailersSendEachMailOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	fleet := []*clitest.Process{s.mailer(), s.mailer("--to", "Ops <OPS@example.com>"), s.mailer()}
	for round := 1; len(fleet) > 0; round++ {
		s.Pipe(numbers(10), "publish", "stale", "--lines").OK()
		s.awaitReported(10 * round)
		leader := slices.IndexFunc(fleet, func(p *clitest.Process) bool { return strings.Contains(p.Output().Stderr, "INFO leading") })
		fleet[leader].Signal(syscall.SIGTERM)
		fleet[leader].Wait().OK()
		fleet = slices.Delete(fleet, leader, leader+1)
	}
	s.awaitReported(30)
}

func TestNoticesOutliveTheMailServerAndTheMailer(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	p := s.mailer("--listen", "127.0.0.1:0")
	s.park("job", "x", "no such user")
	p.AwaitPage("/healthz", "503 mail through")
	p.Signal(os.Kill)
	require.NotContains(t, p.Wait().Stderr, "s3cret")

	p = s.mailer("--listen", "127.0.0.1:0")
	p.Await("cannot send failure mail")
	s.start()
	require.Contains(t, s.awaitReported(1)[0].Text, "no such user")
	p.AwaitPage("/healthz", "200 ok")
}

func TestMailDoesNotHideAMissingDeadQueue(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	s.mailer()
	_, err := s.channel.QueueDelete("jobs.dead", false, false, false)
	require.NoError(t, err)
	s.Run("publish", "--exchange", "jobs.dead.in", "--key", "k", "--body", "x").Fails("unroutable")

	p := s.mailer("--listen", "127.0.0.1:0")
	p.AwaitPage("/healthz", `503 dead queue "jobs.dead" does not exist`)
	s.Run("apply").OK()
	p.AwaitPage("/healthz", "200 ok")
	s.park("job", "kept", "failed")
	s.awaitReported(1)
	s.Run("dead", "list", "jobs").OK("kept")
}

func TestServers(t *testing.T) {
	t.Parallel()
	starttls, implicit, plain := newMailbox(t, "--smtp-require-starttls").start(), newMailbox(t, "--smtp-require-tls").start(), newMailbox(t).start()
	sh := newShell(t)
	test := func(url string, args ...string) clitest.Result {
		result := sh.Run(append([]string{"dead", "mail", "--test", "--smtp", url}, args...)...)
		require.NotContains(t, result.Stderr, "cret")
		return result
	}
	for url, problem := range map[string]string{
		"smtp://jobs:s3cret@" + child.Addr(starttls.smtp):            "certificate",
		"smtps://jobs:s3cret@" + child.Addr(implicit.smtp):           "certificate",
		strings.Replace(starttls.url("smtp"), "s3", "wrong-se", 1):   "AUTH failed",
		"smtp://" + child.Addr(plain.smtp):                           "STARTTLS",
		"smtp://jobs:s3cret@" + child.Addr(plain.smtp) + "?tls=none": "in the clear",
		"smtp://jobs:s3/cret@" + child.Addr(plain.smtp):              "percent-encode",
		child.Addr(plain.smtp):                                       "write smtp://",
	} {
		test(url).Fails(problem)
	}
	test(starttls.url("smtp"), "--to", "ops@example.com\r\nBcc: other@example.com").Fails("not a mail address")
	test(starttls.url("smtp"), "--to", "gone@example.org").Fails("gone@example.org")

	partly := test(starttls.url("smtp"), "--to", "gone@example.org, ops@example.com").OK()
	require.Contains(t, partly.Stderr, "gone@example.org")
	test(implicit.url("smtps")).OK()
	test("smtp://" + child.Addr(plain.smtp) + "?tls=none").OK()
	for _, m := range []*mailbox{starttls, implicit, plain} {
		require.Len(t, m.letters(), 1)
	}
}
