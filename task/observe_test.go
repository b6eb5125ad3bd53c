package task

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology"
)

func TestAPanicInAnObserverIsLoggedAndStopsNoOther(t *testing.T) {
	var log bytes.Buffer
	var seen []Stage
	config := Config{
		Topology: &topology.Topology{}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Observers: []Observer{func(Event) { panic("out of order") }, func(e Event) { seen = append(seen, e.Stage) }},
	}
	require.NoError(t, config.check())
	observers(config.Observers).notify(Event{Stage: Succeeded})
	require.Equal(t, []Stage{Succeeded}, seen)
	require.Contains(t, log.String(), `stage=task-succeeded panic="out of order"`)
}
