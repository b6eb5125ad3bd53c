package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// url is the broker's address. An empty variable counts as unset.
func (in *invocation) url() string { return cmp.Or(in.String("url"), defaultURL) }

var errNoFile = fmt.Errorf("there is no %s here: name a file with --file, or write one with 'amqproute init'", defaultFile)

// topology loads the files that --file names.
func (in *invocation) topology() (*topology.Topology, error) {
	if in.hasNoFile() {
		return nil, errNoFile
	}
	paths, _ := in.files()
	return topology.Load(paths...)
}

// optionalTopology is for commands that can do without a file. It returns nil
// if none was named and the default one is absent.
func (in *invocation) optionalTopology() (*topology.Topology, error) {
	if in.hasNoFile() {
		return nil, nil
	}
	return in.topology()
}

func (in *invocation) hasNoFile() bool {
	_, chosen := in.files()
	_, err := os.Stat(defaultFile)
	return !chosen && errors.Is(err, fs.ErrNotExist)
}

// durationFlag takes a duration as the file spells it, days included. A
// fallback of "" stands for 0. Read it with [invocation.duration].
func durationFlag(name, fallback, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: fallback, Usage: usage, Validator: func(text string) error {
		_, err := topology.ParseDuration(text)
		return err
	}}
}

func (in *invocation) duration(name string) time.Duration {
	d, _ := topology.ParseDuration(cmp.Or(in.String(name), "0")) // the flag has checked it
	return d
}

// countFlag takes a number from 1 up, and is 0 when absent.
func countFlag(name, usage string) cli.Flag {
	return &cli.IntFlag{Name: name, Usage: usage, Config: cli.IntegerConfig{Base: 10}, Validator: func(n int) error {
		if n < 1 {
			return errors.New("it must be 1 or more")
		}
		return nil
	}}
}

// choiceFlag takes one of the choices, in any case, and by default the first.
// Read it with [invocation.choice].
func choiceFlag(name, usage string, choices ...string) cli.Flag {
	list := strings.Join(choices[:len(choices)-1], ", ") + " or " + choices[len(choices)-1]
	return &cli.StringFlag{Name: name, Value: choices[0], Usage: usage + ": " + list, Validator: func(text string) error {
		if !slices.Contains(choices, strings.ToLower(text)) {
			return errors.New("choose " + list)
		}
		return nil
	}}
}

func (in *invocation) choice(name string) string { return strings.ToLower(in.String(name)) }

// headerFlag is read with [invocation.headers].
func headerFlag() cli.Flag {
	return &cli.StringSliceFlag{
		Name: "header", Aliases: []string{"H"},
		Usage: "a header as `NAME=TEXT`, or NAME:=JSON for other types; repeatable",
	}
}

func (in *invocation) headers() (map[string]any, error) {
	headers := map[string]any{}
	for _, pair := range in.StringSlice("header") {
		name, text, found := strings.Cut(pair, "=")
		name, typed := strings.CutSuffix(name, ":")
		if !found || name == "" {
			return nil, in.usagef("--header takes NAME=TEXT or NAME:=JSON, not %q", pair)
		}
		if _, repeated := headers[name]; repeated {
			return nil, in.usagef("header %q is given twice", name)
		}
		headers[name] = text
		if typed {
			var parsed management.Table
			if !json.Valid([]byte(text)) || json.Unmarshal([]byte(`{"value":`+text+`}`), &parsed) != nil {
				return nil, in.usagef("header %q has := and so takes JSON, not %q", name, text)
			}
			headers[name] = parsed["value"]
		}
	}
	return headers, nil
}

// destination reads the two ways to address a message: a TASK argument, or
// --exchange with --key. Exactly one of task and exchange is set.
func (in *invocation) destination() (task, exchange, key string, err error) {
	task, exchange, key = in.Args().First(), in.String("exchange"), in.String("key")
	switch {
	case task != "" && (in.IsSet("exchange") || in.IsSet("key")):
		err = in.usagef("give a TASK or --exchange and --key, not both")
	case task == "" && exchange == "":
		err = in.usagef("missing TASK or --exchange")
	}
	return task, exchange, key, err
}
