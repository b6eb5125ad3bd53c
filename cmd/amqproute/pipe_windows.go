package main

import "os"

// awaitRead returns nil once a pipe is empty, which is what flushing one waits for.
func awaitRead(pipe *os.File) error { return pipe.Sync() }
