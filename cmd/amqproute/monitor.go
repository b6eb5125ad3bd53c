package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/internal/monitor"
	"github.com/amqproute/amqproute/internal/monitor/access"
	"github.com/amqproute/amqproute/internal/monitor/history"
	"github.com/amqproute/amqproute/topology"
)

const (
	shortestInterval = 100 * time.Millisecond
	loginsVariable   = "AMQPROUTE_BASIC_AUTH"
)

func monitorCommand() command {
	return command{
		name:    "monitor",
		summary: "serve the dashboard: flow, queues, dead letters, tasks and workers",
		about: `Serves the dashboard, its JSON API under /api/, /metrics and /healthz until it
is stopped. With no topology file it shows the vhost as it finds it.

It listens on loopback. Any other address needs at least one login.`,
		examples: []string{
			"amqproute monitor",
			"amqproute monitor --listen :5555 --basic-auth-file users --read-only",
		},
		flags: []cli.Flag{
			&cli.StringFlag{
				Name: "listen", Value: access.DefaultAddress, Sources: cli.EnvVars("AMQPROUTE_MONITOR_LISTEN"),
				Usage: "listen on `HOST:PORT`",
			},
			&cli.StringSliceFlag{
				Name: "basic-auth", Sources: cli.EnvVars(loginsVariable),
				Usage: "admit `USER:PASSWORD`; repeat, or separate with commas",
			},
			&cli.StringFlag{
				Name: "basic-auth-file", TakesFile: true, Sources: cli.EnvVars("AMQPROUTE_BASIC_AUTH_FILE"),
				Usage: "admit the logins in `FILE`, one USER:PASSWORD a line",
			},
			&cli.StringSliceFlag{Name: "allow-host", Usage: "also answer to the host `NAME`, as behind a proxy; repeatable"},
			&cli.StringFlag{Name: "tls-cert", TakesFile: true, Usage: "serve HTTPS with the certificate in `FILE`"},
			&cli.StringFlag{Name: "tls-key", TakesFile: true, Usage: "the certificate's key is in `FILE`"},
			&cli.BoolFlag{Name: "read-only", Usage: "refuse every change"},
			&cli.BoolFlag{Name: "leave-events", Usage: "do not ask workers to send task events"},
			durationFlag("interval", topology.FormatDuration(monitor.DefaultInterval), "read the broker every `DURATION`"),
			countFlag("max-tasks", fmt.Sprintf("remember the last `N` tasks (default: %d)", history.DefaultTasks)),
			groupFlag(),
		},
		run: runMonitor,
	}
}

func runMonitor(ctx context.Context, in *invocation) error {
	gate, err := in.gate()
	if err != nil {
		return err
	}
	if in.duration("interval") < shortestInterval {
		return in.usagef("--interval must be %s or more", shortestInterval)
	}
	var paths []string
	if !in.hasNoFile() {
		paths, _ = in.files()
	}
	m, err := monitor.New(monitor.Config{
		URL: in.url(), ManagementURL: in.String("management-url"), Paths: paths,
		Results: in.String("results"), Group: in.String("group"), Gate: gate, Logger: in.log,
		Interval: in.duration("interval"), Tasks: in.Int("max-tasks"), LeaveEvents: in.Bool("leave-events"),
	})
	if err != nil {
		return err
	}
	listener, url, err := gate.Listen()
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	if gate.Cleartext() {
		in.log.Warn("logins and messages cross the network unencrypted: add --tls-cert and --tls-key, or a proxy with TLS")
	}
	err = in.result(struct {
		URL string `json:"url"`
	}{url}, "The monitor is at %s", url)
	if err := cmp.Or(err, in.out.Flush()); err != nil {
		return err
	}
	return m.Serve(ctx, listener)
}

// gate reads who may use the monitor. An empty login is an error, and never
// stands for none: it is what a secret that failed to load looks like.
func (in *invocation) gate() (*access.Gate, error) {
	config := access.Config{
		Address: in.String("listen"), Hosts: in.StringSlice("allow-host"),
		CertFile: in.String("tls-cert"), KeyFile: in.String("tls-key"), ReadOnly: in.Bool("read-only"),
	}
	logins := in.StringSlice("basic-auth")
	if _, set := os.LookupEnv(loginsVariable); set && len(logins) == 0 {
		logins = []string{""}
	}
	for _, list := range logins {
		if err := config.Users.AddList(list); err != nil {
			return nil, in.usagef("--basic-auth or %s: %v", loginsVariable, err)
		}
	}
	if in.IsSet("basic-auth-file") {
		if err := config.Users.AddFile(in.String("basic-auth-file")); err != nil {
			return nil, fmt.Errorf("--basic-auth-file: %w", err)
		}
	}
	gate, err := access.New(config)
	if errors.Is(err, access.ErrNeedsLogin) {
		err = fmt.Errorf("%w; add --basic-auth USER:PASSWORD or --basic-auth-file", err)
	}
	return gate, err
}
