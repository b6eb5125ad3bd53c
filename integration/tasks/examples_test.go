package tasks_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestExamples(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../../examples/topology.yaml")
	require.NoError(t, err)
	for name, want := range map[string]string{
		"chain": "told sales@example.com: 3 orders, $37.49\n",
		"mail":  "SUCCESS\naccepted for sales@example.com\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := withRedis(t, string(file))
			cmd := exec.CommandContext(t.Context(), "go", "run", "./examples/"+name)
			cmd.Dir, cmd.Stderr = "../..", t.Output()
			cmd.Env = append(os.Environ(), "AMQPROUTE_URL="+s.vhost.URL, "AMQPROUTE_RESULTS="+s.redis.URL)
			out, err := cmd.Output()
			require.NoError(t, err)
			require.True(t, strings.HasSuffix(string(out), want), "%s", out)
		})
	}
}
