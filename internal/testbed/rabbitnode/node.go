// Package rabbitnode runs the machine's rabbitmq-server as a private node or
// cluster that tests may break: on free loopback ports, in a temporary folder,
// with its own Erlang port mapper. Nothing of it outlives this process.
package rabbitnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/amqproute/amqproute/internal/testbed/child"
)

// Options adjust a node. The zero value gives RabbitMQ's defaults and the
// management plugin.
type Options struct {
	// Config holds further lines of rabbitmq.conf.
	Config string
	// Plugins names further plugins to enable.
	Plugins []string
	// Intervals sets timers that rabbitmq.conf cannot, by their names in the
	// rabbit application, such as channel_tick_interval.
	Intervals map[string]time.Duration
}

// A Node is one RabbitMQ server. Its addresses stay the same across restarts.
// Kill and Restart must not run at the same time as each other.
type Node struct {
	// Name is the Erlang node name, as the management API reports it.
	Name string

	site    *site
	dir     string
	process *child.Process

	amqpPort, managementPort, distributionPort int
}

// URL is the AMQP address of the default vhost, with an administrator's login.
func (n *Node) URL() string { return "amqp://guest:guest@" + child.Addr(n.amqpPort) + "/" }

// ManagementURL is the address of the management API, with the same login.
func (n *Node) ManagementURL() string { return "http://guest:guest@" + child.Addr(n.managementPort) }

// Kill ends the node with SIGKILL and returns once its port is closed. Its
// data stays for Restart, except that RabbitMQ forgets the messages of a quorum
// queue that is less than about a second old.
func (n *Node) Kill() {
	if n.process == nil {
		return
	}
	n.process.Kill()
	n.process = nil
	// The process was a start script, and the virtual machine dies a moment later.
	for range 1000 {
		conn, err := net.Dial("tcp", child.Addr(n.amqpPort))
		if err != nil {
			return
		}
		_ = conn.Close()
		time.Sleep(10 * time.Millisecond)
	}
}

// Restart kills the node if it runs, starts it on the data that it left, and
// returns once it takes connections.
func (n *Node) Restart(ctx context.Context) error {
	n.Kill()
	logPath := filepath.Join(n.dir, "console.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()

	// Each quorum queue holds files open, and a shell's usual limit is 1,024.
	cmd := exec.Command("/bin/sh", "-c", `ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -Hn)"; exec "$0"`,
		n.site.program("rabbitmq-server"))
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = n.environment(), n.dir, log, log
	if n.process, err = child.Start(cmd); err != nil {
		return err
	}
	if err := n.awaitReady(ctx); err != nil {
		n.Kill()
		return fmt.Errorf("start rabbitmq-server: %w\n%s", err, excerpt(logPath))
	}
	return nil
}

// awaitReady waits for more than open ports: the management API listens, and
// answers 500, before the node has finished starting.
func (n *Node) awaitReady(ctx context.Context) error {
	for {
		if err := n.process.AwaitPort(ctx, n.amqpPort); err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.ManagementURL()+"/api/overview", nil)
		if err != nil {
			return err
		}
		request.Close = true
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
			if response.StatusCode < http.StatusInternalServerError {
				return nil
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// SetMemoryAlarm raises or clears a real memory alarm, which blocks publishers
// throughout a cluster. A restart clears it too.
func (n *Node) SetMemoryAlarm(ctx context.Context, on bool) error {
	watermark := "0.6"
	if on {
		watermark = "0.0000001"
	}
	_, err := n.Control(ctx, "set_vm_memory_high_watermark", watermark)
	return err
}

// Control runs rabbitmqctl against the node and returns what it prints.
func (n *Node) Control(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, n.site.program("rabbitmqctl"), append([]string{"--quiet"}, args...)...)
	cmd.Env, cmd.Dir = n.environment(), n.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %s: %w\n%s", args[0], err, out)
	}
	return string(bytes.TrimSpace(out)), nil
}

// writeConfig makes the node's folder. peers includes the node itself.
func (n *Node) writeConfig(opts Options, peers []*Node) error {
	config := fmt.Sprintf(`listeners.tcp.default = %s
management.tcp.ip = 127.0.0.1
management.tcp.port = %d
distribution.listener.interface = 127.0.0.1
`, child.Addr(n.amqpPort), n.managementPort)
	lines := []string{config, opts.Config}
	if len(peers) > 1 {
		lines = append(lines, "cluster_formation.peer_discovery_backend = classic_config")
		for i, peer := range peers {
			lines = append(lines, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, peer.Name))
		}
	}
	plugins := append([]string{"rabbitmq_management"}, opts.Plugins...)
	var intervals []string
	for name, interval := range opts.Intervals {
		intervals = append(intervals, fmt.Sprintf("{%s, %d}", name, interval.Milliseconds()))
	}

	write := func(name, text string) error {
		return os.WriteFile(filepath.Join(n.dir, name), []byte(text+"\n"), 0o600)
	}
	return errors.Join(
		os.Mkdir(n.dir, 0o700),
		write("rabbitmq.conf", strings.Join(lines, "\n")),
		write("advanced.config", "[{rabbit, ["+strings.Join(intervals, ", ")+"]}]."),
		write("plugins", "["+strings.Join(plugins, ", ")+"]."),
	)
}

// environment points every file that RabbitMQ reads into the node's folder, so
// that a RabbitMQ installed as a service lends it no settings.
func (n *Node) environment() []string {
	env := append(n.site.environment(),
		"RABBITMQ_NODENAME="+n.Name,
		fmt.Sprint("RABBITMQ_DIST_PORT=", n.distributionPort),
		"RABBITMQ_LOGS=-",
	)
	for name, file := range map[string]string{
		"RABBITMQ_ADVANCED_CONFIG_FILE": "advanced.config",
		"RABBITMQ_CONFIG_FILE":          "rabbitmq.conf",
		"RABBITMQ_CONFIG_FILES":         "conf.d",
		"RABBITMQ_CONF_ENV_FILE":        "rabbitmq-env.conf",
		"RABBITMQ_ENABLED_PLUGINS_FILE": "plugins",
		"RABBITMQ_LOG_BASE":             "log",
		"RABBITMQ_MNESIA_BASE":          "data",
	} {
		env = append(env, name+"="+filepath.Join(n.dir, file))
	}
	return env
}

// excerpt returns a log from its first error, which gives the cause, or else its end.
func excerpt(path string) string {
	const size = 3000
	log, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	start := bytes.Index(log, []byte("[error]"))
	if start < 0 {
		start = max(0, len(log)-size)
	}
	return string(log[start:min(start+size, len(log))])
}
