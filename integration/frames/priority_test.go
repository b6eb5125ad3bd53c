package frames_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
)

// priorities waits for n messages in a queue, and returns the priority of each as
// the broker holds it, by body. It is "" for a message that has none.
func (s *scene) priorities(queue string, n int) map[string]json.Number {
	s.Helper()
	s.awaitReady(queue, n)
	var messages []struct {
		Payload    string
		Properties struct {
			Priority json.Number
			Mode     int `json:"delivery_mode"`
		}
	}
	s.post("queues", queue, "get", map[string]any{"count": n, "ackmode": "ack_requeue_true", "encoding": "auto"}, &messages)
	found := map[string]json.Number{}
	for _, m := range messages {
		require.Equal(s, 2, m.Properties.Mode)
		found[m.Payload] = m.Properties.Priority
	}
	return found
}

var ranked = map[string]json.Number{"none": "", "zero": "0", "zero, and no delivery mode": "0", "three": "3"}

func (s *scene) sendRanked() {
	s.sendOverHTTP("tasks", "none", map[string]any{"delivery_mode": 2})
	s.sendOverHTTP("tasks", "zero", map[string]any{"delivery_mode": 2, "priority": 0, "content_type": "text/plain", "message_id": "z"})
	s.sendOverHTTP("tasks", "zero, and no delivery mode", map[string]any{"priority": 0, "message_id": "y"})
	s.sendOverHTTP("tasks", "three", map[string]any{"delivery_mode": 2, "priority": 3})
}

func TestTasksCarryPriorityZeroAsCelerysDo(t *testing.T) {
	s := stage(t, workFile("retry: {}")+"delayed_delivery: {max: 2s}\n")
	s.shell.Run("call", "job", "--args", "[1]").OK()
	s.shell.Run("call", "job", "--args", "[2]", "--countdown", "1s").OK()
	s.shell.Run("call", "job", "--args", "[3]", "--priority", "3").OK()
	s.shell.Run("publish", "job", "--body", "not a task").OK()
	require.Equal(t, map[string]json.Number{"[[1],{},{}]": "0", "[[2],{},{}]": "0", "[[3],{},{}]": "3", "not a task": ""}, s.priorities("work", 4))
}

func TestRetriesKeepThePriority(t *testing.T) {
	s := stage(t, workFile("retry: {delays: [1h]}"))
	s.sendRanked()
	s.consume("work", errors.New("later"))
	require.Equal(t, ranked, s.priorities("work.retry.1h", len(ranked)))
}

func TestDelaysKeepThePriority(t *testing.T) {
	s := stage(t, workFile("retry: {}")+"delayed_delivery: {max: 8s}\n")
	s.sendRanked()
	s.awaitReady("work", len(ranked))
	s.consume("work", consumer.Snooze(5*time.Second)).await(s, len(ranked))
	require.Equal(t, ranked, s.priorities("work", len(ranked)))
}

func TestParkingReplayAndMigrationKeepThePriority(t *testing.T) {
	s := stage(t, workFile("type: classic"))
	s.sendRanked()
	in := s.consume("work", consumer.Permanent(errors.New("never")))
	require.Equal(t, ranked, s.priorities("work.dead", len(ranked)))
	for body, m := range in.await(s, len(ranked)) {
		require.Equal(t, body == "three", m.Priority != 0)
	}

	s.shell.Run("dead", "replay", "work").OK()
	require.Equal(t, ranked, s.priorities("work", len(ranked)))

	s.shell.Write("topology.yaml", workFile("type: classic, max_length: 100"))
	s.shell.Run("apply", "--migrate").OK()
	require.Equal(t, ranked, s.priorities("work", len(ranked)))
}
