//go:build flower

package fleet_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/task"
)

// flower is a running Flower, with the settings that amqproute exports for Celery.
type flower struct {
	*scene
	base string
}

func (s *scene) flower(results string) *flower {
	checkout := os.Getenv("AMQPROUTE_TEST_FLOWER")
	require.NotEmpty(s, checkout, "set AMQPROUTE_TEST_FLOWER to a checkout of Flower, and run scripts/provide flower_python")
	testdata, err := filepath.Abs("testdata")
	require.NoError(s, err)
	port, err := child.FreePort()
	require.NoError(s, err)
	s.shell.Write("topology.yaml", file)
	s.shell.Write("celeryconfig.py", s.shell.Run("export", "--format", "celery").OK().Stdout)

	cmd := exec.Command(testbed.Program(s, "flower-python"), "-B", "-m", "flower", "-A", "dashboard", "flower",
		"--address=127.0.0.1", "--port="+strconv.Itoa(port), "--broker_api="+s.vhost.ManagementURL+"/api/")
	cmd.Dir, cmd.Env = s.shell.Dir, append(os.Environ(), "BROKER_URL="+s.vhost.URL, "RESULTS_URL="+results,
		"PYTHONPATH="+checkout+string(os.PathListSeparator)+testdata, "FLOWER_UNAUTHENTICATED_API=true")
	process, _ := s.start(cmd)
	require.NoError(s, process.AwaitPort(s.Context(), port))
	return &flower{s, "http://" + child.Addr(port)}
}

func (f *flower) request(method, path, body string) (status int, text string) {
	f.Helper()
	request, err := http.NewRequestWithContext(f.Context(), method, f.base+path, strings.NewReader(body))
	require.NoError(f, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(f, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(f, err)
	return response.StatusCode, string(data)
}

// post calls the API, as a button on Flower's pages does.
func (f *flower) post(path, body string) string {
	f.Helper()
	status, text := f.request(http.MethodPost, "/api/"+path, body)
	require.Equal(f, http.StatusOK, status, "%s: %s", path, text)
	return text
}

func (f *flower) awaitPage(path, want string) {
	f.Helper()
	f.until(path+" shows "+want, func() bool {
		status, text := f.request(http.MethodGet, path, "")
		return status == http.StatusOK && strings.Contains(text, want)
	})
}

func TestFlowerDrivesAGoWorker(t *testing.T) {
	s := newScene(t)
	config := s.config()
	config.Results = testbed.NewRedis(t).URL
	s.client = s.newClient(config)
	w := s.worker("go@test", func(c *task.WorkerConfig) { c.Results = config.Results })
	f := s.flower(config.Results)

	f.awaitPage("/api/workers?status=1", `"go@test": true`)
	f.awaitPage("/api/workers?refresh=1&workername=go@test", `"worker_send_task_events": "true"`)
	f.awaitPage("/worker/go@test", "go.double")

	var sent struct {
		ID string `json:"task-id"`
	}
	require.NoError(t, json.Unmarshal([]byte(f.post("task/send-task/go.double", `{"args": [21]}`)), &sent))
	f.awaitPage("/api/task/result/"+sent.ID, `"result": 42`)
	f.awaitPage("/api/task/info/"+sent.ID, `"state": "SUCCESS"`)
	f.awaitPage("/task/"+sent.ID, "go.double")

	held := s.holdMany(3)
	w.awaitHolding(2)
	running := w.Active()
	f.awaitPage("/worker/go@test", running[0].ID)
	f.post("task/revoke/"+held[2].ID, "")
	f.post("task/revoke/"+running[1].ID+"?terminate=false", "")
	f.post("task/revoke/"+running[0].ID+"?terminate=true&signal=SIGKILL", "")
	f.awaitPage("/api/task/info/"+running[0].ID, `"state": "REVOKED"`)
	f.awaitPage("/api/task/info/"+held[2].ID, `"state": "REVOKED"`)
	require.ErrorIs(t, s.get(held[2]), task.ErrRevoked)
	w.awaitHolding(1)
	require.Equal(t, running[1].ID, w.Active()[0].ID, "a task that is revoked and not terminated runs on")

	f.post("worker/pool/grow/go@test?n=3", "")
	f.post("worker/pool/shrink/go@test", "")
	require.Equal(t, 4, s.stats("go@test").Pool.Concurrency)
	f.post("worker/pool/autoscale/go@test?min=3&max=9", "")
	require.Equal(t, 9, s.stats("go@test").Autoscaler.Max)
	f.post("worker/queue/add-consumer/go@test?queue=extra", "")
	s.roundTrip(task.Queue("extra"))
	f.post("worker/queue/cancel-consumer/go@test?queue=extra", "")
	require.NotContains(t, s.stats("go@test").Queues, "extra")

	f.post("task/timeout/go.hold?workername=go@test&soft=0.05", "")
	require.ErrorIs(t, s.get(s.holdMany(1)[0]), task.ErrTimeLimit)
	f.post("task/rate-limit/go.double?workername=go@test&ratelimit=10/m", "")
	require.Equal(t, "10/m", w.Registered()[0].RateLimit.String())
	status, text := f.request(http.MethodPost, "/api/worker/pool/restart/go@test", "")
	require.Equal(t, http.StatusForbidden, status)
	require.Contains(t, text, "no command")

	f.post("worker/shutdown/go@test", "")
	s.await("the worker stops", w.stopped)
	f.awaitPage("/api/workers?status=1", `"go@test": false`)
}
