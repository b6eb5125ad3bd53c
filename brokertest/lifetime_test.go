package brokertest_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

// These tests run this binary again as a user's test, which has no TestMain.
const envAsUser = "BROKERTEST_AS_USER"

// actAsUser, in such a run, prints its vhost's URL and waits for stdin to end.
func actAsUser(t *testing.T) bool {
	t.Helper()
	if os.Getenv(envAsUser) == "" {
		return false
	}
	fmt.Println(brokertest.New(t, nil).URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return true
}

func userCommand(t *testing.T, env ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), envAsUser+"=1", "AMQPROUTE_TEST_URL=", "AMQPROUTE_TEST_MANAGEMENT_URL=")
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

// startUser returns once the user's test has a broker, with that broker's address.
func startUser(t *testing.T, env ...string) (cmd *exec.Cmd, stdin io.Closer, addr string) {
	t.Helper()
	cmd = userCommand(t, env...)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var output strings.Builder
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if u, err := url.Parse(lines.Text()); err == nil && u.Scheme == "amqp" {
			if !listening(u.Host) {
				t.Fatalf("nothing listens on %s", u.Host)
			}
			return cmd, stdin, u.Host
		}
		fmt.Fprintln(&output, lines.Text())
	}
	t.Fatalf("the test got no broker: %v\n%s", cmd.Wait(), &output)
	return nil, nil, ""
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestLocalBrokerEndsWithTheBinary(t *testing.T) {
	if actAsUser(t) {
		return
	}
	t.Parallel()
	rabbitnode.Need(t)
	temp := t.TempDir()
	cmd, stdin, addr := startUser(t, "AMQPROUTE_TEST_BROKER=local", "TMPDIR="+temp)
	folders := func() int {
		found, _ := filepath.Glob(filepath.Join(temp, "*"))
		return len(found)
	}
	if folders() != 1 {
		t.Errorf("the running broker has %d temporary folders, want 1", folders())
	}

	stdin.Close()
	if err := cmd.Wait(); err != nil {
		t.Errorf("the test binary: %v", err)
	}
	testbed.Eventually(t, "the broker stops", func() bool { return !listening(addr) })
	testbed.Eventually(t, "its folder is removed", func() bool { return folders() == 0 })
}

func TestContainerEndsWithAKilledBinary(t *testing.T) {
	if actAsUser(t) {
		return
	}
	t.Parallel()
	testcontainers.SkipIfProviderIsNotHealthy(t)
	engine, err := testcontainers.NewDockerClientWithOpts(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()

	cmd, _, addr := startUser(t, "AMQPROUTE_TEST_BROKER=docker", "TESTCONTAINERS_RYUK_DISABLED=true")
	_, port, _ := net.SplitHostPort(addr)
	var id string
	listed, err := engine.ContainerList(t.Context(), client.ContainerListOptions{})
	for _, c := range listed.Items {
		for _, published := range c.Ports {
			if fmt.Sprint(published.PublicPort) == port {
				id = c.ID
			}
		}
	}
	if id == "" {
		t.Fatalf("no container publishes port %s: %v", port, err)
	}

	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	testbed.Eventually(t, "the container is removed", func() bool {
		left, err := engine.ContainerList(t.Context(), client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("id", id)})
		return err == nil && len(left.Items) == 0
	})
}

func TestNoBrokerSkipsUnlessRequired(t *testing.T) {
	if actAsUser(t) {
		return
	}
	t.Parallel()
	nothing := t.TempDir()
	bare := []string{"AMQPROUTE_TEST_BROKER=local", "PATH=" + nothing}
	for required, want := range map[string]string{"": "--- SKIP", "1": "--- FAIL"} {
		cmd := userCommand(t, append(bare, "AMQPROUTE_TEST_REQUIRED="+required)...)
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), want) || !strings.Contains(string(out), "set AMQPROUTE_TEST_URL") {
			t.Errorf("with AMQPROUTE_TEST_REQUIRED=%q, want %s and advice, got:\n%s", required, want, out)
		}
	}
}
