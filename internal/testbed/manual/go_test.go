package manual_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/internal/testbed/manual"
)

// The Go excerpts of a page are checked as one function, in which each block
// sees the names of those before it and of testdata/context.go.
func TestGoMatchesThePackages(t *testing.T) {
	t.Parallel()
	c := newGoChecker(t)
	if problems := c.check(t, []manual.Snippet{{Place: "wrong.md:1", Text: "publisher.New(url)\n"}}); len(problems) == 0 {
		t.Fatal("a wrong call passed")
	}
	checked := 0
	for _, page := range manual.Read(t, root) {
		var blocks []manual.Snippet
		for _, block := range page.Blocks {
			if block.Language == "go" {
				blocks = append(blocks, block)
			}
		}
		checked += len(blocks)
		for _, problem := range c.check(t, blocks) {
			t.Error(problem)
		}
		for _, span := range page.Spans {
			if !c.declares(span.Text) {
				t.Errorf("%s: there is no %s", span.Place, span.Text)
			}
		}
	}
	if checked == 0 {
		t.Error("found no Go blocks")
	}
}

type goChecker struct {
	context  string
	files    *token.FileSet
	importer types.Importer
	packages map[string]*types.Package // those that the context imports, by name
}

func newGoChecker(t *testing.T) *goChecker {
	t.Helper()
	context, err := os.ReadFile("testdata/context.go")
	if err != nil {
		t.Fatal(err)
	}
	c := &goChecker{context: string(context), files: token.NewFileSet(), packages: map[string]*types.Package{}}
	var paths []string
	for _, spec := range c.parse(t, c.context).Imports {
		path, _ := strconv.Unquote(spec.Path.Value)
		paths = append(paths, path)
	}
	exports := compile(t, paths)
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range paths {
		pkg, err := c.importer.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		c.packages[pkg.Name()] = pkg
	}
	return c
}

// compile returns the file that holds each package's compiled declarations.
func compile(t *testing.T, paths []string) map[string]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	return exports
}

func (c *goChecker) parse(t *testing.T, source string) *ast.File {
	t.Helper()
	file, err := parser.ParseFile(c.files, "context.go", source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// check returns the type errors in blocks. Only a whole program must use all that it declares.
func (c *goChecker) check(t *testing.T, blocks []manual.Snippet) (problems []error) {
	t.Helper()
	var functions, statements, closing strings.Builder
	for _, block := range blocks {
		placed := fmt.Sprintf("\n//line %s\n\n%s", block.Place, block.Text)
		switch first, _, _ := strings.Cut(block.Text, " "); first {
		case "package":
			problems = append(problems, c.typeErrors(t, placed)...)
		case "func":
			functions.WriteString(placed)
		default:
			statements.WriteString("{" + placed)
			closing.WriteString("}")
		}
	}
	excerpts := c.typeErrors(t, c.context+functions.String()+"\nfunc _() {"+statements.String()+closing.String()+"}")
	unused := func(err error) bool { return strings.Contains(err.Error(), " and not used") }
	return append(problems, slices.DeleteFunc(excerpts, unused)...)
}

func (c *goChecker) typeErrors(t *testing.T, source string) (all []error) {
	t.Helper()
	config := types.Config{Importer: c.importer, Error: func(err error) { all = append(all, err) }}
	_, _ = config.Check("manual", c.files, []*ast.File{c.parse(t, source)}, nil) // it returns the first of all
	return all
}

var qualifiedName = regexp.MustCompile(`^\*?([a-z]+)\.([A-Z]\w*)`)

// declares reports false for text that begins like topology.Load, and names nothing in that package.
func (c *goChecker) declares(text string) bool {
	match := qualifiedName.FindStringSubmatch(text)
	return match == nil || c.packages[match[1]] == nil || c.packages[match[1]].Scope().Lookup(match[2]) != nil
}
