package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// captureAfter is how long a parent process has to begin reading.
const captureAfter = 2 * time.Second

// leftForLater reports whether the parent process holds the pipe's other end and
// leaves the bytes in it untouched. It then waits for the exit before it reads.
func leftForLater(pipe *os.File, written int) bool {
	for began := time.Now(); time.Since(began) < captureAfter; time.Sleep(time.Since(began) / 4) {
		if left, _ := unread(int(pipe.Fd())); left < written || readerGone(pipe) {
			return false
		}
	}
	own, err := pipe.Stat()
	held, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", os.Getppid()))
	return err == nil && slices.ContainsFunc(held, func(path string) bool {
		link, linkErr := os.Lstat(path) // its mode tells the reading end from the writing one
		file, err := os.Stat(path)
		return linkErr == nil && err == nil && link.Mode()&0o400 != 0 && os.SameFile(file, own)
	})
}

// unread is not 0 while the reader has bytes to take. Unless it is exact, it
// also falls to 0 when the reader leaves, as a socket's does.
func unread(fd int) (left int, exact bool) {
	var info unix.Stat_t
	if unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFSOCK {
		left, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		return left, false
	}
	left, err := unix.IoctlGetInt(fd, unix.TIOCINQ) // FIONREAD
	return left, err == nil
}
