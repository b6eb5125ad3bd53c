//go:build unix

package main

import (
	"os"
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
		if readerGone(pipe) {
			if left, exact = unread(fd); left == 0 && exact {
				return nil
			}
			return closedPipe(pipe)
		}
		if left == 0 {
			return nil
		}
		// The runtime's timers would make each of these a millisecond.
		pause := unix.NsecToTimeval(int64(min(time.Since(began)/4+time.Microsecond, 20*time.Millisecond)))
		_, _ = unix.Select(0, nil, nil, nil, &pause)
	}
}

// readerGone reports whether nobody is left to read what is written to a file.
func readerGone(f *os.File) bool {
	events := []unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLOUT}}
	_, _ = unix.Poll(events, 0) // a failure leaves Revents empty
	return events[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
