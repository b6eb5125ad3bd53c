package main

import (
	"os/exec"
	"syscall"
)

// isolate gives the program a process group of its own, so that Ctrl-C lets it
// finish its message.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
