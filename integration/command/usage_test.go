package command_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/integration/clitest"
)

// subcommands reads the names that a help text lists.
func subcommands(help string) []string {
	_, list, _ := strings.Cut(help, "\nCommands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	var names []string
	for line := range strings.Lines(list) {
		names = append(names, strings.Fields(line)[0])
	}
	return names
}

func TestEveryHelpHasAnExample(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, "AMQPROUTE_URL=amqp://app:hunter2@localhost/")
	var visit func(path ...string)
	visit = func(path ...string) {
		help := sh.Run(append(path, "--help")...).OK("\nExamples:\n").Stdout
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		if name := strings.Join(path, " "); !strings.Contains(examples, "amqproute "+name) {
			t.Errorf("no example runs %q:\n%s", name, help)
		}
		if strings.Contains(help, "hunter2") {
			t.Errorf("help shows the password:\n%s", help)
		}
		for _, sub := range subcommands(help) {
			if len(path) == 0 || path[0] != "completion" {
				visit(append(path[:len(path):len(path)], sub)...)
			}
		}
	}
	visit()
	sh.Run().OK("Commands:", "init")
	sh.Run("help", "init").OK("amqproute init -f")
	sh.Run("init", "extra", "--help").OK("amqproute init -f")
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Run("--version").OK("amqproute version ")
	for _, shell := range []string{"bash", "zsh", "fish", "pwsh"} {
		sh.Run("completion", shell).OK("--generate-shell-completion")
	}
	sh.Run("--generate-shell-completion").OK("init")
}

func TestMistakesInTheCommandLine(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	sh.Run("int").Fails(`unknown command "int"`, "init")
	sh.Run("init", "--jsno").Fails("unknown flag --jsno (did you mean --json?)", "amqproute init --help")
	sh.Run("init", "--json", "false").Fails(`{"error":"unexpected argument \"false\"`)
	sh.Run("init", "--log-level", "loud").Fails("debug, info, warn or error")
	if r := sh.Run("init", "amqp://app:hunter2@localhost/").Fails("unexpected argument"); strings.Contains(r.Stderr, "hunter2") {
		t.Errorf("the password is shown: %v", r)
	}
}

func TestInitNeverOverwrites(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	path := sh.Write("topology.yaml", "mine")
	sh.Run("init").Fails("topology.yaml already exists")
	if got, _ := os.ReadFile(path); string(got) != "mine" {
		t.Errorf("the file now holds %q", got)
	}
}

func TestSharedFlagsGoAnywhere(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t)
	for file, args := range map[string][]string{
		"a,b.yaml":        {"-f", "a,b.yaml", "--json", "init"},
		"deploy/c.yaml":   {"--json", "init", "--file=deploy/c.yaml"},
		"d/topology.yaml": {"init", "-f", "d/", "--json"},
	} {
		got := clitest.JSON[map[string]string](sh.Run(args...).OK())
		if _, err := os.Stat(filepath.Join(sh.Dir, file)); err != nil || got["file"] != file {
			t.Errorf("%q printed %v: %v", args, got, err)
		}
	}
}
