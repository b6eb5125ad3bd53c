package beat

import (
	"encoding/json"
	"errors"
	"log/slog"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func minute(n float64) time.Time { return noon.Add(time.Duration(n * float64(time.Minute))) }

func listOf(t *testing.T, entries ...Entry) *listing {
	t.Helper()
	for i := range entries {
		require.NoError(t, entries[i].compile())
	}
	return &listing{entries: entries}
}

// agendaAt has a mark for the schedule "s".
func agendaAt(m mark) *agenda {
	a := newAgenda()
	a.marks["s"] = m
	return &a
}

// drain sends all that is due, and returns the times in minutes after noon.
func drain(a *agenda, now time.Time) (minutes []float64) {
	for {
		firings, _ := a.due(now, now)
		if len(firings) == 0 {
			return minutes
		}
		for _, f := range firings {
			minutes = append(minutes, f.At.Sub(noon).Minutes())
			a.settle(f, nil, now)
		}
	}
}

func TestWhatANewLeaderOwes(t *testing.T) {
	t.Parallel()
	upToNoon := mark{When: "every 1m", Through: noon}
	for _, c := range []struct {
		name      string
		mark      mark
		entry     Entry
		downUntil time.Time
		partial   bool
		now       float64
		want      []float64
	}{
		{name: "a takeover sends each firing", mark: upToNoon, now: 3.5, want: []float64{1, 2, 3}},
		{name: "an outage collapses", mark: upToNoon, downUntil: minute(3.5), now: 4.5, want: []float64{3, 4}},
		{name: "so does a long stall", mark: upToNoon, now: 600.5, want: []float64{600}},
		{name: "a new schedule starts now", now: 3.5},
		{name: "so does a new timing", mark: mark{When: "every 1h", Through: noon}, now: 3.5},
		{name: "one in Redis starts when it was added", entry: Entry{Source: Redis, since: minute(1.5)}, now: 3.5, want: []float64{2, 3}},
		{name: "a pause", mark: upToNoon, entry: Entry{Paused: true}, now: 3.5},
		{name: "a pause holds while Redis is down", mark: mark{When: "every 1m", Through: noon, Paused: true}, partial: true, now: 3.5},
		{name: "a pause is not made up for", mark: upToNoon, entry: Entry{since: minute(2.5)}, now: 3.5, want: []float64{3}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.entry.Name, c.entry.Every = "s", time.Minute
			c.mark.DownUntil = c.downUntil
			a := agendaAt(c.mark)
			list := listOf(t, c.entry)
			list.partial = c.partial
			a.adopt(list, minute(c.now))
			require.Equal(t, c.want, drain(a, minute(c.now)))
			require.Equal(t, c.entry.Paused || c.partial, drain(a, minute(c.now+1)) == nil, "only a pause stops the next firing")
		})
	}
}

func TestAMarkFromAWrongClockIsDropped(t *testing.T) {
	t.Parallel()
	a := agendaAt(mark{When: "every 1m", Through: noon.AddDate(1, 0, 0)})
	a.adopt(listOf(t, Entry{Name: "s", Every: time.Minute}), noon)
	require.Equal(t, []float64{1}, drain(a, minute(1)))
}

func TestAScheduleIsLetGoOnlyOnceItsFiringIsSettled(t *testing.T) {
	t.Parallel()
	s := &term{Scheduler: &Scheduler{id: "me", agenda: *agendaAt(mark{When: "every 1m", Through: noon})}}
	s.adopt(listOf(t, Entry{Name: "s", Every: time.Minute}), noon)
	firings, _ := s.due(minute(1), minute(9))
	s.adopt(&listing{}, minute(1))
	p := &post{Leader: "me", Standbys: []string{"other"}}
	require.False(t, s.release("s", p, minute(1)))
	require.Equal(t, "me", p.Leader)

	s.settle(firings[0], nil, minute(1))
	require.Empty(t, drain(&s.agenda, minute(3)))
	require.False(t, s.release("s", p, minute(3)))
	require.Equal(t, &post{mark: mark{Through: minute(1)}, Standbys: []string{"other"}}, p)

	p.Standbys = nil
	require.False(t, s.release("s", p, noon), "its application may only be down")
	require.True(t, s.release("s", p, noon.Add(forgetAfter+time.Second)))
}

func TestAFailedFiringStaysDue(t *testing.T) {
	t.Parallel()
	a := agendaAt(mark{})
	list := listOf(t, Entry{Name: "s", Every: time.Minute})
	a.adopt(list, noon)
	firings, _ := a.due(minute(1), minute(9))
	a.adopt(list, minute(2))
	require.Empty(t, drain(a, minute(2)), "one is on its way")
	a.settle(firings[0], errors.New("full"), minute(2))
	none, wake := a.due(minute(2), minute(9))
	require.Empty(t, none)
	require.Equal(t, minute(2).Add(firstRetry), wake)
	require.Equal(t, []float64{1, 2}, drain(a, wake))
}

func TestStoredFormats(t *testing.T) {
	t.Parallel()
	const storedRecord = `{"version":1,"cron":"0 3 * * *","timezone":"Europe/Paris","task":"t","args":[1],"paused":true,"since":"2027-01-02T12:00:00Z"}`
	e := decodeRecord(storedRecord).entry("s")
	require.NoError(t, e.Problem)
	require.Equal(t, "0 3 * * * Europe/Paris", e.When())
	written, err := json.Marshal(decodeRecord(storedRecord))
	require.NoError(t, err)
	require.JSONEq(t, storedRecord, string(written))
	require.ErrorIs(t, decodeRecord(`{"version":2,"task":{}}`).entry("s").Problem, errNewer)
	require.ErrorContains(t, decodeRecord(`[]`).entry("s").Problem, "cannot be read")

	l := &ledger{log: slog.New(slog.DiscardHandler)}
	const first = `{"version":2,"sequence":8,"posts":{"s":[{"when":"every 1m","through":"2027-01-02T12:00:00Z","task":"t"}]}}`
	c, err := l.newest([]amqp.Delivery{{Body: []byte(first)}, {Body: []byte(`{"version":2,"sequence":7}`)}, {Body: []byte(`hello`)}})
	require.NoError(t, err)
	c.post(Entry{Name: "s", Task: "t", reaches: []string{"q"}}, nil).Leader = "me"
	written, err = c.encode()
	require.NoError(t, err)
	require.JSONEq(t, `{"version":2,"sequence":8,"posts":{"s":[
		{"when":"every 1m","through":"2027-01-02T12:00:00Z","task":"t","queues":["q"],"leader":"me"}]}}`, string(written))
	_, err = l.newest([]amqp.Delivery{{Body: []byte(`{"version":3}`)}})
	require.ErrorIs(t, err, errNewer)
}
