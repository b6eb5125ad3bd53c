package fleet_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task/control"
)

func TestAGoWorkerTakesTheArgumentsThatAPythonOneTakes(t *testing.T) {
	s := newScene(t)
	s.worker("go@test")
	s.pythonWorker("py@test", "-c", "2", "--without-mingle", "--without-gossip")
	s.pythonWorker("scaling@test", "--autoscale", "2,1", "--without-mingle", "--without-gossip")
	lines := strings.Split(strings.TrimSpace(s.output(s.python("-m", "peer", "loosely"))), "\n")
	require.Greater(t, len(lines), 50)
	for _, line := range lines {
		var refusals struct{ Command, Python, Go string }
		require.NoError(t, json.Unmarshal([]byte(line), &refusals))
		assert.Empty(t, refusals.Python, refusals.Command)
		assert.Empty(t, refusals.Go, refusals.Command)
	}
}

func TestPatternsChooseTheWorkersThatTheyDoInPython(t *testing.T) {
	s := newScene(t)
	const name = "go[1]@a/b"
	s.worker(name)
	patterns := []string{
		"glob:*", "glob:go[1]@*", "glob:go[[]1]@*", "glob:go[*", "glob:go?1[]]@a?b", "glob:go[!]]1*", "glob:[^g]o*", "glob:[^x]o*",
		`glob:go\[*`, "glob:[a-h]o*", "glob:[!a-h]o*", "glob:go", "glob:*.*", "glob:go[!]*", "glob:GO*",
		"pcre:go", "pcre:a/b", "pcre:x|go", "pcre:(?!py)", "pcre:(?!go)", `pcre:(?P<kind>go)\[\d\]`, "pcre:(?i)GO", `pcre:.*b\Z`, "pcre:.*(?<=@)a",
	}
	var theirs []bool
	require.NoError(t, json.Unmarshal([]byte(s.output(s.python(append([]string{"-m", "peer", "addressees"}, patterns...)...))), &theirs))

	channel := s.channel()
	require.NoError(t, channel.Confirm(false))
	for i, p := range patterns {
		matcher, pattern, _ := strings.Cut(p, ":")
		body, err := json.Marshal(map[string]any{
			"method": "revoke", "arguments": map[string]string{"task_id": strconv.Itoa(i)}, "pattern": pattern, "matcher": matcher,
		})
		require.NoError(t, err)
		sent, err := channel.PublishWithDeferredConfirm("celery.pidbox", "", false, false, amqp.Publishing{Body: body})
		require.NoError(t, err)
		require.True(t, sent.Wait())
	}
	var obeyed []string
	require.NoError(t, s.ask(name, control.Revoked()).Decode(&obeyed))
	for i, p := range patterns {
		assert.Equal(t, theirs[i], slices.Contains(obeyed, strconv.Itoa(i)), p)
	}
}
