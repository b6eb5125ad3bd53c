package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology/export"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func exportCommand() command {
	return command{
		name:    "export",
		summary: "write a vhost or a definitions file as YAML, or the YAML in another format",
		about: "As yaml, the source is the live vhost or the --from file, and plan then shows no\n" +
			"change. For the other formats, the source is the topology file.",
		examples: []string{
			"amqproute export > topology.yaml",
			"amqproute export --from definitions.json --vhost shop > topology.yaml",
			"amqproute export --format definitions > definitions.json",
			"amqproute export --format celery > celeryconfig.py",
		},
		flags: []cli.Flag{
			choiceFlag("format", "write as `FORMAT`", "yaml", "definitions", "celery"),
			&cli.StringFlag{Name: "from", TakesFile: true, Usage: "read the definitions file at `PATH`, or - for stdin"},
			&cli.StringFlag{Name: "vhost", Usage: "the vhost `NAME` to read, or to write definitions for"},
			&cli.StringFlag{Name: "broker-version", Usage: "write definitions for this `VERSION` of RabbitMQ"},
		},
		run: runExport,
	}
}

func runExport(ctx context.Context, in *invocation) error {
	format := in.choice("format")
	if format != "yaml" && in.IsSet("from") {
		return in.usagef("--from goes with --format yaml; --format %s reads the topology file", format)
	}
	if format != "definitions" && in.IsSet("broker-version") {
		return in.usagef("--broker-version goes with --format definitions")
	}
	return map[string]func(context.Context, *invocation) error{
		"yaml":        exportYAML,
		"definitions": exportDefinitions,
		"celery":      exportCelery,
	}[format](ctx, in)
}

func exportYAML(ctx context.Context, in *invocation) error {
	read := in.liveSource
	if in.IsSet("from") {
		read = in.definitionsSource
	}
	source, err := read(ctx)
	if err != nil {
		return err
	}
	result, err := export.YAML(source)
	if err != nil {
		return err
	}
	if in.Bool("json") {
		return in.json(map[string]any{"vhost": source.Live.VHost, "yaml": result.YAML, "notes": result.Notes})
	}
	if !in.outIsTerminal { // there, the file's own comments show them
		for _, note := range result.Notes {
			in.notef("%s", note)
		}
	}
	_, err = in.out.WriteString(result.YAML)
	return err
}

func (in *invocation) definitionsSource(ctx context.Context) (export.Source, error) {
	path := in.String("from")
	input := in.input(ctx)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return export.Source{}, err
		}
		defer file.Close()
		input = file
	}
	source, err := export.ReadDefinitions(input, in.String("vhost"))
	if errors.Is(err, export.ErrWhichVHost) {
		return source, fmt.Errorf("%s: %w; name one with --vhost", path, err)
	} else if err != nil {
		return source, fmt.Errorf("%s: %w", path, err)
	}
	return source, nil
}

func (in *invocation) liveSource(ctx context.Context) (export.Source, error) {
	vhost := in.String("vhost")
	if vhost == "" {
		// The file only supplies a vhost. The default one may be half written by this very command.
		topo, err := in.optionalTopology()
		if _, chosen := in.files(); err != nil && chosen {
			return export.Source{}, err
		} else if topo != nil {
			vhost = topo.VHost
		}
	}
	r, err := reconcile.New(reconcile.Config{URL: in.url(), ManagementURL: in.String("management-url"), VHost: vhost, Logger: in.log})
	if err != nil {
		return export.Source{}, err
	}
	defer r.Close()
	live, err := r.Read(ctx)
	return export.Source{Live: live, NameVHost: vhost != "", LeftOut: []string{"users", "permissions", "shovels and other parameters"}}, err
}

func exportDefinitions(_ context.Context, in *invocation) error {
	topo, err := in.topology()
	if err != nil {
		return err
	}
	// The reconciler settles the vhost as apply would, without a connection.
	r, err := reconcile.New(reconcile.Config{URL: in.url(), Topology: topo, VHost: in.String("vhost")})
	if err != nil {
		return err
	}
	version := in.String("broker-version")
	for _, q := range topo.Objects().Queues {
		if version == "" && !q.External && len(q.ForBroker("4.3").Arguments) < len(q.Arguments) {
			in.notef("RabbitMQ 4.3.2 and later refuse the consumer timeout of the %s queue %s: for those, add --broker-version 4.3.", q.Type, q.Name)
			break
		}
	}
	definitions, err := export.DefinitionsFor(topo, r.VHost(), version)
	_, writeErr := in.out.Write(definitions)
	return cmp.Or(err, writeErr)
}

func exportCelery(_ context.Context, in *invocation) error {
	topo, err := in.topology()
	if err != nil {
		return err
	}
	settings, err := export.Celery(topo)
	if err != nil {
		return err
	}
	if in.Bool("json") {
		return in.json(map[string]string{"python": settings})
	}
	_, err = in.out.WriteString(settings)
	return err
}
