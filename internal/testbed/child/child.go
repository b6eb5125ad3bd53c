// Package child starts processes and makes folders that cannot outlive this
// process, even if it panics or is killed, and finds ports for servers.
//
// Each one has a watcher: a shell that blocks reading a pipe from this
// process. However this process ends, the pipe closes and the shell cleans up.
package child

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
)

// A Process is a running program together with everything that it starts.
type Process struct {
	watcher *watcher
	done    chan struct{}
}

// Start runs cmd in a process group of its own, and waits for it: the caller
// must not.
func Start(cmd *exec.Cmd) (*Process, error) {
	if err := startInOwnGroup(cmd); err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	w, err := watch(`kill -s KILL -- "-$1"`, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	p := &Process{watcher: w, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the outcome stays in cmd.ProcessState
		w.fire()       // at once, before the group's id can be given to another
	}()
	return p, nil
}

// Done is closed once the program has ended. Its cmd.ProcessState is then set.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill sends SIGKILL to the whole group and waits for the program to end. It
// may be called more than once.
func (p *Process) Kill() {
	p.watcher.fire()
	<-p.done
}

// A Dir is a temporary folder. It lasts until Remove, or until this process
// ends or drops its last reference to the Dir.
type Dir struct {
	Path    string
	watcher *watcher
}

// TempDir makes a folder whose name starts with prefix.
func TempDir(prefix string) (*Dir, error) {
	path, err := os.MkdirTemp("", prefix)
	if err != nil {
		return nil, err
	}
	// Unless Remove was called, processes that write here are only now being
	// killed by their own watchers.
	w, err := watch(`[ -d "$1" ] && sleep 1 && rm -rf -- "$1"`, path)
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return &Dir{Path: path, watcher: w}, nil
}

// Remove deletes the folder and all that it holds.
func (d *Dir) Remove() {
	_ = os.RemoveAll(d.Path) // the watcher has a second try
	d.watcher.fire()
}
