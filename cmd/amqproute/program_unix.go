//go:build unix

package main

import (
	"os/exec"
	"syscall"
)

// isolate gives the program a process group of its own. So Ctrl-C lets it
// finish its message, and cancelling it kills its children too.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
