package manual_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"go.yaml.in/yaml/v3"

	"github.com/amqproute/amqproute/internal/testbed/manual"
	"github.com/amqproute/amqproute/topology"
)

const root = "../../.."

func exists(name string) bool {
	_, err := os.Stat(filepath.Join(root, name))
	return err == nil
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages := manual.Read(t, root)
	anchors := map[string][]string{}
	for _, page := range pages {
		anchors[page.Path] = page.Anchors
	}
	inReadme := map[string]bool{"README.md": true}
	for _, page := range pages {
		for _, link := range page.Links {
			if strings.Contains(link.Text, "://") {
				continue
			}
			target := page.Path
			file, anchor, _ := strings.Cut(link.Text, "#")
			if file != "" {
				target = path.Join(path.Dir(page.Path), file)
			}
			if !exists(target) || anchor != "" && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s: the link to %s leads nowhere", link.Place, link.Text)
			}
			inReadme[target] = inReadme[target] || page.Path == "README.md"
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page.Path, "docs/") && !inReadme[page.Path] {
			t.Errorf("the README has no link to %s", page.Path)
		}
	}
}

// A span is taken for a path if it names a Go file, or begins with one of the checkout's folders.
func TestNamedFilesExist(t *testing.T) {
	t.Parallel()
	pathShape := regexp.MustCompile(`^(\.?[a-z]+)/[\w./-]*$`)
	built := []string{"bin", "dist", ".tools"}
	checked := 0
	for _, page := range manual.Read(t, root) {
		for _, span := range page.Spans {
			match := pathShape.FindStringSubmatch(span.Text)
			if match == nil || slices.Contains(built, match[1]) || !exists(match[1]) && path.Ext(span.Text) != ".go" {
				continue
			}
			if checked++; !exists(span.Text) {
				t.Errorf("%s: there is no %s", span.Place, span.Text)
			}
		}
	}
	if checked == 0 {
		t.Error("found no paths")
	}
}

// A block with a version is a whole file, and passes check --strict. Any other
// is an excerpt, and loads. One with jobs is a CI workflow, and is only YAML.
func TestYAMLBlocksLoad(t *testing.T) {
	t.Parallel()
	wholeFiles := 0
	for _, page := range manual.Read(t, root) {
		for _, block := range page.Blocks {
			if block.Language != "yaml" {
				continue
			}
			var keys map[string]any
			if err := yaml.Unmarshal([]byte(block.Text), &keys); err != nil {
				t.Errorf("%s: %v", block.Place, err)
				continue
			}
			switch {
			case keys["jobs"] != nil:
			case keys["version"] != nil:
				wholeFiles++
				checkStrictly(t, block)
			default:
				if _, err := topology.Parse("block.yaml", []byte(block.Text)); err != nil {
					t.Errorf("%s: %v", block.Place, err)
				}
			}
		}
	}
	if wholeFiles == 0 {
		t.Error("found no topology files")
	}
}

func checkStrictly(t *testing.T, block manual.Snippet) {
	t.Helper()
	report, err := topology.CheckFS(fstest.MapFS{"block.yaml": {Data: []byte(block.Text)}}, topology.CheckOptions{}, "block.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, problem := range report.Problems {
		t.Errorf("%s: %v", block.Place, problem)
	}
}
