package monitor

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/amqproute/amqproute/task/beat"
)

// securityHeaders let a page run and load only what the monitor itself serves.
var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// bodyWait is how long a client has to send the body of a change.
const bodyWait = 30 * time.Second

// handler routes requests. Names travel in the query, where any name is safe.
// Every page is at the top level and links relatively, so a proxy may serve the
// monitor under a path of its own.
func (m *Monitor) handler() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, handle func(http.ResponseWriter, *request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
			r := m.newRequest(raw)
			if err := handle(w, r); err != nil {
				m.fail(w, r, err)
			}
		})
	}
	for name, view := range map[string]view{
		"flow":      viewOf(m.flowView),
		"queues":    viewOf(m.queuesView),
		"queue":     viewOf(m.queueView),
		"dead":      viewOf(m.deadView),
		"tasks":     viewOf(m.tasksView),
		"task":      viewOf(m.taskView),
		"workers":   viewOf(m.workersView),
		"worker":    viewOf(m.workerView),
		"schedules": viewOf(m.schedulesView),
	} {
		route("GET /"+name, m.show(name, view))
		route("GET /api/"+name, m.show(name, view))
	}
	route("GET /{$}", m.show("flow", viewOf(m.flowView)))
	route("GET /frame", m.show("frame", viewOf(m.statusView)))
	route("GET /api/status", m.show("", viewOf(m.statusView)))
	route("GET /api/dead/body", m.deadBody)

	route("POST /api/dead/replay", action(m, m.onDead("Replayed", m.dead.Replay)))
	route("POST /api/dead/discard", action(m, m.onDead("Discarded", m.dead.Purge)))
	route("POST /api/control", action(m, m.give))
	route("POST /api/schedules/pause", action(m, m.onSchedule("Paused", (*beat.Catalog).Pause)))
	route("POST /api/schedules/resume", action(m, m.onSchedule("Resumed", (*beat.Catalog).Resume)))

	mux.Handle("GET /metrics", m.metrics())
	mux.Handle("GET /static/{file}", http.FileServerFS(files))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		if r.URL.Path == "/healthz" {
			m.health(w, r)
		} else if refusal := m.config.Gate.Check(w, r); refusal != nil {
			refuse(w, r, refusal.Status, refusal.Reason)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

func (m *Monitor) newRequest(r *http.Request) *request {
	return &request{Request: r, query: r.URL.Query(), reading: m.poller.latest.Load(), api: wantsJSON(r)}
}

func wantsJSON(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }

// A view gathers what one page shows.
type view func(*request) (any, error)

func viewOf[T any](gather func(*request) (T, error)) view {
	return func(r *request) (any, error) { return gather(r) }
}

func (m *Monitor) show(page string, gather view) func(http.ResponseWriter, *request) error {
	return func(w http.ResponseWriter, r *request) error {
		v, err := gather(r)
		switch {
		case err != nil:
			return err
		case r.api:
			return writeJSON(w, http.StatusOK, v)
		}
		return m.render(w, r, http.StatusOK, page, v)
	}
}

// action decodes a change, makes it, and logs who asked for it.
func action[In, Out any](m *Monitor, do func(*request, In) (Out, error)) func(http.ResponseWriter, *request) error {
	return func(w http.ResponseWriter, r *request) error {
		var in In
		connection := http.NewResponseController(w)
		_ = connection.SetReadDeadline(time.Now().Add(bodyWait))
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestBody)
		if err := r.decode(&in); err != nil {
			return err
		}
		_ = connection.SetReadDeadline(time.Time{})
		out, err := do(r, in)
		user, _, _ := r.BasicAuth()
		m.log.Info("change", "user", user, "from", r.RemoteAddr, "path", r.URL.Path, "request", spell(in), "error", textOf(err))
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, out)
	}
}

func (m *Monitor) fail(w http.ResponseWriter, r *request, err error) {
	if status := statusOf(err); r.api || m.render(w, r, status, "error", errorView{status, err.Error()}) != nil {
		refuse(w, r.Request, status, err.Error())
	}
}

type errorView struct {
	Status int    `json:"-"`
	Text   string `json:"error"`
}

// refuse answers without the page's frame, which would tell a stranger about the broker.
func refuse(w http.ResponseWriter, r *http.Request, status int, reason string) {
	if wantsJSON(r) {
		_ = writeJSON(w, status, errorView{Text: reason}) // a string always encodes
	} else {
		http.Error(w, reason, status)
	}
}

// writeJSON fails only if v does not encode, and has then written nothing.
func writeJSON(w http.ResponseWriter, status int, v any) error {
	text, err := json.Marshal(v)
	if err != nil {
		return failure(http.StatusInternalServerError, "%v", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // the reader has left
	return nil
}
