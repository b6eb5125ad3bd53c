package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
)

const installAdvice = "run make test, which installs it, or put its .tools/bin on PATH"

// Program returns the path of the first of names that is on PATH, such as
// "mailpit". With none it calls Missing.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, fmt.Sprintf("no %s on PATH: %s", names[0], installAdvice))
	return ""
}

// Chromium returns the path of the browser: the one that CHROMIUM names, or one on PATH.
func Chromium(t testing.TB) string {
	t.Helper()
	if named := os.Getenv("CHROMIUM"); named != "" {
		return Program(t, named)
	}
	return Program(t, "chromium", "chromium-browser", "google-chrome")
}

// FindPython returns the path of a Python that imports Celery 5.6 and the
// Redis client. `python -m celery` is the celery command.
var FindPython = sync.OnceValues(func() (string, error) {
	cmd := exec.Command("python3", "-c", "import celery, redis; assert celery.VERSION[:2] == (5, 6)")
	if cmd.Run() != nil {
		return "", errors.New("no python3 with Celery 5.6 and redis-py on PATH: " + installAdvice)
	}
	return cmd.Path, nil
})

// Python is FindPython for a test. Without one it calls Missing.
func Python(t testing.TB) string {
	t.Helper()
	path, err := FindPython()
	if err != nil {
		Missing(t, err.Error())
	}
	return path
}
