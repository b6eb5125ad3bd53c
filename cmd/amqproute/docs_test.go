package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheDocsNameEveryCommandAndFlag(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	var index string
	var all strings.Builder
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		if all.Write(text); filepath.Base(page) == "commands.md" {
			index = string(text)
		}
	}
	var visit func(path string, c command)
	visit = func(path string, c command) {
		names := []string{c.name}
		for _, flag := range c.flags {
			names = append(names, dashed(flag.Names()[0]))
		}
		for _, name := range names {
			if !regexp.MustCompile("[` ]" + name + `[^\w-]`).MatchString(all.String()) {
				t.Errorf("%s: no page under docs names %s", path, name)
			}
		}
		for _, sub := range c.subcommands {
			visit(path+" "+sub.name, sub)
		}
	}
	visit("amqproute", command{name: "amqproute", flags: sharedFlags(), subcommands: commands()})
	for _, c := range commands() {
		if !strings.Contains(index, "| [`"+c.name+"`](") {
			t.Errorf("the table in docs/commands.md lacks %s", c.name)
		}
	}
}
