package rabbitnode

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/testbed/child"
)

// ErrNotInstalled means that the machine has no RabbitMQ to run.
var ErrNotInstalled = errors.New("no rabbitmq-server on PATH")

// A site is what the nodes of a cluster share: the programs, a folder with the
// Erlang cookie, and the port mapper through which they find each other.
type site struct {
	bin      string
	dir      *child.Dir
	epmd     *child.Process
	epmdPort int
}

func openSite(ctx context.Context) (*site, error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	dir, err := child.TempDir("amqproute-rabbitmq-")
	if err != nil {
		return nil, err
	}
	s := &site{bin: bin, dir: dir}
	err = os.WriteFile(filepath.Join(dir.Path, ".erlang.cookie"), []byte(rand.Text()), 0o400)
	if err == nil {
		err = s.startPortMapper(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// findPrograms returns the folder of rabbitmq-server and rabbitmqctl.
func findPrograms() (string, error) {
	server, err := exec.LookPath("rabbitmq-server")
	if err != nil {
		return "", ErrNotInstalled
	}
	// What Linux packages put on PATH is a wrapper that insists on the service's
	// user and folders. The real scripts are beside it, under lib.
	packaged := filepath.Join(filepath.Dir(server), "..", "lib", "rabbitmq", "bin")
	if _, err := os.Stat(filepath.Join(packaged, "rabbitmq-server")); err == nil {
		return packaged, nil
	}
	return filepath.Dir(server), nil
}

// startPortMapper runs epmd in the foreground. Left to itself, Erlang would
// start one as a daemon that stays behind.
func (s *site) startPortMapper(ctx context.Context) (err error) {
	if s.epmdPort, err = child.FreePort(); err != nil {
		return err
	}
	cmd := exec.Command(s.program("epmd"))
	cmd.Env = s.environment()
	if s.epmd, err = child.Start(cmd); err != nil {
		return err
	}
	if err := s.epmd.AwaitPort(ctx, s.epmdPort); err != nil {
		return fmt.Errorf("start epmd: %w", err)
	}
	return nil
}

// program prefers the one installed with rabbitmq-server to one on PATH.
func (s *site) program(name string) string {
	if path, err := exec.LookPath(filepath.Join(s.bin, name)); err == nil {
		return path
	}
	return name
}

func (s *site) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RABBITMQ_") })
	return append(env,
		"PATH="+s.bin+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+s.dir.Path,
		"LANG=C.UTF-8",
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		fmt.Sprint("ERL_EPMD_PORT=", s.epmdPort),
		"ERL_FLAGS=-kernel inet_dist_use_interface {127,0,0,1}",
	)
}

func (s *site) close() {
	if s.epmd != nil {
		s.epmd.Kill()
	}
	s.dir.Remove()
}
