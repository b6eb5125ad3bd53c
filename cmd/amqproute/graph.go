package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/topology/graph"
)

var graphFormats = map[string]func(*graph.Graph) string{
	"text":    (*graph.Graph).Tree,
	"mermaid": (*graph.Graph).Mermaid,
	"dot":     (*graph.Graph).DOT,
	"svg":     (*graph.Graph).SVG,
}

func graphCommand() command {
	return command{
		name:    "graph",
		args:    "[QUEUE...]",
		summary: "draw the topology",
		about: "With queue names, draws only those and what leads to them. Needs no broker and\n" +
			"no Graphviz. --json gives the nodes and edges.",
		examples: []string{
			"amqproute graph",
			"amqproute graph --format svg > topology.svg",
			"amqproute graph mail --format mermaid --generated",
		},
		flags: []cli.Flag{
			choiceFlag("format", "draw as `FORMAT`", "text", "mermaid", "dot", "svg"),
			&cli.BoolFlag{Name: "generated", Usage: "also draw retry queues, dead queues and the delay ladder"},
		},
		run: runGraph,
	}
}

func runGraph(_ context.Context, in *invocation) error {
	if in.Bool("json") && in.IsSet("format") {
		return in.usagef("give --json or --format, not both")
	}
	topo, err := in.topology()
	if err != nil {
		return err
	}
	g := graph.New(topo, graph.Options{Generated: in.Bool("generated")})
	if names := in.Args().Slice(); len(names) > 0 {
		for _, name := range names {
			if _, ok := topo.Queue(name); !ok {
				return fmt.Errorf("the topology has no queue %q", name)
			}
		}
		g = g.Focus(func(n graph.Node) bool { return slices.Contains(names, n.Queue) })
	}
	if in.Bool("json") {
		return in.json(g)
	}
	_, err = in.out.WriteString(graphFormats[in.choice("format")](g))
	return err
}
