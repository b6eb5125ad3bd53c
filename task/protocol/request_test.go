package protocol_test

import (
	"bytes"
	"compress/zlib"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task/protocol"
)

func TestARequestSurvivesTheWire(t *testing.T) {
	at := time.Date(2027, 1, 2, 3, 4, 5, 6000, time.UTC)
	want := &protocol.Request{
		Task: "t", ID: "1", RootID: "root", ParentID: "parent", GroupID: "group", GroupIndex: 3, Retries: 2,
		Arguments: protocol.Arguments{Args: []protocol.Value{[]byte("1")}, Kwargs: map[string]protocol.Value{"k": []byte(`"v"`)}},
		ETA:       at, Expires: at.Add(time.Hour), TimeLimit: 1500 * time.Millisecond, IgnoreResult: new(false), ReplyTo: "me", Priority: 4,
		Compress: true, Headers: map[string]any{"tenant": "acme", "id": "not mine to set"},
	}
	m, err := want.Encode()
	require.NoError(t, err)
	got, err := protocol.Decode(m)
	require.NoError(t, err)
	require.Equal(t, "acme", got.Headers["tenant"])
	got.Headers, got.Compress, got.ETA, got.Expires = want.Headers, true, got.ETA.UTC(), got.Expires.UTC()
	require.Equal(t, want, got)
}

func TestNoArgumentsAreEmptyAndNotNull(t *testing.T) {
	m, err := (&protocol.Request{Task: "t", ID: "1"}).Encode()
	require.NoError(t, err)
	require.Equal(t, "[[],{},{}]", string(m.Body))
	require.Equal(t, map[string]any{"task": "t", "id": "1"}, m.Headers)
}

const chainBody = `[[NaN], {}, {"callbacks": null, "errbacks": {"task": "alarm"}, "chord": null, "chain": [
	{"task": "celery.chord", "args": [], "subtask_type": "chord", "options": {"stamp": 7, "expires": 60}, "chord_size": 2, "kwargs": {"kwargs": {},
		"header": {"task": "celery.group", "subtask_type": "group", "options": {"task_id": "G"}, "kwargs": {"tasks": [{"task": "a"}, {"task": "b"}]}},
		"body": {"task": "c", "subtask_type": null, "options": {"task_id": "C", "chord": null}}}}]}]`

func TestAWorkflowIsPassedOnWithWhatIsNotUnderstood(t *testing.T) {
	r, err := protocol.Decode(message(chainBody))
	require.NoError(t, err)
	chord := r.Chain[0]
	require.Equal(t, []string{"G", "b", "C", "alarm"}, []string{chord.Options.TaskID, chord.Steps[1].Task, chord.Body.Options.TaskID, r.Errbacks[0].Task})
	m, err := r.Encode()
	require.NoError(t, err)
	for _, kept := range []string{`[[NaN]`, `"stamp":7`, `"chord_size":2`, `"expires":60`} {
		require.Contains(t, string(m.Body), kept)
	}
}

func zeros(n int) []byte {
	var out bytes.Buffer
	w, _ := zlib.NewWriterLevel(&out, zlib.BestSpeed)
	_, _ = w.Write(make([]byte, n))
	_ = w.Close()
	return out.Bytes()
}

func TestRefusals(t *testing.T) {
	with := func(body string, name string, value any) protocol.Message {
		m := message(body)
		m.Headers[name] = value
		return m
	}
	const fine = `[[], {}, null]`
	for reason, c := range map[string]struct {
		m    protocol.Message
		want error
	}{
		"decompresses to more than": {with(string(zeros(protocol.MaxBody+1)), "compression", "application/x-gzip"), protocol.ErrTooLarge},
		"the limit is 16777216":     {message(strings.Repeat(" ", protocol.MaxBody+1)), protocol.ErrTooLarge},
		"nest deeper":               {message(strings.Repeat("[", protocol.MaxDepth+1)), protocol.ErrTooLarge},
		"more than 1048576 values":  {message("[[" + strings.Repeat("0,", protocol.MaxValues)), protocol.ErrTooLarge},
		"cannot decompress":         {with(fine, "compression", "application/x-gzip"), protocol.ErrMalformed},
		"use gzip, zlib or bzip2":   {with(fine, "compression", "application/x-lzma"), protocol.ErrUnsupported},
		"protocol 1":                {with(`{"task": "t"}`, "task", nil), protocol.ErrUnsupported},
		"pickle":                    {protocol.Message{ContentType: "application/x-python-serialize"}, protocol.ErrUnsupported},
		"list of 3":                 {message(`[[], {}]`), protocol.ErrMalformed},
		"task id is missing":        {with(fine, "id", nil), protocol.ErrMalformed},
		"id header is not a string": {with(fine, "id", 7), protocol.ErrMalformed},
		"retries header":            {with(fine, "retries", -1), protocol.ErrMalformed},
		"has no body":               {message(`[[], {}, {"chord": {"subtask_type": "chord", "kwargs": {"header": [], "body": null}}}]`), protocol.ErrMalformed},
	} {
		_, err := protocol.Decode(c.m)
		require.ErrorIs(t, err, c.want, reason)
		require.ErrorContains(t, err, reason)
	}
}

func TestAStatusFromPython(t *testing.T) {
	s, err := protocol.DecodeStatus([]byte(`{"status": "FAILURE", "traceback": "lines", "children": [[["B", null], null]], "task_id": "T",
		"result": {"exc_type": "ValueError", "exc_message": ["bad", 7], "exc_module": "builtins"}, "date_done": "2027-01-02T07:14:57.392432"}`))
	require.NoError(t, err)
	require.Equal(t, &protocol.Exception{Type: "ValueError", Module: "builtins", Message: "bad, 7", Traceback: "lines"}, s.Err())
	require.Equal(t, 392432000, s.Finished.Nanosecond())
}

// FuzzDecode checks that any message is refused with a known error, or else can be bound and passed on.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(chainBody), "", "2027-01-02T07:14:58.895219+00:00")
	f.Add([]byte(`[[7, {"__type__": "base64", "__value__": "/w=="}], {"count": -Infinity}, {}]`), "", "")
	f.Add(zeros(100), "application/x-gzip", "")
	f.Add([]byte("BZh91AY&SY"), "application/x-bz2", "")
	f.Fuzz(func(t *testing.T, body []byte, compression, eta string) {
		m := message(string(body))
		m.Headers["compression"], m.Headers["eta"] = compression, eta
		r, err := protocol.Decode(m)
		require.Equal(t, "1", r.ID)
		if err != nil {
			require.True(t, errors.Is(err, protocol.ErrMalformed) || errors.Is(err, protocol.ErrUnsupported) || errors.Is(err, protocol.ErrTooLarge), err)
			return
		}
		if _, err := protocol.Bind[order](r.Arguments); err != nil {
			require.ErrorIs(t, err, protocol.ErrArguments)
		}
		if _, err := protocol.Bind[any](r.Arguments); err != nil {
			require.ErrorIs(t, err, protocol.ErrArguments)
		}
		if m, err = r.Encode(); err == nil {
			again, err := protocol.Decode(m)
			require.NoError(t, err)
			require.Len(t, again.Args, len(r.Args))
			require.Len(t, again.Chain, len(r.Chain))
		}
	})
}

// FuzzDecodeStatus checks that a status that can be read can be written and read again.
func FuzzDecodeStatus(f *testing.F) {
	f.Add([]byte(`{"status": "SUCCESS", "result": [NaN], "task_id": "T", "date_done": null}`))
	f.Add([]byte(`{"status": "FAILURE", "result": {"exc_type": "E", "exc_message": "text"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := protocol.DecodeStatus(data)
		if err != nil {
			return
		}
		data, err = s.Encode()
		require.NoError(t, err)
		again, err := protocol.DecodeStatus(data)
		require.NoError(t, err)
		require.Equal(t, s.State, again.State)
		require.Equal(t, s.Err() == nil, again.Err() == nil)
	})
}

func TestHeadersThatPythonCannotReadAreRefused(t *testing.T) {
	encode := func(headers map[string]any) error {
		_, err := (&protocol.Request{Task: "t", ID: "1", Headers: headers}).Encode()
		return err
	}
	for _, headers := range []map[string]any{
		{"since": time.Time{}},
		{"born": []any{map[string]any{"at": time.Unix(-1, 0)}}},
		{"until": time.Unix(1<<40, 0)},
		{"\xff": 1},
	} {
		require.ErrorIs(t, encode(headers), protocol.ErrMalformed, "%v", headers)
	}
	require.NoError(t, encode(map[string]any{"é": []any{time.Unix(0, 0), nil}}))
}

func TestWhatFollowsATaskIsKnownEvenIfItsArgumentsCannotBeRead(t *testing.T) {
	// Python writes these for a file name that is not UTF-8, and for {1: 0, "1": 0}.
	for _, arg := range []string{`"\udcff"`, `{"1": 0, "1": 0}`} {
		r, err := protocol.Decode(message(`[[` + arg + `], {}, {"chain": [{"task": "next"}]}]`))
		require.ErrorIs(t, err, protocol.ErrMalformed)
		require.Len(t, r.Chain, 1, arg)
	}
}
