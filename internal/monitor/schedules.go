package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/amqproute/amqproute/task/beat"
)

// redisWait is how long a page waits for Redis.
const redisWait = 3 * time.Second

type schedule struct {
	Name    string          `json:"name"`
	When    string          `json:"when"`
	Task    string          `json:"task"`
	Args    json.RawMessage `json:"args,omitempty"`
	Kwargs  json.RawMessage `json:"kwargs,omitempty"`
	Source  beat.Source     `json:"source"`
	Paused  bool            `json:"paused"`
	Problem string          `json:"problem,omitempty"`
	// Next is zero for one that is paused or broken.
	Next time.Time `json:"next,omitzero"`
}

type schedulesView struct {
	Schedules []schedule `json:"schedules"`
	// Problem says why those in Redis are missing.
	Problem string `json:"problem,omitempty"`
	// Pausable is set if there is a Redis to keep a pause in.
	Pausable bool `json:"-"`
}

func (m *Monitor) schedulesView(r *request) (*schedulesView, error) {
	ctx, cancel := context.WithTimeout(r.Context(), redisWait)
	defer cancel()
	catalog, done := m.file.schedules()
	defer done()
	entries, err := catalog.List(ctx)
	v := &schedulesView{Schedules: make([]schedule, len(entries)), Problem: textOf(err), Pausable: m.config.Results != "" && err == nil}
	for i, e := range entries {
		v.Schedules[i] = schedule{
			Name: e.Name, When: e.When(), Task: e.Task, Args: e.Args, Kwargs: e.Kwargs,
			Source: e.Source, Paused: e.Paused, Problem: textOf(e.Problem),
		}
		for _, next := range e.Next(time.Now(), 1) {
			v.Schedules[i].Next = next
		}
	}
	return v, nil
}

type scheduleChoice struct {
	Name string `json:"name"`
}

type scheduleOutcome struct {
	Message string `json:"message"`
}

// onSchedule returns the action that does work on a schedule and reports it as done.
func (m *Monitor) onSchedule(
	done string, work func(*beat.Catalog, context.Context, string) error,
) func(*request, scheduleChoice) (scheduleOutcome, error) {
	return func(r *request, choice scheduleChoice) (scheduleOutcome, error) {
		catalog, release := m.file.schedules()
		defer release()
		err := work(catalog, r.Context(), choice.Name)
		if errors.Is(err, beat.ErrNotFound) {
			err = failure(http.StatusNotFound, "%v", err)
		} else if errors.Is(err, beat.ErrNoRedis) {
			err = failure(http.StatusConflict, "%v: start the monitor with --results", err)
		}
		return scheduleOutcome{done + " " + choice.Name + "."}, err
	}
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
