package events

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var testSender = object{}.text("hostname", "w@h").whole("pid", 7)

func decodeAll(t *testing.T, body string) []Event {
	t.Helper()
	events, err := new(decoder).decode([]byte(body))
	require.NoError(t, err)
	return events
}

func TestEveryTypeSurvivesTheWire(t *testing.T) {
	t.Parallel()
	at := time.UnixMicro(1_800_000_000_000_042)
	for _, e := range []Event{
		{
			Type: TaskReceived, TaskID: "1", Name: "sms.send", Args: `("a\n",)`, Kwargs: "{}", RootID: "r", ParentID: "p", Retries: 2,
			ETA: at.UTC(), Expires: at.Add(time.Hour).UTC(), Queue: "sms", Exchange: "tasks", RoutingKey: "sms.send",
		},
		{Type: TaskStarted, TaskID: "1"},
		{Type: TaskSucceeded, TaskID: "1", Result: "é\x00", Runtime: 1_000_050 * time.Microsecond},
		{Type: TaskFailed, TaskID: "1", Exception: "boom", Traceback: "a\n\tb"},
		{Type: TaskRetried, TaskID: "1", Exception: "again"},
		{Type: TaskRevoked, TaskID: "1", Terminated: true, Expired: true},
		{Type: TaskRejected, TaskID: "1", Requeue: true},
		{Type: WorkerHeartbeat, Worker: &Vitals{2 * time.Second, 3, 4, [3]float64{0.5, 1, 1.25}, "amqproute", "v1", "linux"}},
	} {
		e.Hostname, e.PID, e.Time = "w@h", 7, at
		got := decodeAll(t, string(appendEvent(nil, &e, testSender)))
		require.Len(t, got, 1)
		got[0].ETA, got[0].Expires = got[0].ETA.UTC(), got[0].Expires.UTC()
		require.Equal(t, e, got[0])
	}
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	t.Parallel()
	e := Event{Type: TaskSucceeded, TaskID: "1", Result: strings.Repeat("é", 1<<20)}
	got := decodeAll(t, string(appendEvent(nil, &e, testSender)))
	require.Equal(t, strings.Repeat("é", maxText)+"…", got[0].Result)
}

func TestOddEventsDoNotSpoilTheirBatch(t *testing.T) {
	t.Parallel()
	got := decodeAll(t, ` [
		{"type": "task-received", "uuid": "1", "args": [1], "name": "kept", "eta": "2027-01-02T03:04:05.5", "parent_id": null},
		7, null, {"type": "task-started"}, {"type": "worker-online"}, {"uuid": "2"},
		{"type": "worker-online", "hostname": "w", "timestamp": 1e300},
		{"type": "cache-cleared"}]`)
	require.Len(t, got, 3)
	require.Equal(t, "kept", got[0].Name)
	require.Equal(t, time.Date(2027, 1, 2, 3, 4, 5, 5e8, time.UTC), got[0].ETA)
	require.False(t, got[0].Time.IsZero())
	require.Equal(t, time.Minute, got[1].Worker.Interval)
	require.True(t, got[1].Time.After(time.Now()))
	require.Equal(t, Type("cache-cleared"), got[2].Type)
}

func TestAnEventInheritsNothingFromTheLastMessage(t *testing.T) {
	t.Parallel()
	var d decoder
	_, err := d.decode([]byte(`[{"type":"task-started","uuid":"1"},{"type":"task-failed","uuid":"1","exception":"boom"}]`))
	require.NoError(t, err)
	_, err = d.decode([]byte(`{"type":"task-started","uuid":"2"}`))
	require.NoError(t, err)
	got, err := d.decode([]byte(`[{"type":"task-started","uuid":"3"},{"type":"task-started","uuid":"4"}]`))
	require.NoError(t, err)
	require.Empty(t, got[1].Exception)
	got, err = d.decode([]byte(`null`))
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestTheBacklogIsBoundedAndKeepsOrder(t *testing.T) {
	t.Parallel()
	const sent = 100_000
	b := newBacklog()
	for i := range sent {
		b.add(&Event{Type: TaskReceived, TaskID: "1", Retries: i}, testSender)
	}
	batches, dropped := b.take(true)
	size, kept := 0, 0
	for _, batch := range batches {
		size += len(batch)
		for _, e := range decodeAll(t, string(batch)) {
			require.Equal(t, kept, e.Retries)
			kept++
		}
	}
	require.InEpsilon(t, 4<<20, size, 0.01)
	require.EqualValues(t, sent-kept, dropped)

	b.add(&Event{Type: TaskStarted, TaskID: "1"}, testSender)
	batches, dropped = b.take(true)
	require.Len(t, batches, 1)
	require.Zero(t, dropped)
}

func TestEachByteIsJudgedInEachPlace(t *testing.T) {
	t.Parallel()
	for c := range 256 {
		for place := range 19 {
			text := []byte("0b8f5d0e 6f0c!4f6e~")
			text[place] = byte(c)
			verbatim := string(object(nil).quote(string(text))) == `"`+string(text)+`"`
			require.Equal(t, c >= ' ' && c < 128 && c != '"' && c != '\\', verbatim, "%q", text)
		}
	}
}

func FuzzQuote(f *testing.F) {
	for _, seed := range []string{"", `"\`, "\x00\x1f\x7f", "é\xff\xc3", "\u2028😀"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got string
		require.NoError(t, json.Unmarshal(object{}.quote(text), &got))
		require.Equal(t, string([]rune(text)), got)
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(`[{"type":"task-received","uuid":"1","eta":"2027-01-02T07:14:58.895219+00:00","timestamp":-1}]`)
	f.Add(`{"type":"worker-heartbeat","hostname":"w","loadavg":[1,2,3,4],"freq":1e99}`)
	f.Fuzz(func(t *testing.T, body string) {
		events, _ := new(decoder).decode([]byte(body))
		for _, e := range events {
			require.Equal(t, e.Type.isWorker(), e.Worker != nil)
			require.False(t, e.Type.isTask() && e.TaskID == "")
			require.GreaterOrEqual(t, e.Runtime, time.Duration(0))
		}
	})
}

func BenchmarkOneTask(b *testing.B) {
	const id = "0b8f5d0e-6f0c-4f6e-9d55-6d2f3c1a7e42"
	events := []Event{
		{Type: TaskReceived, TaskID: id, RootID: id, Name: "sms.send", Args: "(1, 2)", Kwargs: "{}", Queue: "sms", Time: time.Now()},
		{Type: TaskStarted, TaskID: id, Time: time.Now()},
		{Type: TaskSucceeded, TaskID: id, Result: "3", Time: time.Now()},
	}
	encode := func(body []byte) []byte {
		for i := range events {
			body = appendEvent(append(body, "[,,"[i]), &events[i], testSender)
		}
		return append(body, ']')
	}
	body := encode(nil)
	b.Run("encode", func(b *testing.B) {
		for b.Loop() {
			body = encode(body[:0])
		}
	})
	b.Run("decode", func(b *testing.B) {
		var d decoder
		for b.Loop() {
			if got, err := d.decode(body); len(got) != len(events) {
				b.Fatal(got, err)
			}
		}
	})
}
