package topology

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Load reads and merges files. A folder stands for the .yaml and .yml files
// directly in it, in the order of their names. ${VAR} in a value is taken from
// the environment.
//
// If the files have mistakes, the error is an [*Error] that lists them all.
func Load(paths ...string) (*Topology, error) {
	return LoadFS(hostFS{}, paths...)
}

// LoadFS is [Load] for a file system such as an embed.FS.
func LoadFS(fsys fs.FS, paths ...string) (*Topology, error) {
	sources, err := readSources(fsys, paths)
	if err != nil {
		return nil, err
	}
	return load(sources).result()
}

// Parse is [Load] for one file in memory. The name appears in messages.
func Parse(name string, data []byte) (*Topology, error) {
	if len(data) > maxSize {
		return nil, tooLarge(name)
	}
	return load([]*source{newSource(name, data)}).result()
}

// hostFS opens paths as the operating system does, absolute ones included.
type hostFS struct{}

func (hostFS) Open(name string) (fs.File, error)     { return os.Open(name) }
func (hostFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

func readSources(fsys fs.FS, paths []string) ([]*source, error) {
	if len(paths) == 0 {
		return nil, errors.New("no topology file was named")
	}
	var sources []*source
	seen, room := map[string]bool{}, maxSize
	for _, p := range paths {
		names, err := listFiles(fsys, p)
		if err != nil {
			return nil, fmt.Errorf("read topology: %w", err)
		}
		for _, name := range names {
			if seen[filepath.Clean(name)] {
				continue
			}
			seen[filepath.Clean(name)] = true
			data, err := readAtMost(fsys, name, room+1)
			if err != nil {
				return nil, fmt.Errorf("read topology: %w", err)
			}
			if room -= len(data); room < 0 {
				return nil, tooLarge(name)
			}
			sources = append(sources, newSource(name, data))
		}
	}
	return sources, nil
}

// ListFiles returns the files that [Load] reads for a path: the path itself, or
// those in that folder.
func ListFiles(path string) ([]string, error) { return listFiles(hostFS{}, path) }

func listFiles(fsys fs.FS, name string) ([]string, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil || !info.IsDir() {
		return []string{name}, err
	}
	entries, err := fs.ReadDir(fsys, name)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		ext := strings.ToLower(path.Ext(e.Name()))
		if (ext == ".yaml" || ext == ".yml") && !e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
			names = append(names, path.Join(filepath.ToSlash(name), e.Name()))
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("the folder %s has no .yaml or .yml file", name)
	}
	return names, nil
}

func readAtMost(fsys fs.FS, name string, limit int) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}

func tooLarge(name string) error {
	return &Error{[]Problem{{
		Position: Position{File: name}, Severity: SeverityError, Rule: ruleLimit,
		Message: fmt.Sprintf("the topology is larger than %d MiB", maxSize>>20),
		Fix:     "check that this is the right file, or split the topology by vhost",
	}}}
}

// loader turns sources into a Topology, and carries on past mistakes so as to
// report them all.
type loader struct {
	report
	topology      *Topology
	values        int                 // counted against maxValues
	objects       int                 // counted against maxObjects
	words         int                 // counted against maxWords
	full          bool                // one of those limits is passed, and decoding stops
	defined       map[string]Position // by kind and name
	misspelt      map[*yaml.Node]bool // the mappings that have an unknown key
	defaults      mapping
	defaultValues int // how many values the defaults add to each queue
	// understood is set if the model holds all that the files say, so that rules
	// about its meaning give no false alarm.
	understood bool
}

func load(sources []*source) *loader {
	t := &Topology{exchanges: map[string]*Exchange{}, queues: map[string]*Queue{}}
	l := &loader{report: report{sources: sources}, topology: t, defined: map[string]Position{}, misspelt: map[*yaml.Node]bool{}}
	var documents []value
	complete := true
	for _, s := range sources {
		t.Files = append(t.Files, s.name)
		roots, ok := l.parse(s)
		documents, complete = append(documents, roots...), complete && ok
	}
	if len(documents) == 0 && complete {
		l.invalid(Position{File: sources[0].name}, ruleSyntax, "the file is empty", "run `amqproute init` for a starter file")
	}
	l.decode(documents)
	l.understood = l.errors == 0
	if complete && !l.full { // otherwise a name may be defined in what was not read
		t.expand()
		l.checkReferences(t)
		l.checkGeneratedNames(t)
		l.checkSettings(t)
	}
	return l
}

func (l *loader) result() (*Topology, error) {
	if l.errors > 0 {
		return nil, &Error{l.sorted()}
	}
	return l.topology, nil
}
