//go:build !unix

package child

import (
	"errors"
	"os/exec"
)

func startInOwnGroup(*exec.Cmd) error {
	return errors.New("local test servers need Linux or macOS; use Docker or set AMQPROUTE_TEST_URL")
}
