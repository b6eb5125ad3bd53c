// Package testbed finds and starts the real servers and programs that tests
// run against. Its subpackages hold RabbitMQ and the network faults.
package testbed

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// EnvRequired names the variable that, when not empty, makes a missing server
// or program fail a test instead of skipping it.
const EnvRequired = "AMQPROUTE_TEST_REQUIRED"

var advised sync.Map

// Missing ends a test that lacks something it needs; advice says what, and how
// to get it. The test fails if AMQPROUTE_TEST_REQUIRED is set, and is skipped
// otherwise.
func Missing(t testing.TB, advice string) {
	t.Helper()
	if os.Getenv(EnvRequired) != "" {
		t.Fatal(advice)
	}
	if _, repeated := advised.LoadOrStore(advice, true); !repeated {
		// go test hides all that a passing package prints, so tell the terminal.
		out := os.Stderr
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			defer terminal.Close()
			out = terminal
		}
		fmt.Fprintln(out, "skipping tests:", advice)
	}
	t.Skip(advice)
}
