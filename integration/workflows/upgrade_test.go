package workflows_test

import (
	"encoding/json"
	"os"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task/protocol"
)

// snapshot is what the first release left in RabbitMQ and Redis, when its
// workers had taken workflows as far as they could without the queue "third".
type snapshot struct {
	Trials []struct {
		ID       string
		Workflow *node
		// Receipt is nil for a workflow that was built in Go.
		Receipt *receipt
	}
	Messages []struct {
		Headers  map[string]any
		Body     json.RawMessage
		ReplyTo  string
		Priority uint8
	}
	Strings map[string]string
	Lists   map[string][]any
	Sets    map[string][]redis.Z
}

func (f *fleet) restore(s *snapshot) {
	t, ctx := f.t, f.t.Context()
	for key, value := range s.Strings {
		require.NoError(t, f.db.Set(ctx, key, value, 0).Err())
	}
	for key, items := range s.Lists {
		require.NoError(t, f.db.RPush(ctx, key, items...).Err())
	}
	for key, items := range s.Sets {
		require.NoError(t, f.db.ZAdd(ctx, key, items...).Err())
	}
	conn, err := amqp.Dial(f.config.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(t, err)
	for _, m := range s.Messages {
		for name, value := range m.Headers { // JSON has lost their types
			switch value := value.(type) {
			case map[string]any:
				m.Headers[name] = amqp.Table(value)
			case float64:
				m.Headers[name] = int64(value)
			}
		}
		require.NoError(t, channel.Publish("", "third", false, false,
			amqp.Publishing{Headers: m.Headers, Body: m.Body, ContentType: protocol.ContentType, ReplyTo: m.ReplyTo, Priority: m.Priority}))
	}
}

func TestWorkflowsThatTheFirstReleaseLeftWaitingFinish(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/waiting.json")
	require.NoError(t, err)
	var s snapshot
	require.NoError(t, json.Unmarshal(data, &s))
	require.NotEmpty(t, s.Messages)
	f := newFleet(t).withPythonClient()
	f.restore(&s)
	f.withGoWorkers(queues...)

	for _, trial := range s.Trials {
		about := trial.Workflow.String()
		if trial.Receipt == nil {
			got, err := f.observe(trial.ID, receipt{})
			require.NoError(t, err, about)
			checkRuns(t, trial.Workflow, got, about)
			continue
		}
		got, err := f.observe(trial.ID, *trial.Receipt)
		require.NoError(t, err, about)
		fresh, err := f.fromPython(trial.Workflow)
		require.NoError(t, err, about)
		assert.False(t, got.stuck, about)
		assert.Equal(t, fresh.result, got.result, about)
	}
}
