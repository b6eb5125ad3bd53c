package monitor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/printable"
)

const (
	// deadScan is how many of a queue's oldest dead letters one view reads.
	deadScan = 10_000
	// groupsPerPage groups are shown with lettersPerGroup messages each, or one
	// group with lettersPerPage.
	groupsPerPage, lettersPerGroup, lettersPerPage = 20, 3, 50
	longestPattern                                 = 300
	keysPerGroup                                   = 4
)

// varying matches what differs between two errors of one cause: UUIDs, long
// hexadecimal ids and numbers of four digits or more. Status codes stay.
var varying = regexp.MustCompile(`(?i)\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,})\b|\d{4,}`)

// causeOf returns the id of a message's group, and the error as the group shares it.
func causeOf(m *deadletter.Message) (id, pattern string) {
	pattern = printable.Cut(varying.ReplaceAllString(firstLine(m.Error), "…"), longestPattern)
	sum := sha256.Sum256([]byte(m.Reason + "\n" + pattern))
	return hex.EncodeToString(sum[:8]), pattern
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}

// A deadGroup is the dead letters of one queue that have one cause.
type deadGroup struct {
	ID     string `json:"id"`
	Reason string `json:"reason"`
	Error  string `json:"error"`
	Count  int    `json:"count"`
	// Keys holds the first few routing keys.
	Keys []string `json:"routing_keys"`
	// Until is when the newest failed, in milliseconds, for deadSelection.Until.
	Until   int64     `json:"until_ms"`
	Letters []*letter `json:"messages"`

	pattern string
}

// Latest is Until as a time.
func (g *deadGroup) Latest() time.Time {
	if g.Until == 0 {
		return time.Time{}
	}
	return time.UnixMilli(g.Until)
}

func (g *deadGroup) count(m *deadletter.Message) {
	line := printable.Cut(firstLine(m.Error), longestPattern)
	if g.Count++; g.Count == 1 {
		g.Error = strings.Clone(line)
	} else if g.Error != line {
		g.Error = g.pattern
	}
	g.Until = max(g.Until, m.FailedAt.UnixMilli())
	if len(g.Keys) < keysPerGroup && !slices.Contains(g.Keys, m.RoutingKey) {
		g.Keys = append(g.Keys, m.RoutingKey)
	}
}

type deadView struct {
	// Queues are those that hold dead letters.
	Queues []*queue `json:"queues"`
	// Queue is the one whose dead letters were read, and Read says how many.
	Queue  string       `json:"queue,omitempty"`
	Read   int          `json:"read"`
	Until  int64        `json:"until_ms"`
	More   bool         `json:"more"`
	Groups []*deadGroup `json:"groups"`
	// pager counts groups, or the messages of Group.
	pager
	Group string `json:"-"`
	// Foreign is set if Queue has dead letters, in a queue that is not ours to read.
	Foreign bool `json:"-"`
}

func (m *Monitor) deadView(r *request) (*deadView, error) {
	v := &deadView{Queue: r.query.Get("queue"), Group: r.text("group"), Groups: []*deadGroup{}}
	v.Queues = slices.DeleteFunc(ranked(r.reading.queues, "dead"), func(q *queue) bool { return q.Dead == 0 })
	if v.Queue == "" && !r.api && len(v.Queues) > 0 {
		v.Queue = v.Queues[0].Name
	}
	size := groupsPerPage
	if v.Group != "" {
		size = lettersPerPage
	}
	var err error
	if v.pager, err = r.pager(size); err != nil || v.Queue == "" {
		return v, err
	}
	err = v.read(r.Context(), m.dead)
	listed := slices.ContainsFunc(v.Queues, func(q *queue) bool { return q.Name == v.Queue })
	if v.Foreign = listed && errors.Is(err, deadletter.ErrNoDeadQueue); v.Foreign && !r.api {
		return v, nil // an error page would hide the other queues
	}
	return v, deadFailure(err)
}

// read groups the queue's oldest dead letters. It holds bodies only for the
// first groups that it meets, so a queue of unlike errors costs little memory.
func (v *deadView) read(ctx context.Context, client *deadletter.Client) error {
	const groupsWithLetters = 200
	var all []*deadGroup
	byID := map[string]*deadGroup{}
	err := client.List(ctx, v.Queue, deadletter.Filter{Limit: deadScan + 1}, func(m *deadletter.Message) error {
		if v.More = v.Read == deadScan; v.More {
			return nil
		}
		v.Read++
		v.Until = max(v.Until, m.FailedAt.UnixMilli())
		id, pattern := causeOf(m)
		if v.Group != "" && id != v.Group {
			return nil
		}
		g := byID[id]
		if g == nil {
			g = &deadGroup{ID: id, Reason: m.Reason, pattern: pattern, Letters: []*letter{}}
			byID[id], all = g, append(all, g)
		}
		g.count(m)
		sampled := g.Count <= lettersPerGroup && (len(all) <= groupsWithLetters || len(g.Letters) > 0)
		if v.Group == "" && sampled || v.Group != "" && v.take() {
			g.Letters = append(g.Letters, newLetter(m))
		}
		return nil
	})
	slices.SortStableFunc(all, func(a, b *deadGroup) int { return cmp.Compare(b.Count, a.Count) })
	for _, g := range all {
		if v.Group != "" || v.take() {
			v.Groups = append(v.Groups, g)
		}
	}
	return err
}

// deadBody sends one message's whole body as a download.
func (m *Monitor) deadBody(w http.ResponseWriter, r *request) error {
	queue, ref := r.query.Get("queue"), r.text("ref")
	if queue == "" || ref == "" {
		return mistake("give queue and ref")
	}
	var found *deadletter.Message
	err := m.dead.List(r.Context(), queue, deadletter.Filter{Ref: ref}, func(m *deadletter.Message) error {
		found = m
		return nil
	})
	if err != nil {
		return deadFailure(err)
	} else if found == nil {
		return errNotParked
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment; filename="+found.Ref()+".bin")
	_, _ = w.Write(found.Body) // the reader has left
	return nil
}

var errNotParked = failure(http.StatusNotFound, "no such message is parked: someone may have replayed or discarded it already")

// A deadSelection names one message, one group, or all of a queue's dead letters.
type deadSelection struct {
	Queue string `json:"queue"`
	Ref   string `json:"ref"`
	Group string `json:"group"`
	All   bool   `json:"all"`
	// Limit and Until, where they are given, keep the selection to what a person
	// saw: the oldest so many, of those that had failed by then. An Until of 0
	// takes only the messages that have no time of failure.
	Limit *int   `json:"limit"`
	Until *int64 `json:"until_ms"`
}

func (s deadSelection) filter() (deadletter.Filter, error) {
	filter := deadletter.Filter{Ref: s.Ref}
	if s.Queue == "" || one(s.Ref != "")+one(s.Group != "")+one(s.All) != 1 {
		return filter, mistake(`give "queue" and one of "ref", "group" and "all": true`)
	}
	if s.Limit != nil {
		if filter.Limit = *s.Limit; filter.Limit < 1 {
			return filter, mistake(`"limit" must be 1 or more`)
		}
	}
	filter.Match = func(m *deadletter.Message) bool {
		if s.Until != nil && m.FailedAt.UnixMilli() > *s.Until {
			return false
		} else if s.Group == "" {
			return true
		}
		id, _ := causeOf(m)
		return id == s.Group
	}
	return filter, nil
}

type deadOutcome struct {
	Count   int    `json:"count"`
	Message string `json:"message"`
}

// onDead returns the action that does work on a selection and reports it as done.
func (m *Monitor) onDead(
	done string, work func(context.Context, string, deadletter.Filter) (int, error),
) func(*request, deadSelection) (deadOutcome, error) {
	return func(r *request, s deadSelection) (deadOutcome, error) {
		filter, err := s.filter()
		if err != nil {
			return deadOutcome{}, err
		}
		n, err := work(r.Context(), s.Queue, filter)
		outcome := deadOutcome{n, done + " " + plural(n, "message") + " of " + s.Queue + "."}
		if n > 0 {
			m.poller.refresh(r.Context())
		}
		switch {
		case err != nil && n > 0:
			return outcome, failure(statusOf(deadFailure(err)), "%s Then it stopped: %v", outcome.Message, err)
		case err == nil && n == 0 && !s.All:
			return outcome, errNotParked
		}
		return outcome, deadFailure(err)
	}
}

func deadFailure(err error) error {
	switch {
	case errors.Is(err, deadletter.ErrNoDeadQueue):
		return failure(http.StatusNotFound, "%v", err)
	case errors.Is(err, deadletter.ErrUndeliverable):
		return failure(http.StatusConflict, "%v", err)
	}
	return err
}
