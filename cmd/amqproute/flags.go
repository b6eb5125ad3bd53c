package main

import (
	"github.com/urfave/cli/v3"
)

const (
	defaultFile = "topology.yaml"
	defaultURL  = "amqp://localhost:5672"
)

// sharedFlags are taken by every command, anywhere on its line.
func sharedFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "file", Aliases: []string{"f"}, TakesFile: true, Sources: cli.EnvVars("AMQPROUTE_FILE"),
			Usage: "topology file or folder at `PATH`; repeat to merge", DefaultText: defaultFile,
		},
		&cli.StringFlag{
			Name: "url", Value: defaultURL, Sources: cli.EnvVars("AMQPROUTE_URL"),
			Usage: "the broker's `URL`; commas separate several",
		},
		&cli.StringFlag{
			Name: "management-url", Sources: cli.EnvVars("AMQPROUTE_MANAGEMENT_URL"),
			Usage: "the management API's `URL`", DefaultText: "the broker's host and login",
		},
		&cli.StringFlag{
			Name: "results", Sources: cli.EnvVars("AMQPROUTE_RESULTS"),
			Usage: "Redis `URL` for task results",
		},
		&cli.BoolFlag{Name: "json", Usage: "write results, logs and errors as JSON"},
		&cli.StringFlag{
			Name: "log-level", Value: "warn", Sources: cli.EnvVars("AMQPROUTE_LOG_LEVEL"),
			Usage: "log from this `LEVEL` up: debug, info, warn or error", DefaultText: "warn; info for services",
		},
	}
}

// yesFlag is for commands that call [invocation.confirm].
func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask for confirmation"}
}

// files returns the topology's paths. An empty variable counts as unset.
func (in *invocation) files() (paths []string, chosen bool) {
	paths = in.StringSlice("file")
	if len(paths) == 0 || len(paths) == 1 && paths[0] == "" {
		return []string{defaultFile}, false
	}
	return paths, true
}
