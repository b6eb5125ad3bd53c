package tasks_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

func queueWith(keys string) string { return strings.Replace(oneQueue, "concurrency: 4", keys, 1) }

// tapOnce leaves the queue as it is between two deploys: known to workers, and without one.
func (s *scene) tapOnce() {
	stop := s.run(s.newWorker(task.WorkerConfig{}))
	testbed.Eventually(s, "the worker watches the dead letters", func() bool { // it waits for that only so long
		channel := s.channel()
		defer channel.Close()
		copies, _ := channel.QueueDeclarePassive("amqproute.tasks.go", true, false, false, false, nil)
		return copies.Consumers > 0
	})
	require.NoError(s, stop())
}

func TestATaskThatOutlivesItsQueuesTTLIsRevoked(t *testing.T) {
	eachBackend(t, queueWith("ttl: 200ms"), func(s *scene) {
		s.tapOnce()
		res := start[int](s, task.Chain(add.With(pair{1, 1}), plus(1)))
		s.parked(1)
		failed := make(chan string, 2)
		s.run(s.newWorker(task.WorkerConfig{OnFailure: func(_ context.Context, r *protocol.Request, _ error) { failed <- r.Task }}))
		_, err := res.Get(s.ctx)
		require.ErrorIs(s, err, task.ErrRevoked)
		require.Equal(s, "go.add", receive(s, failed))
		require.Equal(s, "expired", s.parked(1)[0].Reason, "it is still there to replay")
		s.shell().Run("plan", "--exit-code").OK()
	})
}

func TestATaskPastItsDeliveryLimitFails(t *testing.T) {
	s := withRedis(t, queueWith("delivery_limit: 2"))
	s.tapOnce()
	res := start[int](s, task.Chord([]task.Step{add.With(pair{1, 1}, task.ID("member"))}, sum.Piped()))
	for returned := 0; returned < 3; {
		channel := s.channel()
		_, ok, err := channel.Get("go", false)
		require.NoError(t, err)
		require.NoError(t, channel.Close())
		if ok {
			returned++
		}
	}
	s.parked(1)
	s.work(nil)
	_, err := res.Get(s.ctx)
	require.ErrorIs(t, err, task.ErrChord)
	_, err = add.Result(s.client, "member").Get(s.ctx)
	require.ErrorIs(t, err, task.ErrWorkerLost)
}

func TestATaskTooLargeToBeCopiedFailsOnce(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.tapOnce()
	channel, failed := s.channel(), make(chan string, 3)
	send := func(id string, padding int) {
		m, err := (&protocol.Request{Task: "go.job", ID: id, Headers: map[string]any{"padding": strings.Repeat("x", padding)}}).Encode()
		require.NoError(t, err)
		require.NoError(t, channel.Publish("", "go", false, false, amqp.Publishing{Headers: m.Headers, Body: []byte("[[0],{},{}]"), ContentType: m.ContentType}))
	}
	send("large", 126<<10) // with its error, the headers no longer fit in a frame
	w := s.newWorker(task.WorkerConfig{OnFailure: func(_ context.Context, r *protocol.Request, _ error) { failed <- r.ID }})
	job.Handle(w, func(context.Context, int) (int, error) {
		return 0, task.Permanent(errors.New(strings.Repeat("why", 2000)))
	})
	s.run(w)
	require.Equal(t, "large", receive(s, failed))
	require.Equal(t, "rejected", s.parked(1)[0].Reason)

	// One that somebody else rejects has no state yet, and is seen after the first.
	require.NoError(t, w.Unsubscribe(s.ctx, "go"))
	send("small", 0)
	testbed.Eventually(t, "it is rejected", func() bool {
		d, ok, err := channel.Get("go", false)
		require.NoError(t, err)
		return ok && d.Reject(false) == nil
	})
	require.Equal(t, "small", receive(s, failed))
	_, err := job.Result(s.client, "large").Get(s.ctx)
	require.ErrorContains(t, err, "whywhy")
}

func TestAPythonCallerLearnsThatItsTaskExpired(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		s.tapOnce()
		sh := s.shell()
		sh.Write("celeryconfig.py", sh.Run("export", "--format", "celery").OK().Stdout)
		cmd := s.pythonCommand(sh, "-c", "import peer; peer.expire()")
		require.NoError(s, cmd.Start())
		s.parked(1)
		s.work(nil)
		require.NoError(s, cmd.Wait())
	})
}

func TestGetWaitsForATaskThatRunsPastItsExpiry(t *testing.T) {
	s := withRedis(t, oneQueue)
	w, running, release := s.newWorker(task.WorkerConfig{NoRemoteControl: true, ShutdownTimeout: time.Hour}), make(chan struct{}), make(chan struct{})
	job.Handle(w, func(context.Context, int) (int, error) { close(running); <-release; return 7, nil })
	s.run(w)
	res := start[int](s, job.With(0, task.Expires(10*time.Second)))
	receive(s, running)
	w.Shutdown() // now it neither consumes nor answers, like a Python worker that stops

	ctx, cancel := context.WithTimeout(s.ctx, 16*time.Second)
	defer cancel()
	_, err := res.Get(ctx)
	close(release)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, 7, get(s, res))
}

func TestAClientWithRedisGetsResultsFromWorkersWithout(t *testing.T) {
	s := withRedis(t, fmt.Sprintf(shared, "quorum"))
	s.config.Results = task.ResultsByReply
	s.work(nil)
	plain := *s
	plain.redis = nil
	sh := plain.shell()
	sh.Write("celeryconfig.py", sh.Run("export", "--format", "celery").OK().Stdout)
	s.python(sh, plain.pythonCommand(sh, celeryWorker...))

	res := start[int](s, task.Chain(add.With(pair{1, 1}), pyPlus(1)))
	require.Equal(t, 3, get(s, res))
	require.Equal(t, 3, get(s, add.Result(s.client, res.ID)), "the client has stored it")
	require.Equal(t, "x", s.failure(fail.With("x")).Message)
	require.ErrorContains(t, s.failure(task.Chord([]task.Step{value(1)}, sum.Piped())), "a worker without Redis")
}

func TestACallerIsToldThatAWorkerGivesNoResult(t *testing.T) {
	eachBackend(t, oneQueue, func(s *scene) {
		wantNone := func(step task.Step) {
			res := start[int](s, step)
			_, err := res.Get(s.ctx)
			require.ErrorIs(s, err, task.ErrNoResult)
			_, err = res.State(s.ctx)
			require.ErrorIs(s, err, task.ErrNoResult)
		}
		w := s.newWorker(task.WorkerConfig{})
		task.Define[int, int](job.Name(), task.IgnoreResult()).Handle(w, func(_ context.Context, n int) (int, error) { return n, nil })
		stop := s.run(w)
		wantNone(job.With(1))
		require.Equal(s, 3, call[int](s, task.Chain(job.With(1), plus(2))), "nobody needs the result of a step on the way")
		require.NoError(s, stop())

		s.config.Results = task.ResultsDisabled
		s.work(nil)
		wantNone(add.With(pair{1, 1}))
		wantNone(fail.With("x"))
	})
}

func TestARedisOutageWritesNothingToStderr(t *testing.T) {
	const envRedis = "TASKS_TEST_STOPPED_REDIS"
	if url := os.Getenv(envRedis); url != "" {
		store, err := result.New(result.Config{URL: url})
		require.NoError(t, err)
		require.ErrorIs(t, store.Ping(t.Context()), result.ErrUnavailable)
		require.NoError(t, store.Close())
		return
	}
	t.Parallel()
	redis := testbed.NewRedis(t)
	redis.Kill()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), envRedis+"="+redis.URL), t.Output(), &stderr
	require.NoError(t, cmd.Run())
	require.Empty(t, stderr.String())
}

func TestACallerIsToldThatPythonKeepsItsResultsOutOfReach(t *testing.T) {
	t.Parallel()
	for backend, clientHasRedis := range map[string]bool{"disabled": true, "redis": false} {
		t.Run(backend, func(t *testing.T) {
			s := withRedis(t, fmt.Sprintf(shared, "quorum"))
			sh := s.shell()
			sh.Write("celeryconfig.py", sh.Run("export", "--format", "celery").OK().Stdout)
			cmd := s.pythonCommand(sh, celeryWorker...)
			if clientHasRedis {
				cmd.Env = append(cmd.Env, "BACKEND=")
			} else {
				s.config.Results = task.ResultsByReply
				s.client = s.newClient(s.config)
			}
			s.python(sh, cmd)
			testbed.Eventually(t, "the worker answers", func() bool {
				return strings.Contains(sh.Run("control", "active_queues").Stdout, "py")
			})
			_, err := start[int](s, pyAdd.With(pair{1, 1})).Get(s.ctx)
			require.ErrorIs(t, err, task.ErrNoResult)
			require.ErrorContains(t, err, backend)
		})
	}
}
