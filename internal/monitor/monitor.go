// Package monitor is the dashboard behind `amqproute monitor`.
//
// A poller reads the broker (poller.go) and a receiver feeds the task history.
// Each page has one view function, whose result is rendered by a template or,
// under /api/, written as JSON (routes.go). Pages hold no logic in the browser:
// static/app.js fetches the page again and patches in what changed.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/internal/monitor/access"
	"github.com/amqproute/amqproute/internal/monitor/history"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/events"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// DefaultInterval is the time between readings unless told otherwise.
const DefaultInterval = 2 * time.Second

// Config says what to watch. URL and Gate are required.
type Config struct {
	// URL and ManagementURL are as in [reconcile.Config].
	URL, ManagementURL string
	// Paths are the topology's files. With none, the vhost is shown as it is found.
	Paths []string
	// Results is the Redis URL for schedules, and Group is theirs as in beat.Config.
	Results, Group string
	// Gate says who may look and change.
	Gate *access.Gate
	// Interval is the least time between readings of the broker.
	Interval time.Duration
	// Tasks is how many recent tasks to remember, by default [history.DefaultTasks].
	Tasks int
	// LeaveEvents keeps the monitor from asking workers to send task events. So
	// does a read-only Gate.
	LeaveEvents bool
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Monitor watches one vhost.
type Monitor struct {
	config Config
	log    *slog.Logger

	file       *file
	reconciler *reconcile.Reconciler
	poller     *poller
	dead       *deadletter.Client
	events     *events.Receiver
	history    *history.History
	control    *control.Client
	pages      pages
}

// New loads the files and checks the configuration, without touching the network.
func New(config Config) (*Monitor, error) {
	config.Interval = cmp.Or(config.Interval, DefaultInterval)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	file, err := openFile(config)
	if err != nil {
		return nil, err
	}
	log, url, topo, vhost := config.Logger, config.URL, file.topology(), file.dialer.Endpoints()[0].VHost
	m := &Monitor{config: config, log: log, file: file, history: history.New(cmp.Or(config.Tasks, history.DefaultTasks)), pages: parsePages()}
	var errs [4]error
	m.reconciler, errs[0] = reconcile.New(reconcile.Config{URL: url, ManagementURL: config.ManagementURL, VHost: vhost, Logger: log})
	m.dead, errs[1] = deadletter.New(deadletter.Config{URL: url, Topology: topo, Logger: log})
	m.events, errs[2] = events.NewReceiver(events.Config{URL: url, VHost: vhost, Logger: log})
	m.control, errs[3] = control.NewClient(control.Config{URL: url, VHost: vhost, Logger: log})
	if err := cmp.Or(errs[:]...); err != nil {
		file.close()
		return nil, err
	}
	m.poller = newPoller(m.reconciler.Watch(), file, config.Interval, log)
	return m, nil
}

// Serve watches the broker and answers requests until ctx ends, and then closes
// the listener and every connection. A broker that is down is no error: the pages
// say so. Call it once.
func (m *Monitor) Serve(ctx context.Context, listener net.Listener) error {
	defer m.reconciler.Close()
	defer m.poller.watch.Close()
	defer m.control.Close()
	defer m.file.close()

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { m.file.follow(ctx) })
	running.Go(func() { m.poller.run(ctx) })
	running.Go(func() { m.events.Run(ctx, func(batch []events.Event) { m.history.Add(batch, time.Now()) }) })
	if !m.config.LeaveEvents && !m.config.Gate.ReadOnly() {
		running.Go(func() { m.greet(ctx) })
	}

	var answering sync.RWMutex // held for reading by every request
	handler := m.handler()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answering.RLock()
			defer answering.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(m.log.Handler(), slog.LevelDebug), // failed handshakes, mostly
	}
	running.Go(func() {
		// Requests end with ctx, but must have time to put dead letters back in order.
		// Server.Shutdown would also wait for the spare connections that browsers open.
		<-ctx.Done()
		_ = server.Close()
		answering.Lock()
		defer answering.Unlock()
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
