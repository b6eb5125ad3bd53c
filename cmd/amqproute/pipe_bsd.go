//go:build unix && !linux

package main

import "golang.org/x/sys/unix"

// unread is not 0 while the reader has bytes to take: macOS gives them as a
// pipe's size. It is not exact, since it also falls to 0 when the reader leaves.
func unread(fd int) (left int, exact bool) {
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFIFO {
		return 0, false
	}
	return int(info.Size), false
}
