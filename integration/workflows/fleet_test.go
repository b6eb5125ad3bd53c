// Package workflows_test runs generated workflows on real Celery workers and on Go workers, and compares what happens.
package workflows_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
)

// A trial is one run of a workflow. Whoever sends or runs its tasks keeps three keys in Redis:
//
//	open:TRIAL     the number of tasks that are sent and not finished, plus one while the client sends
//	rest:TRIAL     a list that gets an item when that number reaches 0, after which nothing more can happen
//	records:TRIAL  a record of each run
//
// So a workflow that hangs is recognised at once, with no timeout.

const file = `
version: 1
defaults: {type: classic}
queues:
  main: {retry: {delays: [1s]}, concurrency: 4}
  second: {retry: {delays: [1s]}, concurrency: 4}
  third: {retry: {delays: [1s]}, concurrency: 4}
routes: [{task: "#", queue: main}]
delayed_delivery: {max: 1s}
`

// atOnce is the number of trials that overlap. Celery gets more processes than
// that, since one that completes a nested chord may block on the other members.
const atOnce = 4

var (
	queues = []string{"main", "second", "third"}
	step   = task.Define[protocol.Arguments, []any]("step")
)

// fleet is a vhost and a Redis, with the workers that a test starts there.
type fleet struct {
	t      *testing.T
	config task.Config
	db     *redis.Client
	store  *result.Store

	mu        sync.Mutex // for the Python client
	questions io.Writer
	answers   *json.Decoder
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	testbed.Program(t, "redis-server")
	server, err := testbed.StartRedis(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	address, err := redis.ParseURL(server.URL)
	require.NoError(t, err)
	f := &fleet{t: t, db: redis.NewClient(address)}
	f.store, err = result.New(result.Config{URL: server.URL})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = f.db.Close(), f.store.Close() })
	f.config = task.Config{
		URL: brokertest.New(t, topo).URL, Topology: topo, Results: server.URL, Logger: slog.New(slog.DiscardHandler),
		PublishHooks: []publisher.Hook{f.countMessage},
	}
	return f
}

func (f *fleet) python(args ...string) *exec.Cmd {
	settings, err := export.Celery(f.config.Topology)
	require.NoError(f.t, err)
	dir := f.t.TempDir()
	require.NoError(f.t, os.WriteFile(filepath.Join(dir, "celeryconfig.py"), []byte(settings), 0o600))
	testdata, err := filepath.Abs("testdata")
	require.NoError(f.t, err)
	cmd := exec.Command(testbed.Python(f.t), args...)
	cmd.Dir, cmd.Stderr = dir, f.t.Output()
	cmd.Env = append(os.Environ(), "BROKER="+f.config.URL, "BACKEND="+f.config.Results, "C_FORCE_ROOT=1", "PYTHONDONTWRITEBYTECODE=1",
		"PYTHONPATH="+dir+string(filepath.ListSeparator)+testdata)
	return cmd
}

func (f *fleet) start(cmd *exec.Cmd) {
	process, err := child.Start(cmd)
	require.NoError(f.t, err)
	f.t.Cleanup(process.Kill)
}

func (f *fleet) withCeleryWorkers(queues ...string) *fleet {
	f.start(f.python("-m", "celery", "-A", "canvas", "worker", "-Q", strings.Join(queues, ","), "--concurrency", strconv.Itoa(2*atOnce),
		"--without-mingle", "--without-gossip", "--without-heartbeat"))
	return f
}

func (f *fleet) withPythonClient() *fleet {
	cmd := f.python("-m", "canvas")
	stdin, err := cmd.StdinPipe()
	require.NoError(f.t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(f.t, err)
	f.start(cmd)
	f.questions, f.answers = stdin, json.NewDecoder(stdout)
	return f
}

func (f *fleet) withGoWorkers(queues ...string) *fleet {
	config := task.WorkerConfig{Config: f.config, Queues: queues}
	config.Observers = []task.Observer{func(e task.Event) {
		if e.Stage == task.Succeeded || e.Stage == task.Failed || e.Stage == task.Revoked {
			f.finish(keyword(e.Request.Arguments, "trial"))
		}
	}}
	w, err := task.NewWorker(config)
	require.NoError(f.t, err)
	step.Handle(w, f.runStep)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f.t, w.Run(f.t.Context())) })
	f.t.Cleanup(running.Wait)
	testbed.Eventually(f.t, "the worker runs", func() bool { return w.Health() == nil })
	return f
}

func keyword(in protocol.Arguments, name string) (text string) {
	_ = json.Unmarshal(in.Kwargs[name], &text)
	return text
}

func (f *fleet) countMessage(ctx context.Context, m *publisher.Message) func(error) {
	r, err := protocol.Decode(protocol.Message{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType})
	assert.NoError(f.t, err)
	assert.NoError(f.t, f.db.Incr(ctx, "open:"+keyword(r.Arguments, "trial")).Err())
	return nil
}

func (f *fleet) finish(trial string) {
	ctx := context.Background()
	if open, err := f.db.Decr(ctx, "open:"+trial).Result(); assert.NoError(f.t, err) && open == 0 {
		assert.NoError(f.t, f.db.RPush(ctx, "rest:"+trial, 1).Err())
	}
}

// runStep is the Go twin of the task in testdata/canvas.py.
func (f *fleet) runStep(ctx context.Context, in protocol.Arguments) ([]any, error) {
	info := task.Current(ctx)
	r := record{ID: info.ID, Name: keyword(in, "name"), Args: in.Args, Options: options{Queue: info.Queue, Priority: info.Priority}}
	if !info.ETA.IsZero() {
		r.Options.Countdown = 1
	}
	if !info.Expires.IsZero() {
		r.Options.Expires = 1000 * int(math.Round(time.Until(info.Expires).Seconds()/1000))
	}
	if limits, ok := info.Headers["timelimit"].([]any); ok {
		r.Options.TimeLimit, r.Options.SoftTimeLimit = whole(limits[0]), whole(limits[1])
	}
	r.Options.Headers = map[string]int{}
	for name, value := range info.Headers {
		if strings.HasPrefix(name, "mark") {
			r.Options.Headers[name] = whole(value)
		}
	}
	data, err := json.Marshal(r)
	if err == nil {
		err = f.db.RPush(ctx, "records:"+keyword(in, "trial"), data).Err()
	}
	if string(in.Kwargs["fail"]) == "true" {
		err = &task.Exception{Type: "ValueError", Message: r.Name}
	}
	if err != nil {
		return nil, task.Permanent(err)
	}
	out := []any{r.Name}
	for _, arg := range in.Args {
		out = append(out, arg)
	}
	return out, nil
}

func whole(number any) int {
	if f, ok := number.(float64); ok {
		return int(f)
	}
	n, _ := wire.Int(number)
	return int(n)
}

// receipt is what a client knows of a workflow that it has sent.
type receipt struct {
	Refused string
	// Names gives the tasks' names by their ids.
	Names map[string]string
	// Result has the tasks that the caller waits for.
	Result *result.Layout
}

// fromPython has the Python client send a workflow, and waits until it is at rest.
func (f *fleet) fromPython(workflow *node) (*outcome, error) {
	trial := uuid.NewString()
	var r receipt
	f.mu.Lock()
	err := json.NewEncoder(f.questions).Encode(map[string]any{"trial": trial, "workflow": workflow})
	if err == nil {
		err = f.answers.Decode(&r)
	}
	f.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return f.observe(trial, r)
}

// each calls try with every number below count, atOnce at a time.
func each(count int, try func(i int)) {
	numbers := make(chan int)
	var running sync.WaitGroup
	for range atOnce {
		running.Go(func() {
			for i := range numbers {
				try(i)
			}
		})
	}
	for i := range count {
		numbers <- i
	}
	close(numbers)
	running.Wait()
}
