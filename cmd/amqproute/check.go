package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology"
)

func checkCommand() command {
	return command{
		name:    "check",
		summary: "find mistakes and run the file's tests, without a broker",
		about: `Proves that every task name of every route reaches a queue, runs the file's
tests, and reports what the broker would refuse, ignore or lose. To silence a
rule on one object, give that object 'ignore: [RULE]'.`,
		examples: []string{"amqproute check", "amqproute check --strict --broker-version 4.2 --format github"},
		flags: []cli.Flag{
			&cli.BoolFlag{Name: "strict", Usage: "fail on warnings too"},
			&cli.StringFlag{Name: "broker-version", Usage: "hold the file to this `VERSION` of RabbitMQ"},
			choiceFlag("format", "the report's `FORMAT`", "text", "json", "github"),
		},
		run: runCheck,
	}
}

func runCheck(_ context.Context, in *invocation) error {
	if in.hasNoFile() {
		_, err := in.topology() // which says what to do
		return err
	}
	paths, _ := in.files()
	report, err := topology.Check(topology.CheckOptions{BrokerVersion: in.String("broker-version")}, paths...)
	if err != nil {
		return err
	}
	if format := in.choice("format"); format == "json" || in.Bool("json") {
		err = in.json(report)
	} else {
		writeReport(in, report, format == "github")
	}
	if err == nil && (report.Errors > 0 || report.Warnings > 0 && in.Bool("strict")) {
		return exitFailure
	}
	return err
}

func writeReport(in *invocation, report *topology.Report, annotate bool) {
	for _, p := range report.Problems {
		if annotate {
			in.linef("%s", p.Annotation())
		} else {
			fmt.Fprintf(in.out, "%s\n\n", p) // a problem escapes its own text
		}
	}
	if len(report.Problems) > 0 {
		in.linef("%s, %s.", plural(report.Errors, "error"), plural(report.Warnings, "warning"))
		return
	}
	in.linef("No problems in %s, %s and %s.", plural(report.Queues, "queue"), plural(report.Routes, "route"), plural(report.Tests, "test"))
}
