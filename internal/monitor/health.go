package monitor

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/amqproute/amqproute/topology/reconcile"
)

var (
	errNotRead = errors.New("the broker has not been read yet")
	errSilent  = errors.New("the broker does not answer")
)

// trouble says why the reading's figures are not current, or is nil.
func (r *reading) trouble() error {
	switch {
	case r.problem != nil:
		return r.problem
	case time.Now().After(r.due):
		return errSilent
	case r.at.IsZero():
		return errNotRead
	}
	return nil
}

// A statusView is how the monitor and the vhost are doing. Every page shows it.
type statusView struct {
	// State is connecting, live or down.
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	// EventsProblem says why task events are not being received.
	EventsProblem string `json:"events_problem,omitempty"`
	// FileProblem says why a changed file is not the one shown.
	FileProblem string `json:"file_problem,omitempty"`
	// ReadAt is the time of the figures.
	ReadAt   time.Time `json:"read_at,omitzero"`
	Broker   string    `json:"broker"`
	VHost    string    `json:"vhost"`
	HasFile  bool      `json:"has_file"`
	ReadOnly bool      `json:"read_only"`

	Queues int `json:"queues"`
	// Dead is nil unless every queue's figure is known. DeadSeen sums what is.
	Dead     *int `json:"dead"`
	DeadSeen int  `json:"-"`
	Drift    int  `json:"drift"`
	Workers  int  `json:"workers"`
}

func (m *Monitor) statusView(r *request) (*statusView, error) {
	endpoint := m.file.dialer.Endpoints()[0]
	v := &statusView{
		State: "live", ReadAt: r.reading.at, EventsProblem: textOf(m.events.Health()),
		FileProblem: textOf(m.file.refusal()), HasFile: m.file.topology() != nil,
		Broker: endpoint.Addr(), VHost: endpoint.VHost, ReadOnly: m.config.Gate.ReadOnly(),
		Queues: len(r.reading.queues), Dead: r.reading.total.Count(reconcile.FigureDead), DeadSeen: r.reading.total.Dead,
		Drift: len(r.reading.drift), Workers: m.history.Online(time.Now()),
	}
	if err := r.reading.trouble(); errors.Is(err, errNotRead) {
		v.State = "connecting"
	} else if err != nil {
		v.State, v.Problem = "down", err.Error()
	}
	return v, nil
}

// health answers probes, which do not log in, and so tells no more than good or bad.
func (m *Monitor) health(w http.ResponseWriter, _ *http.Request) {
	if m.poller.latest.Load().trouble() != nil || m.events.Health() != nil {
		http.Error(w, "the broker cannot be read", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
