package frames_test

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/testbed"
)

// overHTTP is the body of the one awkward message that AMQP 0-9-1 cannot publish.
const overHTTP = "over HTTP"

// awkward holds headers that close the client library's connection, at once or
// when the broker has added to them. The keys are the messages' bodies.
var awkward = func() map[string]amqp.Table {
	many, deep := amqp.Table{}, any("bottom")
	for i := range 9000 {
		many[fmt.Sprint(i)] = true
	}
	for range 200 {
		deep = []any{amqp.Table{"in": deep}}
	}
	return map[string]amqp.Table{
		overHTTP:      {"trail": strings.Repeat("x", 300_000)},
		"nearly full": {"trail": strings.Repeat("x", 130_950)},
		"full":        {"trail": strings.Repeat("x", 131_034)}, // to the byte, with its delivery mode
		"long list":   {"list": slices.Repeat([]any{int16(7)}, 9000)},
		"many":        many,
		"deep":        {"deep": deep},
	}
}()

// sendAwkward sends them, the one over HTTP first, and then the message "good".
func (s *scene) sendAwkward(exchange string) (n int) {
	s.Helper()
	s.sendOverHTTP(exchange, overHTTP, map[string]any{"headers": awkward[overHTTP]})
	for body, headers := range awkward {
		if body != overHTTP {
			s.send(exchange, amqp.Publishing{Body: []byte(body), Headers: headers, DeliveryMode: amqp.Persistent})
		}
	}
	s.send(exchange, amqp.Publishing{Body: []byte("good")})
	return len(awkward) + 1
}

// requireWhole does not print the headers, which are long.
func (s *scene) requireWhole(body string, headers map[string]any) {
	s.Helper()
	require.Truef(s, reflect.DeepEqual(map[string]any(awkward[body]), headers), "the headers of %.40q have changed", body)
}

func (s *scene) requireHandled(n int) {
	s.Helper()
	for body, m := range s.consume("work", nil).await(s, n) {
		s.requireWhole(body, m.Headers)
	}
}

func TestAwkwardHeadersReachTheHandlerWhole(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			s := stage(t, workFile("type: "+kind))
			s.requireHandled(s.sendAwkward("tasks"))
		})
	}
}

func TestHeadersThatTheBrokerMadeTooLargeReachTheHandler(t *testing.T) {
	s := stage(t, workFile("prefetch: 1"))
	// Each queue on the way adds the CC list to x-death once more.
	for hop, next := 0, "tasks"; hop < 5; hop++ {
		name := fmt.Sprint("hop", hop)
		require.NoError(t, s.channel.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, false, false, nil))
		_, err := s.channel.QueueDeclare(name, true, false, false, false, amqp.Table{"x-message-ttl": 1, "x-dead-letter-exchange": next})
		require.NoError(t, err)
		require.NoError(t, s.channel.QueueBind(name, "", name, false, nil))
		next = name
	}
	s.send("hop4", amqp.Publishing{Body: []byte("copied"), Headers: amqp.Table{"CC": slices.Repeat([]any{strings.Repeat("k", 250)}, 100)}})
	n := s.sendAwkward("hop4") + 1
	s.awaitReady("work", n)
	lines := clitest.Lines[struct{ Body string }](s.shell.Run("consume", "work", "--count", fmt.Sprint(n)).OK())
	require.Len(t, lines, n)
	s.awaitReady("work", 0)
}

func TestAwkwardMessagesAreParkedListedReplayedAndPurged(t *testing.T) {
	t.Parallel()
	tooLargeToCopy := []string{overHTTP, "nearly full", "full"}
	for _, c := range []struct{ settings, reason, text string }{
		{"retry: {delays: [10ms]}", "rejected", "no room for the error"},
		{"retry: {delays: [10ms]}, type: classic", "rejected", "no room for the error"},
		{"retry: {delays: [10ms]}, dead_letter: none", "failed", "the handler's error"},
	} {
		t.Run(c.settings, func(t *testing.T) {
			s := stage(t, workFile("prefetch: 1, "+c.settings))
			n := s.sendAwkward("tasks")
			in := s.consume("work", errors.New("the handler's error"))
			s.awaitReady("work.dead", n-1)
			in.await(s, n)

			parked := s.parked()
			require.ElementsMatch(t, slices.Collect(maps.Keys(awkward)), slices.Collect(maps.Keys(parked)))
			for body, m := range parked {
				s.requireWhole(body, m.Headers)
				reason, text := "failed", "the handler's error"
				if slices.Contains(tooLargeToCopy, body) {
					reason, text = c.reason, c.text
				}
				require.Equal(t, reason, m.Reason, body)
				require.Contains(t, m.Error, text, body)
			}
			require.Len(t, clitest.Lines[struct{ Ref string }](s.shell.Run("dead", "list", "work", "--json").OK()), n-1)

			// The oldest is refused alone, and does not use up the count.
			ref := parked[overHTTP].Ref()
			require.Contains(t, s.shell.Run("dead", "replay", "work", "--count", "1").Fails(ref, "frame_max").Stdout, "Replayed 1 ")
			s.shell.Run("dead", "replay", "work").Fails(ref)
			s.awaitReady("work.dead", 1)
			s.requireHandled(n - 2)
			s.shell.Run("dead", "purge", "work", "--ref", ref, "--yes").OK("Purged 1 ")
			s.awaitReady("work.dead", 0)
		})
	}
}

func TestAMessageTooLargeToCopyDoesNotSitOutALongWait(t *testing.T) {
	t.Parallel()
	for name, result := range map[string]error{"retry": errors.New("not now"), "snooze": consumer.Snooze(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, workFile("prefetch: 1, retry: {delays: [1h]}, dead_letter: none"))
			s.send("tasks", amqp.Publishing{Body: []byte("full"), Headers: awkward["full"]})
			s.send("tasks", amqp.Publishing{Body: []byte("good")})
			s.consume("work", result).await(s, 2)
			require.Contains(t, s.parked()["full"].Error, "too large for it to wait in a retry queue: "+result.Error())
		})
	}
}

func TestAMessageTooLargeToCopyIsParkedWhereAPolicySays(t *testing.T) {
	s := stage(t, `version: 1
exchanges: {tasks: {type: topic}, graveyard: {type: fanout}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], dead_letter: policy}
  graves: {bindings: [{exchange: graveyard}]}
policies:
  bury: {pattern: ^work$, definition: {dead-letter-exchange: graveyard}}
`)
	s.send("tasks", amqp.Publishing{Body: []byte("full"), Headers: awkward["full"]})
	s.consume("work", consumer.Permanent(errors.New("never")))
	s.requireWhole("full", s.consume("graves", nil).await(s, 1)["full"].Headers)
}

func TestAMessageTooLargeToCopyIsKeptWhileItsDeadLetterExchangeLeadsNowhere(t *testing.T) {
	s := stage(t, `version: 1
exchanges: {tasks: {type: topic}, graveyard: {type: fanout}}
queues:
  work: {bindings: [{exchange: tasks, keys: ["#"]}], dead_letter: policy, prefetch: 10}
  graves: {}
policies:
  bury: {pattern: ^work$, definition: {dead-letter-exchange: graveyard}}
`)
	s.send("tasks", amqp.Publishing{Body: []byte("full"), Headers: awkward["full"]})
	s.send("tasks", amqp.Publishing{Body: []byte("small")})
	s.consume("work", consumer.Permanent(errors.New("never"))).await(s, 2)
	conn, err := amqp.Dial(s.url)
	require.NoError(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind("graves", "", "graveyard", false, nil))
	s.consume("work", consumer.Permanent(errors.New("never")))
	s.requireWhole("full", s.consume("graves", nil).await(s, 2)["full"].Headers)
}

func TestAMessageTooLargeToCopyGivesWayWhereNothingIsParked(t *testing.T) {
	s := stage(t, workFile("prefetch: 1, dead_letter: none, arguments: {x-consumer-timeout: 2000}"))
	s.send("tasks", amqp.Publishing{Body: []byte("full"), Headers: awkward["full"]})
	s.send("tasks", amqp.Publishing{Body: []byte("good")})
	s.consume("work", errors.New("not now")).await(s, 2)
	s.requireHandled(1)
}

// rejectAll has the broker park the n messages of "work", with its own record of that.
func (s *scene) rejectAll(n int) {
	s.Helper()
	dialer, err := broker.NewDialer(broker.Options{URL: s.url})
	require.NoError(s, err)
	conn, err := dialer.Dial(s.Context())
	require.NoError(s, err)
	defer conn.Close()
	channel, err := conn.Channel()
	require.NoError(s, err)
	for range n {
		d, _, err := channel.Get("work", false)
		require.NoError(s, err)
		require.NoError(s, d.Reject(false))
	}
	s.awaitReady("work.dead", n)
}

func TestMigrationMovesAwkwardMessages(t *testing.T) {
	s := stage(t, workFile("type: classic"))
	// A dead queue with other settings is migrated too.
	_, err := s.channel.QueueDelete("work.dead", false, false, false)
	require.NoError(t, err)
	_, err = s.channel.QueueDeclare("work.dead", true, false, false, false, amqp.Table{"x-queue-type": "classic"})
	require.NoError(t, err)
	require.NoError(t, s.channel.QueueBind("work.dead", "", "work.dead.in", false, nil))
	n := s.sendAwkward("tasks")
	s.rejectAll(n)
	s.sendAwkward("tasks")

	s.shell.Write("topology.yaml", workFile("type: classic, max_length: 100"))
	s.shell.Run("apply", "--migrate").OK("! queue work ", "! queue work.dead ")
	reasons := map[string]int{}
	for _, m := range clitest.Lines[struct{ Reason string }](s.shell.Run("dead", "list", "work", "--json").OK()) {
		reasons[m.Reason]++
	}
	require.Equal(t, map[string]int{"rejected": n, "undeliverable": 1}, reasons)
	for body, m := range s.parked() {
		s.requireWhole(body, m.Headers)
	}
	s.requireHandled(n - 1)
}

func TestPythonsLongIntegersAreRead(t *testing.T) {
	s := stage(t, workFile("retry: {delays: [10ms]}"))
	out, err := exec.CommandContext(t.Context(), testbed.Python(t), "-c", `
import sys, kombu
with kombu.Connection(sys.argv[1], transport_options={"confirm_publish": True}) as c:
    c.Producer().publish(b"long", exchange="tasks", headers={"at": 2**40, "in": [{"at": -2**40}]})
`, s.vhost.URL).CombinedOutput()
	require.NoError(t, err, "%s", out)
	in := s.consume("work", errors.New("no"))
	s.awaitReady("work.dead", 1)
	want := map[string]any{"at": int64(1 << 40), "in": []any{amqp.Table{"at": int64(-1 << 40)}}}
	require.Equal(t, want, in.await(s, 1)["long"].Headers)
	require.Equal(t, want, s.parked()["long"].Headers)
}
