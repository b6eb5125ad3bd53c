package main

import "golang.org/x/sys/unix"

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
