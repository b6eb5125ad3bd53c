//go:build unix

package main

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// awaitRead returns nil once a pipe or socket is empty, and EPIPE if its reader
// left before. No event tells of the former, so it looks ever more rarely.
func awaitRead(pipe *os.File) error {
	fd := int(pipe.Fd())
	for began := time.Now(); ; {
		left, exact := unread(fd)
		if left == 0 && exact {
			return nil
		}
		events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(events, 0) // a failure leaves Revents empty
		if events[0].Revents&(unix.POLLERR|unix.POLLHUP|unix.POLLNVAL) != 0 {
			if left, exact = unread(fd); left == 0 && exact {
				return nil
			}
			return &os.PathError{Op: "write", Path: pipe.Name(), Err: syscall.EPIPE}
		}
		if left == 0 {
			return nil
		}
		// The runtime's timers would make each of these a millisecond.
		pause := unix.NsecToTimeval(int64(min(time.Since(began)/4+time.Microsecond, 20*time.Millisecond)))
		_, _ = unix.Select(0, nil, nil, nil, &pause)
	}
}
