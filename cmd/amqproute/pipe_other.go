//go:build !linux

package main

import "os"

// leftForLater is false where there is no way to see who holds a pipe's other end.
func leftForLater(*os.File, int) bool { return false }
