package topology_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/topology"
)

var update = flag.Bool("update", false, "rewrite the .out files in testdata")

// golden runs each YAML file or folder in a folder of testdata, and compares
// the result with the .out file beside it.
func golden(t *testing.T, folder string, run func(t *testing.T, folder, name string) string) {
	t.Helper()
	folder = filepath.Join("testdata", folder)
	entries, err := os.ReadDir(folder)
	if err != nil || len(entries) == 0 {
		t.Fatalf("no cases in %s: %v", folder, err)
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".out" {
			continue
		}
		t.Run(e.Name(), func(t *testing.T) {
			t.Parallel()
			got, out := run(t, folder, e.Name())+"\n", filepath.Join(folder, strings.TrimSuffix(e.Name(), ".yaml")+".out")
			if *update {
				if err := os.WriteFile(out, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(out); err != nil || got != string(want) {
				t.Errorf("the result is not that in %s (%v); if it is right, run with -update:\n%s", out, err, got)
			}
		})
	}
}

func TestMistakes(t *testing.T) {
	t.Parallel()
	golden(t, "load", func(_ *testing.T, folder, name string) string {
		_, err := topology.LoadFS(os.DirFS(folder), name)
		return fmt.Sprint(err)
	})
}
