package child

import (
	"fmt"
	"os/exec"
	"sync"
)

// A watcher runs a shell script when it is fired or when this process ends.
type watcher struct {
	// fire runs the script, the first time only, and waits for it.
	fire func()
}

// watch starts a watcher whose script sees arg as $1. It has a process group
// of its own, so that Ctrl-C does not end it along with this process.
func watch(script, arg string) (*watcher, error) {
	cmd := exec.Command("/bin/sh", "-c", "read -r _; "+script, "watcher", arg)
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = startInOwnGroup(cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("start a cleanup watcher: %w", err)
	}
	return &watcher{fire: sync.OnceFunc(func() {
		_ = pipe.Close()
		_ = cmd.Wait() // fails when there was nothing left to clean up
	})}, nil
}
