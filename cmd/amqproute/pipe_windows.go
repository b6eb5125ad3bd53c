package main

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// awaitRead returns nil once a pipe is empty, which is what flushing one waits for.
func awaitRead(pipe *os.File) error { return pipe.Sync() }

// readerGone reports whether nobody is left to read what is written to a file.
func readerGone(f *os.File) bool {
	var written uint32
	err := windows.WriteFile(windows.Handle(f.Fd()), nil, &written, nil)
	return errors.Is(err, windows.ERROR_NO_DATA) || errors.Is(err, windows.ERROR_BROKEN_PIPE)
}
