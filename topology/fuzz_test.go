package topology_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/amqproute/amqproute/topology"
)

func FuzzCheck(f *testing.F) {
	seeds, _ := filepath.Glob("testdata/*/*.yaml")
	for _, path := range append(seeds, "../examples/topology.yaml") {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Add([]byte("x-a: &a {ttl: 1s}\nqueues: {q: {<<: [*a, *a], [x]: y}}\n---\ndefaults: *a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		report, err := topology.CheckFS(fstest.MapFS{"f.yaml": {Data: data}}, topology.CheckOptions{}, "f.yaml")
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range report.Problems {
			if p.File != "f.yaml" || p.Fix == "" || strings.ContainsFunc(p.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("a problem lacks a place or a fix, or is not printable: %q", p)
			}
		}
		topo, err := topology.Parse("f.yaml", data)
		if err != nil {
			if report.Errors == 0 {
				t.Errorf("check passes a file that does not load: %v", err)
			}
			return
		}
		for _, test := range topo.Tests {
			if e, err := topo.ExplainTask(test.Task, test.Headers); err == nil && len(e.Lines()) == 0 {
				t.Errorf("task %q has no explanation", test.Task)
			}
		}
	})
}
