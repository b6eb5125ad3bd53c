package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/amqproute/amqproute/internal/testbed/manual"
)

// scriptLines finds the shell commands in the blocks that hold other text too.
var scriptLines = map[string]*regexp.Regexp{
	"sh":      regexp.MustCompile(`(?s)(.+)`),
	"console": regexp.MustCompile(`(?m)^\$ (.+)`),
	"yaml":    regexp.MustCompile(`(?m)^[ -]*(?:run: )?(amqproute .+)`),
}

func TestCommandLinesInTheManualParse(t *testing.T) { // not parallel: newRoot sets the parser's globals
	for _, wrong := range []string{"amqproute aply", "amqproute apply --force", "amqproute dead list", "amqproute consume q --idle soon"} {
		if parseCommandLine(t, strings.Fields(wrong), true) == nil {
			t.Errorf("%q passed", wrong)
		}
	}
	checked := 0
	check := func(place, script string, whole bool) {
		for _, args := range commandLines(t, place, script) {
			checked++
			if err := parseCommandLine(t, args, whole); err != nil {
				t.Errorf("%s: %s: %v", place, strings.Join(args, " "), err)
			}
		}
	}
	for _, page := range manual.Read(t, "../..") {
		for _, block := range page.Blocks {
			if pattern, ok := scriptLines[block.Language]; ok {
				for _, match := range pattern.FindAllStringSubmatch(block.Text, -1) {
					check(block.Place, match[1], true)
				}
			}
		}
		for _, span := range page.Spans {
			if strings.HasPrefix(span.Text, "amqproute ") && !strings.Contains(span.Text, "COMMAND") {
				check(span.Place, span.Text, false)
			}
		}
	}
	if checked == 0 {
		t.Error("found no command lines")
	}
}

// commandLines returns the words of each call of amqproute in a shell script.
func commandLines(t *testing.T, place, script string) (lines [][]string) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), place)
	if err != nil {
		t.Fatal(err)
	}
	variables := &expand.Config{Env: expand.FuncEnviron(func(string) string { return "value" })}
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "amqproute" {
			args, err := expand.Fields(variables, call.Args...)
			if err != nil {
				t.Fatalf("%s: %v", place, err)
			}
			lines = append(lines, args)
		}
	}
	return lines
}

// parseCommandLine goes as far as running the command. A line that is not whole
// only mentions one, and may lack its arguments.
func parseCommandLine(t *testing.T, args []string, whole bool) error {
	t.Helper()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	root := newRoot(newConsole(null, null, null))
	for pending := slices.Clone(root.Commands); len(pending) > 0; pending = append(pending[1:], pending[0].Commands...) {
		pending[0].Action = func(_ context.Context, cmd *cli.Command) error {
			if problem := argumentProblem(cmd.ArgsUsage, cmd.Args().Slice()); problem != "" && (whole || cmd.Args().Present()) {
				return errors.New(problem)
			}
			return nil
		}
	}
	return root.Run(t.Context(), args)
}
