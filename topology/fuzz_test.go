package topology_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/amqproute/amqproute/topology"
)

func FuzzParse(f *testing.F) {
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
		topo, err := topology.Parse("f.yaml", data)
		if err == nil {
			for _, q := range topo.Objects().Queues {
				if q.Name == "" || len(q.Name) > 255 && !strings.Contains(string(data), "ignore") {
					t.Errorf("a queue is named %q", q.Name)
				}
			}
			return
		}
		problems, ok := errors.AsType[*topology.Error](err)
		if !ok || len(problems.Problems) == 0 {
			t.Fatalf("an error without problems: %v", err)
		}
		for _, p := range problems.Problems {
			if p.File != "f.yaml" || p.Fix == "" || strings.ContainsFunc(p.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("a problem lacks a place or a fix, or is not printable: %q", p)
			}
		}
	})
}
