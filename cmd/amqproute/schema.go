package main

import (
	"context"
	"fmt"

	"github.com/amqproute/amqproute/topology"
)

func schemaCommand() command {
	return command{
		name:    "schema",
		summary: "print the file's JSON Schema, for editors",
		about: `Save it beside the file, and begin the file with the line
  # yaml-language-server: $schema=topology.schema.json`,
		examples: []string{"amqproute schema > topology.schema.json"},
		run: func(_ context.Context, in *invocation) error {
			fmt.Fprint(in.out, topology.Schema())
			return nil
		},
	}
}
