package main

import (
	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/service"
)

// listenFlag is for commands that call [invocation.service].
func listenFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "listen", Sources: cli.EnvVars("AMQPROUTE_HEALTH_LISTEN"),
		Usage: "serve /healthz, /livez and /metrics on `ADDRESS`, such as 127.0.0.1:9090",
	}
}

// service is for commands that keep running. Its topology is nil if no file was
// named and the default one is absent.
func (in *invocation) service() (*service.Service, error) {
	config := service.Config{URL: in.url(), Listen: in.String("listen"), Logger: in.log}
	if !in.hasNoFile() {
		config.Paths, _ = in.files()
	}
	return service.New(config)
}

// serviceWithFile is [invocation.service] for commands that need a topology.
func (in *invocation) serviceWithFile() (*service.Service, error) {
	if in.hasNoFile() {
		return nil, errNoFile
	}
	return in.service()
}
