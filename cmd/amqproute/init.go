package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

//go:embed starter.yaml
var starter []byte

func initCommand() command {
	return command{
		name:     "init",
		summary:  "write a commented starter file",
		about:    "Writes topology.yaml, or the file that --file names. It never overwrites one.",
		examples: []string{"amqproute init", "amqproute init -f deploy/queues.yaml"},
		run:      runInit,
	}
}

func runInit(_ context.Context, in *invocation) error {
	paths, _ := in.files()
	if len(paths) > 1 {
		return in.usagef("init writes one file, and --file names %d", len(paths))
	}
	path := paths[0]
	if info, err := os.Stat(path); err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]) {
		path = filepath.Join(path, defaultFile)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; name another file with --file", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(starter)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return in.result(map[string]string{"file": path}, "Wrote %s. Edit it, then run 'amqproute apply'.", path)
}
