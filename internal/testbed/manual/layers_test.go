package manual_test

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestImportsPointDownTheArchitectureTable(t *testing.T) {
	t.Parallel()
	const module = "github.com/amqproute/amqproute/"
	rows := packageRows(t)
	rowOf := func(pkg string) int { // a package that is not listed goes with the folder above it
		for pkg != "." && rows[pkg] == 0 {
			pkg = path.Dir(pkg)
		}
		return rows[pkg]
	}
	beside := regexp.MustCompile(`^(brokertest|examples|integration|internal/testbed)\b`)

	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list found nothing: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		pkg, imports, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		if beside.MatchString(pkg) {
			continue
		}
		if rowOf(pkg) == 0 {
			t.Errorf("the table lacks %s", pkg)
		}
		for imported := range strings.FieldsSeq(imports) {
			if ours, ok := strings.CutPrefix(imported, module); ok && rowOf(ours) < rowOf(pkg) {
				t.Errorf("%s imports %s, which is not below it", pkg, ours)
			}
		}
	}
}

// packageRows numbers the packages in the table by their rows, the top one lowest.
func packageRows(t *testing.T) map[string]int {
	t.Helper()
	page, err := os.ReadFile(root + "/docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Packages | Job |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]int{}
	for i, row := range strings.Split(table, "\n") {
		names, _, _ := strings.Cut(strings.TrimPrefix(row, "|"), "|")
		for name := range strings.SplitSeq(names, ",") {
			rows[strings.Trim(name, " `")] = i + 1
		}
	}
	return rows
}
