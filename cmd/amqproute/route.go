package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology"
)

func routeCommand() command {
	return command{
		name:    "route",
		summary: "show where a message would go and why, without a broker",
		args:    "[TASK]",
		about: `Shows the route, the exchanges, the matching bindings and the queues. If no
queue is reached, it shows the nearest misses and exits with status 1.`,
		examples: []string{"amqproute route sms.send_code", "amqproute route --exchange regions -H region=eu"},
		flags: []cli.Flag{
			&cli.StringFlag{Name: "exchange", Usage: "start at this `EXCHANGE`, in place of a TASK"},
			&cli.StringFlag{Name: "key", Usage: "the routing `KEY`, with --exchange"},
			headerFlag(),
		},
		run: runRoute,
	}
}

func runRoute(_ context.Context, in *invocation) error {
	task, exchange, key, err := in.destination()
	if err != nil {
		return err
	}
	headers, err := in.headers()
	if err != nil {
		return err
	}
	topo, err := in.topology()
	if err != nil {
		return err
	}
	var explanation *topology.Explanation
	if task != "" {
		explanation, err = topo.ExplainTask(task, headers)
	} else {
		explanation, err = topo.Explain(exchange, key, headers)
	}
	if err != nil {
		return err
	}
	if in.Bool("json") {
		err = in.json(explanation)
	} else {
		for _, line := range explanation.Lines() {
			in.linef("%s", line)
		}
	}
	if err == nil && len(explanation.Queues) == 0 {
		return exitFailure
	}
	return err
}
