package beat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
)

const celeryApp = `
import os
from celery import Celery
from kombu import Queue

app = Celery(broker=os.environ["BROKER"])
app.conf.task_queues = [Queue("spare", no_declare=True, queue_arguments={"x-queue-type": "quorum"})]
app.conf.task_default_queue = "spare"
app.conf.worker_enable_remote_control = False

@app.task(name="spare.add", bind=True)
def add(self, a, b, unit):
    with open("ran", "a") as out:
        print(repr(a + b), unit, self.request.periodic_task_name, file=out)
`

func TestACeleryWorkerRunsAScheduledTask(t *testing.T) {
	t.Parallel()
	s := newScene(t, routes+"  sum: {every: 200ms, task: spare.add, args: [16, 2.0], kwargs: {unit: ms}}\n")
	s.Write("app.py", celeryApp)
	cmd := exec.Command(testbed.Python(t), "-m", "celery", "-A", "app", "worker", "--pool=solo", "--without-mingle", "--without-gossip")
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), "BROKER="+s.vhost.URL)
	worker, err := child.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(worker.Kill)
	s.join()
	testbed.Eventually(t, "Celery has run it", func() bool {
		ran, _ := os.ReadFile(filepath.Join(s.Dir, "ran"))
		return strings.HasPrefix(string(ran), "18.0 ms sum\n")
	})
}
