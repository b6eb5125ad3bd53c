package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

// A command describes one command, or a group of them.
type command struct {
	name    string
	summary string // one line, in lower case, for the list of commands
	// args names the positional arguments, and so decides how many are taken:
	// "QUEUE" is required, "[TASK]" is optional, and "..." allows any more.
	args     string
	about    string   // the paragraphs of its help, wrapped at 78 columns
	examples []string // whole shell lines; at least one
	flags    []cli.Flag
	// verbose is for services, whose log is their output: it starts at info.
	verbose bool
	// run does the work. Its context ends at the first SIGINT or SIGTERM.
	run         func(context.Context, *invocation) error
	subcommands []command
}

// An invocation is one run of a command: its flags, arguments and streams.
type invocation struct {
	*cli.Command
	*console
	log *slog.Logger
}

// usagef returns an error for a mistake in the command line.
func (in *invocation) usagef(format string, a ...any) error {
	return usageError(in.Command, fmt.Sprintf(format, a...))
}

// afterDashes reports whether args, the last arguments, stand after "--".
func (in *invocation) afterDashes(args []string) bool {
	return slices.Contains(os.Args[:len(os.Args)-len(args)], "--")
}

// urlLogin matches the credentials of a URL that was typed in the wrong place.
var urlLogin = regexp.MustCompile(`://.*@`)

func usageError(cmd *cli.Command, problem string) error {
	return fmt.Errorf("%s; see '%s --help'", urlLogin.ReplaceAllString(problem, "://***@"), cmd.FullName())
}

func newRoot(con *console) *cli.Command {
	setUpHelp()
	root := command{
		name:    "amqproute",
		summary: "route, retry and operate RabbitMQ messages from one YAML file",
		examples: []string{
			"amqproute init && amqproute apply",
			"amqproute publish mail.welcome --body hello",
			"amqproute consume mail --count 1",
		},
		flags:       sharedFlags(),
		subcommands: commands(),
	}.build(con)
	root.HideHelpCommand = false // only here: below, "help" may be a queue's name
	root.Version = buildVersion()
	root.Writer = con.out
	root.ErrWriter = con
	root.ExitErrHandler = func(context.Context, *cli.Command, error) {} // main decides
	root.EnableShellCompletion = true
	root.ConfigureShellCompletionCommand = func(completion *cli.Command) {
		command{
			name:     "completion",
			summary:  "print a completion script for bash, zsh, fish or pwsh",
			examples: []string{"source <(amqproute completion bash)", "amqproute completion fish | source"},
		}.describe(completion, con)
	}
	return root
}

func (c command) build(con *console) *cli.Command {
	cmd := &cli.Command{Flags: c.flags}
	c.describe(cmd, con)
	for _, sub := range c.subcommands {
		cmd.Commands = append(cmd.Commands, sub.build(con))
	}
	return cmd
}

func (c command) describe(cmd *cli.Command, con *console) {
	cmd.Name, cmd.Usage, cmd.ArgsUsage, cmd.Description = c.name, c.summary, c.args, c.about
	cmd.Metadata = map[string]any{"examples": c.examples}
	cmd.Hidden = false
	cmd.HideHelpCommand = true
	cmd.DisableSliceFlagSeparator = true // a comma in a header or a path is data
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		con.asJSON.Store(cmd.Bool("json"))
		return usageError(cmd, flagProblem(cmd, err))
	}
	cmd.CommandNotFound = func(_ context.Context, cmd *cli.Command, _ string) {
		_ = cli.ShowSubcommandHelp(cmd) // as in "consume mail --help"; it cannot fail
	}
	cmd.Action = func(ctx context.Context, cmd *cli.Command) error {
		con.asJSON.Store(cmd.Bool("json"))
		if c.run == nil {
			return chooseCommand(cmd)
		}
		if problem := argumentProblem(c.args, cmd.Args().Slice()); problem != "" {
			return usageError(cmd, problem)
		}
		level := cmd.String("log-level")
		if c.verbose && (level == "" || !cmd.IsSet("log-level")) {
			level = "info"
		}
		log, err := con.newLogger(level)
		if err != nil {
			return usageError(cmd, err.Error())
		}
		return c.run(ctx, &invocation{Command: cmd, console: con, log: log})
	}
}

// chooseCommand answers a group that was run without one of its commands.
func chooseCommand(group *cli.Command) error {
	var names []string
	for _, sub := range group.VisibleCommands() {
		names = append(names, sub.Name)
	}
	choices := "choose from " + strings.Join(names, ", ")
	switch {
	case group.Args().Present():
		return usageError(group, fmt.Sprintf("unknown command %q: %s", group.Args().First(), choices))
	case group == group.Root():
		return cli.ShowRootCommandHelp(group)
	default:
		return usageError(group, "missing command: "+choices)
	}
}

// argumentProblem compares the arguments given with a command's args line.
func argumentProblem(spec string, given []string) string {
	required, _, _ := strings.Cut(spec, "[")
	if names := strings.Fields(required); len(given) < len(names) {
		return "missing " + strings.TrimSuffix(names[len(given)], "...")
	}
	if most := len(strings.Fields(spec)); len(given) > most && !strings.Contains(spec, "...") {
		return fmt.Sprintf("unexpected argument %q", given[most])
	}
	return ""
}

// singleDash matches the parser's way of naming a long flag.
var singleDash = regexp.MustCompile(` for flag -([\w-]{2,}): `)

// flagProblem rewords the parser's complaint about a flag.
func flagProblem(cmd *cli.Command, err error) string {
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return singleDash.ReplaceAllString(err.Error(), " for --$1: ")
	}
	problem := "unknown flag " + dashed(name)
	flags := append(cmd.VisibleFlags(), cmd.VisiblePersistentFlags()...)
	near := cli.SuggestFlag(flags, name, true)
	if len(name) > 2 && strings.HasPrefix(near, "--"+name[:1]) {
		problem += " (did you mean " + near + "?)"
	}
	return problem
}
