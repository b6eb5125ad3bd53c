package tasks_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
)

const shared = `
version: 1
defaults: {type: %s}
exchanges: {tasks: {type: topic}}
queues:
  go: {bindings: [{exchange: tasks, keys: ["go.#"]}], retry: {delays: [100ms, 100ms]}, concurrency: 4}
  py: {}
routes: [{task: "go.#", exchange: tasks}, {task: "py.*", queue: py}]
delayed_delivery: {max: 2s}
`

type special struct {
	When   time.Time        `json:"when"`
	Day    protocol.Date    `json:"day"`
	ID     uuid.UUID        `json:"id"`
	Price  protocol.Decimal `json:"price"`
	Text   []byte           `json:"text"`
	Binary []byte           `json:"binary"`
	Big    *big.Int         `json:"big"`
	Whole  float64          `json:"whole"`
	Huge   float64          `json:"huge"`
}

var specialValues = special{
	When: time.Date(2027, 1, 2, 3, 4, 5, 6000, time.FixedZone("", 2*3600)), Day: "2027-01-02",
	ID: uuid.MustParse("6f1c0b9e-3d52-4a7b-9c11-0e8f5a2d7b43"), Price: "1.50", Text: []byte("é"), Binary: []byte{0xff, 0},
	Big: new(big.Int).Lsh(big.NewInt(1), 100), Whole: 2, Huge: math.Inf(1),
}

var (
	pyAdd     = task.Define[pair, int]("py.add")
	pySum     = task.Define[[]int, int]("py.sum")
	pyFail    = task.Define[string, int]("py.fail")
	pyFlaky   = task.Define[int, int]("py.flaky")
	pyNow     = task.Define[struct{}, time.Time]("py.now")
	pySpecial = task.Define[special, special]("py.special")
)

var celeryWorker = []string{"-m", "celery", "-A", "peer", "worker", "-Q", "py", "--pool", "solo", "--without-mingle", "--without-gossip"}

func pyPlus(n int) task.Step { return pyAdd.PipedWith(pair{Y: n}) }

func TestWithCelery(t *testing.T) {
	t.Parallel()
	for _, setup := range []string{"quorum redis", "classic redis", "quorum rpc", "classic rpc"} {
		t.Run(setup, func(t *testing.T) {
			kind, backend, _ := strings.Cut(setup, " ")
			s := map[string]func(*testing.T, string) *scene{"redis": withRedis, "rpc": byReply}[backend](t, fmt.Sprintf(shared, kind))
			sh := s.shell()
			sh.Write("celeryconfig.py", sh.Run("export", "--format", "celery").OK().Stdout)
			s.python(sh, s.pythonCommand(sh, celeryWorker...))
			s.workForPython()

			goCallsPython(s)
			if s.redis != nil {
				goStartsMixedChords(s)
			}
			pythonCallsGo(s, sh)
			sh.Run("call", "py.add", "--args", "[2, 3]", "--wait").OK("5\n")
			sh.Run("plan", "--exit-code").OK()
		})
	}
}

func (s *scene) shell() *clitest.Shell {
	sh := clitest.New(s, "AMQPROUTE_URL="+s.vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+s.vhost.ManagementURL, "AMQPROUTE_RESULTS="+s.config.Results)
	sh.Write("topology.yaml", s.file)
	return sh
}

func (s *scene) pythonCommand(sh *clitest.Shell, args ...string) *exec.Cmd {
	testdata, err := filepath.Abs("testdata")
	require.NoError(s, err)
	backend := task.ResultsByReply
	if s.redis != nil {
		backend = s.redis.URL
	}
	cmd := exec.CommandContext(s.Context(), testbed.Python(s), args...)
	cmd.Stderr = s.Output()
	cmd.Env = append(os.Environ(), "BROKER="+s.vhost.URL, "BACKEND="+backend, "C_FORCE_ROOT=1", "PYTHONDONTWRITEBYTECODE=1",
		"PYTHONPATH="+sh.Dir+string(filepath.ListSeparator)+testdata)
	return cmd
}

func (s *scene) python(sh *clitest.Shell, cmd *exec.Cmd) {
	cmd.Dir = sh.Dir
	process, err := child.Start(cmd)
	require.NoError(s, err)
	s.Cleanup(process.Kill)
}

func (s *scene) workForPython() {
	w := s.newWorker(task.WorkerConfig{})
	job.Handle(w, func(ctx context.Context, succeedAt int) (int, error) {
		if task.Current(ctx).Attempt < succeedAt {
			return 0, errors.New("busy")
		}
		return task.Current(ctx).Retries, nil
	})
	task.Define[struct{}, time.Time]("go.now").Handle(w, func(context.Context, struct{}) (time.Time, error) { return time.Now(), nil })
	task.Define[special, special]("go.special").Handle(w, func(_ context.Context, in special) (special, error) {
		if fmt.Sprint(in) != fmt.Sprint(specialValues) {
			return in, task.Permanent(fmt.Errorf("got %v", in))
		}
		return specialValues, nil
	})
	s.run(w)
}

func goCallsPython(s *scene) {
	s.sub("go/call", func(s *scene) {
		require.Equal(s, 5, call[int](s, pyAdd.With(pair{2, 3})))
		require.Equal(s, 6, call[int](s, pySum.With([]int{1, 2, 3}, task.TimeLimit(time.Minute), task.Expires(time.Hour), task.Priority(5))))
		require.Equal(s, 0, call[int](s, pySum.With(nil)))
	})
	s.sub("go/failure", func(s *scene) {
		e := s.failure(pyFail.With("bad"))
		require.EqualError(s, e, "ValueError: bad")
		require.Contains(s, e.Traceback, "peer.py")
		require.ErrorIs(s, s.failure(pyAdd.With(pair{}, task.ExpiresAt(time.Now().Add(-time.Hour)))), task.ErrRevoked)
	})
	s.sub("go/retry", func(s *scene) {
		require.Equal(s, 2, call[int](s, pyFlaky.With(3)))
		require.Equal(s, 1, call[int](s, pyFlaky.With(2, task.Countdown(time.Millisecond))), "after a wait in the delay queues")
		require.EqualError(s, s.failure(pyFlaky.With(9)), "OSError: busy")
	})
	s.sub("go/countdown", func(s *scene) {
		due := time.Now().Add(700 * time.Millisecond).Truncate(time.Microsecond)
		require.False(s, call[time.Time](s, pyNow.With(struct{}{}, task.ETA(due))).Before(due))
	})
	s.sub("go/compression", func(s *scene) { require.Equal(s, 2, call[int](s, pyAdd.With(pair{1, 1}, task.Compress()))) })
	s.sub("go/types", func(s *scene) { require.Equal(s, specialValues, call[special](s, pySpecial.With(specialValues))) })
	s.sub("go/chain", func(s *scene) {
		require.Equal(s, 1112, call[int](s, task.Chain(pyAdd.With(pair{1, 1}), plus(10), pyPlus(100), pyPlus(1000))))
		require.Equal(s, 3, call[int](s, task.Chain(pyAdd.With(pair{1, 1}), add.PipedWith(pair{Y: 1}, task.Countdown(time.Second), task.Expires(time.Hour)))))
		require.Equal(s, "x", s.failure(task.Chain(pyFail.With("x"), plus(1), pyPlus(1))).Message)
	})
	s.sub("go/group", func(s *scene) {
		require.Equal(s, []int{2, 7}, call[[]int](s, task.Group(pyAdd.With(pair{1, 1}), value(7))))
		require.Equal(s, []int{3, 4}, call[[]int](s, task.Chain(pyAdd.With(pair{1, 1}), task.Group(plus(1), pyPlus(2)))))
	})
}

func goStartsMixedChords(s *scene) {
	two := pyAdd.With(pair{1, 1})
	s.sub("go/chord", func(s *scene) {
		require.Equal(s, []int{2, 7, 2}, call[[]int](s, task.Chord([]task.Step{two, value(7), two}, echo.Piped())))
		require.Equal(s, 5, call[int](s, task.Chain(task.Chord([]task.Step{two, two}, sum.Piped()), pyPlus(1))))
		require.Equal(s, 107, call[int](s, task.Chain(two, task.Group(plus(1), pyPlus(2)), pySum.Piped(), plus(100))), "Python opens the chord")
		require.Equal(s, 9, call[int](s, task.Chain(two, task.Group(task.Chain(plus(1), pyPlus(2)), plus(2)), pySum.Piped())))
	})
	s.sub("go/failed chord", func(s *scene) {
		require.ErrorIs(s, s.failure(task.Chord([]task.Step{two, pyFail.With("x")}, sum.Piped())), task.ErrChord)
		require.ErrorIs(s, s.failure(task.Chain(task.Group(value(1), pyFail.With("x")), sum.Piped(), plus(1))), task.ErrChord)
		require.ErrorIs(s, s.failure(task.Chord([]task.Step{two, task.Chain(pyFail.With("x"), plus(1))}, sum.Piped())), task.ErrChord)
		require.Equal(s, "x", s.failure(task.Chain(pyFail.With("x"), task.Group(plus(1)), sum.Piped())).Message)
	})
	s.sub("go/links", func(s *scene) {
		start[int](s, two.OnSuccess(echo.Piped(task.ID("linked"))))
		require.EqualValues(s, 2, get(s, echo.Result(s.client, "linked")))
		failed := start[int](s, pyFail.With("x").OnFailure(echo.Piped(task.ID("alarm"))))
		require.Equal(s, failed.ID, get(s, echo.Result(s.client, "alarm")))
	})
}

func pythonCallsGo(s *scene, sh *clitest.Shell) {
	cmd := s.pythonCommand(sh, "-m", "peer")
	questions, err := cmd.StdinPipe()
	require.NoError(s, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(s, err)
	s.python(sh, cmd)
	answers := json.NewDecoder(stdout)

	checks := []string{"call", "failure", "retry", "countdown", "compression", "types", "chain", "group", "routes", "unsupported"}
	if s.redis != nil {
		checks = append(checks, "chord", "nested_chord", "links")
	}
	for _, check := range checks {
		s.sub("python/"+check, func(s *scene) {
			_, err := fmt.Fprintln(questions, check)
			require.NoError(s, err)
			var answer string
			require.NoError(s, answers.Decode(&answer))
			if answer != "ok" {
				s.Fatal(answer)
			}
		})
	}
	dead := s.deadLetters()
	testbed.Eventually(s, "pickle and protocol 1 are parked with that reason", func() bool {
		return !slices.ContainsFunc([]string{"it uses pickle", "it uses protocol 1"}, func(reason string) bool {
			n, err := dead.Count(s.ctx, "go", deadletter.Filter{Error: reason})
			require.NoError(s, err)
			return n != 1
		})
	})
}
