package testbed

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed/child"
)

// A Redis is a private redis-server on a loopback port.
type Redis struct {
	// URL stays the same across restarts.
	URL string

	port     int
	settings []string
	dir      *child.Dir
	process  *child.Process
}

// NewRedis starts a server that is removed when the test ends. It writes every
// change to a file before it answers, so its data survives Kill.
func NewRedis(t testing.TB) *Redis {
	t.Helper()
	Program(t, "redis-server")
	r, err := StartRedis(t.Context(), "--appendonly", "yes", "--appendfsync", "no")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Stop)
	return r
}

// StartRedis starts a server with the given command-line settings. Without any
// it keeps its data in memory only. The caller stops it.
func StartRedis(ctx context.Context, settings ...string) (*Redis, error) {
	port, err := child.FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := child.TempDir("amqproute-redis-")
	if err != nil {
		return nil, err
	}
	r := &Redis{URL: "redis://" + child.Addr(port) + "/0", port: port, settings: settings, dir: dir}
	if err := r.Restart(ctx); err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

// Kill ends the server with SIGKILL.
func (r *Redis) Kill() {
	if r.process != nil {
		r.process.Kill()
	}
}

// Restart kills the server if it runs, starts it, and returns once it has loaded its data.
func (r *Redis) Restart(ctx context.Context) (err error) {
	r.Kill()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	args := []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(r.port), "--dir", r.dir.Path, "--save", ""}
	if r.process, err = child.Start(exec.Command("redis-server", append(args, r.settings...)...)); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := r.process.AwaitPort(ctx, r.port); err != nil {
			return fmt.Errorf("start redis-server: %w", err)
		}
		if r.loaded() {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("start redis-server: %w", ctx.Err())
}

func (r *Redis) loaded() bool {
	conn, err := net.Dial("tcp", child.Addr(r.port))
	if err != nil {
		return false
	}
	defer conn.Close()
	fmt.Fprint(conn, "DBSIZE\r\n")
	answer, err := bufio.NewReader(conn).ReadString('\n')
	return err == nil && !strings.HasPrefix(answer, "-LOADING")
}

// Stop kills the server and deletes its data.
func (r *Redis) Stop() {
	r.Kill()
	r.dir.Remove()
}
