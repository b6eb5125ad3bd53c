// Package manual reads the project's Markdown pages, for the tests that keep
// them true. Its own tests check their YAML, Go, links and paths. Those of
// cmd/amqproute check their command lines.
package manual

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is one Markdown file.
type Page struct {
	Path    string // from the top of the checkout
	Anchors []string
	Blocks  []Snippet // fenced code
	Spans   []Snippet // code in a line of text
	Links   []Snippet // the targets of links and images
}

// Snippet is a piece of a page.
type Snippet struct {
	Place    string // "path:line"
	Language string // of a block
	Text     string
}

// Read returns the pages at root, which is the top of the checkout, and in its docs folder.
func Read(t testing.TB, root string) []Page {
	t.Helper()
	checkout := os.DirFS(root)
	var pages []Page
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := fs.Glob(checkout, pattern)
		if len(paths) == 0 {
			t.Fatalf("no page matches %s in %s (%v)", pattern, root, err)
		}
		for _, path := range paths {
			source, err := fs.ReadFile(checkout, path)
			if err != nil {
				t.Fatal(err)
			}
			pages = append(pages, parse(path, source))
		}
	}
	return pages
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

func parse(path string, source []byte) Page {
	page := Page{Path: path}
	snippet := func(n ast.Node, content []byte) Snippet {
		line := 1 + bytes.Count(source[:max(n.Pos(), 0)], []byte("\n"))
		return Snippet{Place: fmt.Sprintf("%s:%d", path, line), Text: string(content)}
	}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := n.(type) {
		case *ast.Heading: // as GitHub names it
			title := notInAnchor.ReplaceAllString(string(n.Lines().Value(source)), "")
			page.Anchors = append(page.Anchors, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
		case *ast.FencedCodeBlock:
			block := snippet(n, n.Lines().Value(source))
			block.Language = string(n.Language(source))
			page.Blocks = append(page.Blocks, block)
		case *ast.CodeSpan:
			page.Spans = append(page.Spans, snippet(n, spanText(n, source)))
		case *ast.Link:
			page.Links = append(page.Links, snippet(n, n.Destination))
		case *ast.Image:
			page.Links = append(page.Links, snippet(n, n.Destination))
		}
		return ast.WalkContinue, nil
	})
	return page
}

// spanText joins the lines over which a span is wrapped.
func spanText(span *ast.CodeSpan, source []byte) []byte {
	var joined []byte
	for n := span.FirstChild(); n != nil; n = n.NextSibling() {
		if part, ok := n.(*ast.Text); ok {
			joined = append(joined, part.Value(source)...)
		}
	}
	return bytes.ReplaceAll(joined, []byte("\n"), []byte(" "))
}
