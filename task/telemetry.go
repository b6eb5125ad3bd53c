package task

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/amqproute/amqproute/task/events"
	"github.com/amqproute/amqproute/task/protocol"
)

// telemetry turns the stages of tasks into Celery's events.
type telemetry struct {
	sender *events.Sender
	on     atomic.Bool
}

// newTelemetry makes that of a worker, or with a nil load that of a client.
func newTelemetry(config *Config, name string, load events.Load) (*telemetry, error) {
	sender, err := events.NewSender(config.link("events"), name, load)
	if err != nil {
		return nil, err
	}
	t := &telemetry{sender: sender}
	t.on.Store(config.Events)
	return t, nil
}

// processName is the name of a client in events, and the default one of a worker.
func processName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("go%d@%s", os.Getpid(), host)
}

// observe is an Observer.
func (t *telemetry) observe(e Event) {
	if !t.on.Load() {
		return
	}
	r := e.Request
	event := events.Event{Type: events.Type(e.Stage), TaskID: r.ID}
	switch e.Stage {
	case Sent, Received:
		event.Name, event.RootID, event.ParentID, event.Queue = r.Task, r.RootID, r.ParentID, e.Queue
		event.Retries, event.ETA, event.Expires = r.Retries, r.ETA, r.Expires
		event.Args, event.Kwargs = shownArguments(r)
	case Succeeded:
		event.Result, event.Runtime = protocol.Display(e.Result), e.Runtime
	case Retried, Failed:
		event.Exception, event.Traceback = e.Err.Error(), e.Err.Traceback
	case Revoked:
		event.Terminated, event.Expired = e.Err.Message == errTerminated.Message, e.Err.Message == errExpired.Message
	}
	t.sender.Send(&event)
}

// shownArguments prefers the caller's own text, which is how Celery keeps a secret off dashboards.
func shownArguments(r *protocol.Request) (args, kwargs string) {
	args, hasArgs := r.Headers["argsrepr"].(string)
	kwargs, hasKwargs := r.Headers["kwargsrepr"].(string)
	if hasArgs && hasKwargs {
		return args, kwargs
	}
	plainArgs, plainKwargs := "[]", "{}"
	if len(r.Args)+len(r.Kwargs) > 0 {
		plainArgs, plainKwargs = r.Display()
	}
	if !hasArgs {
		args = plainArgs
	}
	if !hasKwargs {
		kwargs = plainKwargs
	}
	return args, kwargs
}

// background starts loops that outlast ctx. stop ends them and waits for them.
func background(ctx context.Context, loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
