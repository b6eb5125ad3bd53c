package monitor

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/amqproute/amqproute/internal/monitor/history"
	"github.com/amqproute/amqproute/internal/printable"
)

//go:embed static templates
var files embed.FS

// pages holds a template for each file of templates/pages, by its base name.
type pages map[string]*template.Template

// helpers are the functions that templates may call. None returns markup, so
// html/template escapes everything that reaches a page.
var helpers = template.FuncMap{
	"line":     printable.Line,
	"text":     func(s string) string { return printable.Text(strings.ReplaceAll(s, "\r\n", "\n")) },
	"cut":      func(limit int, s string) string { return printable.Cut(printable.Line(s), limit) },
	"grouped":  grouped,
	"brief":    brief,
	"count":    func(n int) string { return brief(float64(n)) },
	"plural":   plural,
	"span":     span,
	"relative": relative,
	"unix":     func(seconds float64) time.Time { return time.UnixMilli(int64(seconds * 1e3)) },
	"px":       func(n float64) string { return fmt.Sprintf("%.0f", n) },

	"states":       func() []history.State { return history.States },
	"conditions":   func() []condition { return conditions },
	"stateTone":    stateTone,
	"presenceTone": presenceTone,
	"runChart":     runChart,
	"arguments":    arguments,
	"software":     software,

	"args": pairs,
	"json": func(namesAndValues ...any) (string, error) {
		text, err := json.Marshal(pairs(namesAndValues...))
		return string(text), err
	},
}

// pairs names the arguments of a template, or the fields of a request.
func pairs(namesAndValues ...any) map[string]any {
	named := map[string]any{}
	for i := 0; i+1 < len(namesAndValues); i += 2 {
		named[fmt.Sprint(namesAndValues[i])] = namesAndValues[i+1]
	}
	return named
}

func parsePages() pages {
	shared := template.Must(template.New("").Funcs(helpers).ParseFS(files, "templates/*.html"))
	entries, _ := fs.ReadDir(files, "templates/pages") // it is embedded
	parsed := pages{}
	for _, entry := range entries {
		page := template.Must(template.Must(shared.Clone()).ParseFS(files, "templates/pages/"+entry.Name()))
		parsed[strings.TrimSuffix(entry.Name(), ".html")] = page
	}
	return parsed
}

// A page is what a template is given.
type page struct {
	// Section is the entry of the navigation that the page belongs to.
	Section  string
	Status   *statusView
	Interval time.Duration
	View     any

	query url.Values
}

// Param returns a parameter of the page's own query.
func (p page) Param(name string) string { return p.query.Get(name) }

// With links to the same page with one parameter changed, from the start of its
// list unless that is the offset.
func (p page) With(name string, value any) string {
	query := maps.Clone(p.query)
	query.Del("offset")
	if query.Set(name, fmt.Sprint(value)); query.Get(name) == "" {
		query.Del(name)
	}
	return "?" + query.Encode()
}

var sections = map[string]string{"": "flow", "queue": "queues", "task": "tasks", "worker": "workers"}

// render writes nothing if it fails.
func (m *Monitor) render(w http.ResponseWriter, r *request, status int, name string, view any) error {
	p := page{Section: strings.TrimPrefix(r.URL.Path, "/"), Interval: m.config.Interval, View: view, query: r.query}
	if name == "frame" {
		p.Section = r.text("page")
	}
	p.Section = cmp.Or(sections[p.Section], p.Section)
	p.Status, _ = m.statusView(r)
	var out bytes.Buffer
	if err := m.pages[name].ExecuteTemplate(&out, "layout", p); err != nil {
		m.log.Error("cannot render a page", "page", name, "error", err)
		return failure(http.StatusInternalServerError, "the page could not be rendered")
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // the reader has left
	return nil
}
