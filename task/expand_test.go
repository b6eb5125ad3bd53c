package task

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// FuzzExpand checks that any workflow that a message can hold comes down to
// single tasks, and that a chord waits for as many as report to it.
func FuzzExpand(f *testing.F) {
	const (
		two   = `"kwargs": {"tasks": [{"task": "a"}, {"task": "b"}]}`
		group = `{"subtask_type": "group", ` + two + `}`
	)
	f.Add(`{"task": "c"}, ` + group)
	f.Add(`{"subtask_type": "chord", "kwargs": {"header": [{"subtask_type": "chain", ` + two + `}, ` + group + `], "body": ` + group + `}}`)
	f.Add(`{"subtask_type": "chain", "kwargs": {"tasks": []}}`)
	f.Fuzz(func(t *testing.T, chain string) {
		r, err := protocol.Decode(protocol.Message{
			Headers: map[string]any{"task": "t", "id": "1"}, ContentType: protocol.ContentType, Body: []byte(`[[], {}, {"chain": [` + chain + `]}]`),
		})
		if err != nil || len(r.Chain) == 0 {
			return
		}
		for todo := []protocol.Signature{next(r.Chain)}; len(todo) > 0; todo = todo[1:] {
			if !isWorkflow(&todo[0]) {
				continue
			}
			e, _ := expand(todo[0])
			todo = append(todo, e.parts...)
			if e.body == nil {
				continue
			}
			reporting := 0
			for _, member := range e.parts {
				require.Same(t, e.body, member.Options.Chord)
				for _, last := range ends(nil, &member) {
					require.Equal(t, e.layout.ID, last.Options.GroupID)
					require.Equal(t, reporting, *last.Options.GroupIndex)
					reporting++
				}
			}
			require.Equal(t, e.layout.Size(), reporting)
		}
	})
}

func TestThrottledTasksGetTurnsOneBehindAnother(t *testing.T) {
	var p pace
	now, rate := time.Now(), result.Rate{Interval: time.Minute, Slack: slack, Horizon: 3 * time.Minute}
	for _, want := range []time.Duration{0, time.Minute, 2 * time.Minute, rate.Horizon, rate.Horizon} {
		require.Equal(t, want, p.admit(now, rate))
	}
	require.Zero(t, p.admit(now.Add(time.Minute), rate))
	require.Zero(t, p.admit(now.Add(time.Hour), rate))
	require.Equal(t, time.Minute, p.admit(now.Add(time.Hour), rate), "an idle spell earns no burst")
}

func TestAMistakeInTheSettingsIsKeptForTheCall(t *testing.T) {
	step := Define[int, int]("t", RateLimit("often"), MaxRetries(-1), ID("one")).With(0)
	for _, mistake := range []string{`task "t"`, "RateLimit", "MaxRetries", "belongs on a call"} {
		require.ErrorContains(t, Chain(step).err, mistake)
	}
}
