package topology_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The list names what may be linked, so that it also catches a heavy dependency
// that nobody has thought of: Redis, Docker, Graphviz, Prometheus, a CLI library.
func TestCorePackagesLinkLittle(t *testing.T) {
	t.Parallel()
	allowed := []string{
		"github.com/agnivade/levenshtein",
		"github.com/amqproute/amqproute",
		"github.com/dlclark/regexp2/v2",
		"github.com/netresearch/go-cron",
		"github.com/rabbitmq/amqp091-go",
		"go.yaml.in/yaml/v3",
		"golang.org/x/sync",
		"golang.org/x/text",
		"golang.org/x/time",
	}
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}",
		"../routing", ".", "../publisher", "../consumer").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	linked := slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	if !slices.Contains(linked, "github.com/rabbitmq/amqp091-go") {
		t.Fatalf("go list did not follow the imports: %v", linked)
	}
	for _, module := range linked {
		if !slices.Contains(allowed, module) {
			t.Errorf("a program that only publishes and consumes would link %s", module)
		}
	}
}
