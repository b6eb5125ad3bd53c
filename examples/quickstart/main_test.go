package main

import (
	"os"
	"os/exec"
	"testing"

	"github.com/amqproute/amqproute/brokertest"
)

func TestQuickstart(t *testing.T) {
	vhost := brokertest.New(t, nil)

	cmd := exec.CommandContext(t.Context(), "go", "run", "./examples/quickstart")
	cmd.Dir = "../.."
	cmd.Env = append(os.Environ(), "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()

	const want = "published and confirmed\nsent 4821 to 555-0101 on attempt 2\n"
	if err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}
