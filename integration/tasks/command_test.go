package tasks_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/task"
)

func TestCall(t *testing.T) {
	eachBackend(t, withDelays, func(s *scene) {
		sh := s.shell()
		sh.Run("call", "go.add", "--args", "[1, 1]", "--wait", "--timeout", "50ms").Fails("no result within 50ms")
		s.work(nil)
		require.Equal(s, "5\n", sh.Run("call", "go.add", "--args", "[2]", "--kwargs", `{"y": 3}`, "--countdown", "250ms", "--wait").OK().Stdout)
		sh.Run("call", "go.echo", "--args", "[123456789012345678901234567890]", "--wait").OK("123456789012345678901234567890\n")
		sh.Run("call", "go.fail", "--args", `["bad"]`, "--wait").Fails("failed: ValueError: bad")
	})
}

func TestCallRefusesBadInput(t *testing.T) {
	sh := byReply(t, oneQueue).shell()
	sh.Run("call").Fails("TASK")
	sh.Run("call", "go.add", "--args", "2, 3").Fails("--args takes a JSON list")
	sh.Run("call", "go.add", "--kwargs", "{'x': 1}").Fails("--kwargs takes a JSON object")
	sh.Run("call", "go.add", "--eta", "2027-01-02 15:04").Fails("with its offset")
	sh.Run("call", "go.add", "--countdown", "1s").Fails("delayed_delivery")
	sh.Run("result", "id").Fails("--results")
}

func TestResult(t *testing.T) {
	s := withRedis(t, oneQueue)
	sh := s.shell()
	id := strings.TrimSpace(sh.Run("call", "go.add", "--args", "[2, 3]").OK().Stdout)
	sh.Run("result", id).OK("PENDING\n")
	waiting := sh.Start("result", id, "--wait")
	s.work(nil)
	require.Equal(t, "5\n", waiting.Wait().OK().Stdout)
	sh.Run("result", id).OK("SUCCESS 5\n")

	_ = s.failure(fail.With("red \x1b[31m", task.ID("bad")))
	require.NotContains(t, sh.Run("result", "bad").Exits(1, "FAILURE ValueError: red").Stdout, "\x1b")
	status := clitest.JSON[map[string]string](sh.Run("result", "bad", "--json").Exits(1))
	require.Equal(t, []string{"FAILURE", "ValueError: red \x1b[31m"}, []string{status["state"], status["error"]})

	s.redis.Kill()
	down := sh.Run("result", id).Fails("cannot use Redis")
	require.Equal(t, 1, strings.Count(down.Stderr, "\n"), down.Stderr)
}

func TestCallWaitsForAResultThatTheTaskWouldIgnore(t *testing.T) {
	s := byReply(t, oneQueue)
	w := s.newWorker(task.WorkerConfig{})
	task.Define[int, int]("go.quiet", task.IgnoreResult()).Handle(w, func(_ context.Context, n int) (int, error) { return n, nil })
	s.run(w)
	s.shell().Run("call", "go.quiet", "--args", "[7]", "--wait").OK("7\n")
}
