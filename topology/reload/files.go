package reload

import (
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"

	"github.com/amqproute/amqproute/topology"
)

// fingerprint describes the files that the paths lead to at one moment. Links
// are followed, so a link that is swapped shows as another file.
type fingerprint map[string]fs.FileInfo

// look leaves out what is missing or unreadable, which loading then reports.
func look(paths []string) fingerprint {
	found := fingerprint{}
	for _, path := range paths {
		names, _ := topology.ListFiles(path)
		for _, name := range names {
			if info, err := os.Stat(name); err == nil {
				found[name] = info
			}
		}
	}
	return found
}

func (f fingerprint) equal(other fingerprint) bool {
	return maps.EqualFunc(f, other, func(a, b fs.FileInfo) bool {
		return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
	})
}

// readOnce reports whether a path is a pipe or the like, which has no second version.
func (f fingerprint) readOnce() bool {
	for _, info := range f {
		if !info.Mode().IsRegular() {
			return true
		}
	}
	return false
}

// notifier wakes the watcher early. It watches folders, since editors and
// Kubernetes replace a file rather than write to it. Without one, polling remains.
type notifier struct{ watcher *fsnotify.Watcher }

func newNotifier(log *slog.Logger) notifier {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		log.Info("no file notifications; polling the topology instead", "error", err)
	}
	return notifier{watcher}
}

// watch follows the folders in which the paths are, and in which their links end.
func (n notifier) watch(paths []string) {
	if n.watcher == nil {
		return
	}
	var folders []string
	for _, name := range slices.AppendSeq(slices.Clone(paths), maps.Keys(look(paths))) {
		folders = append(folders, filepath.Dir(name))
		if target, err := filepath.EvalSymlinks(name); err == nil {
			folders = append(folders, filepath.Dir(target))
		}
	}
	for _, old := range n.watcher.WatchList() {
		if !slices.Contains(folders, old) {
			_ = n.watcher.Remove(old)
		}
	}
	slices.Sort(folders)
	for _, folder := range slices.Compact(folders) {
		_ = n.watcher.Add(folder) // polling covers a folder that cannot be watched
	}
}

func (n notifier) events() <-chan fsnotify.Event {
	if n.watcher == nil {
		return nil
	}
	return n.watcher.Events
}

func (n notifier) errors() <-chan error {
	if n.watcher == nil {
		return nil
	}
	return n.watcher.Errors
}

func (n notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
	}
}
