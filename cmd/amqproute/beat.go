package main

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/task/beat"
	"github.com/amqproute/amqproute/topology"
)

func beatCommand() command {
	return command{
		name:    "beat",
		summary: "send the scheduled tasks; safe to run more than once",
		about: "Fires the file's schedules and, with --results, those kept in Redis. Of the\n" +
			"schedulers that have a schedule one fires it, and another takes over when it dies.\n" +
			"Runs that were missed while all were down collapse into one.",
		examples: []string{
			"amqproute beat",
			"amqproute beat --results redis://localhost --json --listen 127.0.0.1:9090",
		},
		flags:   []cli.Flag{groupFlag(), listenFlag()},
		verbose: true,
		run:     runBeat,
	}
}

func groupFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "group", Sources: cli.EnvVars("AMQPROUTE_BEAT_GROUP"),
		Usage: "keep schedules apart from all others in the vhost, under `NAME`",
	}
}

func (in *invocation) beatConfig(topo *topology.Topology) beat.Config {
	return beat.Config{URL: in.url(), Topology: topo, Redis: in.String("results"), Group: in.String("group"), Logger: in.log}
}

func runBeat(ctx context.Context, in *invocation) error {
	svc, err := in.serviceWithFile()
	if err != nil {
		return err
	}
	firings := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "amqproute_beat_firings_total", Help: "Attempts to send a scheduled task, by result.",
	}, []string{"schedule", "result"})
	svc.Registry().MustRegister(firings)

	config := in.beatConfig(svc.Topology())
	config.Fired = func(f beat.Firing, err error) {
		result := "sent"
		if err != nil {
			result = "failed"
		}
		firings.WithLabelValues(f.Entry.Name, result).Inc()
	}
	scheduler, err := beat.New(config)
	if err != nil {
		return err
	}
	if len(config.Topology.Schedules) == 0 && config.Redis == "" {
		in.log.Warn("nothing to fire until the file has `schedules`")
	}
	return svc.Run(ctx, scheduler)
}
