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
	"strconv"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/internal/testbed/manual"
)

// The Go blocks of a page are checked as one function, in which each block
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
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)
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

// check returns the type errors in blocks, apart from names that go unused.
func (c *goChecker) check(t *testing.T, blocks []manual.Snippet) (problems []error) {
	t.Helper()
	var functions, statements, closing strings.Builder
	for _, block := range blocks {
		placed := fmt.Sprintf("\n//line %s\n\n%s", block.Place, block.Text)
		if strings.HasPrefix(block.Text, "func ") {
			functions.WriteString(placed)
		} else {
			statements.WriteString("{" + placed)
			closing.WriteString("}")
		}
	}
	file := c.parse(t, c.context+functions.String()+"\nfunc _() {"+statements.String()+closing.String()+"}")
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if !strings.Contains(err.Error(), " and not used") {
			problems = append(problems, err)
		}
	}}
	_, _ = config.Check("manual", c.files, []*ast.File{file}, nil) // its errors are in problems
	return problems
}

var qualifiedName = regexp.MustCompile(`^\*?([a-z]+)\.([A-Z]\w*)`)

// declares reports false for text that begins like topology.Load, and names nothing in that package.
func (c *goChecker) declares(text string) bool {
	match := qualifiedName.FindStringSubmatch(text)
	return match == nil || c.packages[match[1]] == nil || c.packages[match[1]].Scope().Lookup(match[2]) != nil
}
