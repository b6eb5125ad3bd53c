package backend_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

const celeryApp = `
import os
from celery import Celery

app = Celery("app", broker=os.environ["BROKER"], backend="rpc://")
app.config_from_object("celeryconfig")

@app.task(name="add")
def add(a, b):
    return a + b
`

func TestTheExportedSettingsWorkWithoutWhatRabbitMQ43Denies(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{
		Config: "deprecated_features.permit.transient_nonexcl_queues = false\ndeprecated_features.permit.global_qos = false\n" +
			"default_queue_type = quorum\n", // which a durable reply queue must not become
	})
	sh := clitest.New(t, "AMQPROUTE_URL="+node.URL(), "AMQPROUTE_MANAGEMENT_URL="+node.ManagementURL())
	sh.Write("topology.yaml", file)
	sh.Run("apply").OK()
	sh.Write("celeryconfig.py", sh.Run("export", "--format", "celery").OK().Stdout)
	sh.Write("app.py", celeryApp)
	celery := func(args ...string) *exec.Cmd {
		cmd := exec.Command(testbed.Python(t), append([]string{"-B"}, args...)...)
		cmd.Dir, cmd.Env = sh.Dir, append(os.Environ(), "BROKER="+node.URL())
		return cmd
	}
	worker, err := child.Start(celery("-m", "celery", "-A", "app", "worker", "--pool=solo"))
	require.NoError(t, err)
	t.Cleanup(worker.Kill)

	out, err := celery("-c", "import app; print([app.add.delay(n, 1).get(timeout=120) for n in (1, 2)])").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "[2, 3]")
	sh.Run("plan").OK()
}
