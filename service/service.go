// Package service runs consumers, task workers, schedulers and mailers as a
// long-lived process: it reloads their topology, serves their health and
// metrics over HTTP, and stops them together.
//
//	svc, err := service.New(service.Config{URL: url, Paths: []string{"topology.yaml"}, Listen: "127.0.0.1:9090"})
//	c, err := consumer.New(consumer.Config{URL: url, Topology: svc.Topology(), Hooks: svc.Hooks()})
//	c.Handle("sms", handle)
//	err = svc.Run(service.UntilSignal(), c)
package service

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/observe/promhook"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reload"
)

// A Part is something that a service runs, such as a *consumer.Consumer, a
// *task.Worker, a *beat.Scheduler or a *failmail.Mailer.
type Part interface {
	// Run works until ctx ends, and then stops gracefully.
	Run(ctx context.Context) error
	// Health says what is wrong, or is nil. It must not block.
	Health() error
	// SetTopology switches to another topology, or keeps the old one and says why.
	SetTopology(*topology.Topology) error
}

// Config configures a Service.
type Config struct {
	// URL is the broker on which a changed topology must be applied before it is loaded.
	URL string
	// Paths are the topology's files or folders. With none, there is no topology.
	Paths []string
	// Listen is the address of /healthz, /livez and /metrics, such as
	// "127.0.0.1:9090". If it is empty, nothing is served.
	Listen string
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Service is one process's set of parts.
type Service struct {
	listen   string
	log      *slog.Logger
	watcher  *reload.Watcher // nil without a topology
	metrics  *promhook.Metrics
	registry *prometheus.Registry
}

// New loads the topology, without touching the network.
func New(config Config) (*Service, error) {
	s := &Service{listen: config.Listen, log: config.Logger, metrics: promhook.New(), registry: prometheus.NewRegistry()}
	if s.log == nil {
		s.log = slog.Default()
	}
	if len(config.Paths) > 0 {
		var err error
		s.watcher, err = reload.Open(reload.Config{URL: config.URL, Paths: config.Paths, TLS: config.TLS, Logger: s.log})
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Topology returns the topology in force, or nil if there is none.
func (s *Service) Topology() *topology.Topology {
	if s.watcher == nil {
		return nil
	}
	return s.watcher.Topology()
}

// Hooks returns what a consumer or worker needs for its attempts to be counted
// in /metrics. It is empty if nothing is served.
func (s *Service) Hooks() []consumer.Hook {
	if s.listen == "" {
		return nil
	}
	return []consumer.Hook{s.metrics.Handled}
}

// Registry takes further metrics for /metrics, which also serves those of
// Prometheus's default registry.
func (s *Service) Registry() prometheus.Registerer { return s.registry }

// Run runs the parts until ctx ends or one of them returns, then stops the rest
// and waits for them. Meanwhile it takes SIGHUP as a request to reload. It
// returns the parts' errors. Run can be called once.
func (s *Service) Run(ctx context.Context, parts ...Part) error {
	if len(parts) == 0 {
		return errors.New("nothing to run: give Run at least one part")
	}
	defer context.AfterFunc(ctx, func() { s.log.Info("stopping") })()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if s.listen != "" {
		closeServer, err := s.serve(ctx, parts)
		if err != nil {
			return err
		}
		defer closeServer() // only after the parts have drained
	}
	var running sync.WaitGroup
	if s.watcher != nil {
		defer onHangUp(s.watcher.Reload, stop)()
		running.Go(func() {
			s.watcher.Run(ctx, func(topo *topology.Topology) error { return s.adopt(parts, topo) })
		})
	}
	failures := make([]error, len(parts))
	for i, part := range parts {
		running.Go(func() {
			defer stop()
			failures[i] = part.Run(ctx)
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

// adopt gives the topology to all the parts or to none.
func (s *Service) adopt(parts []Part, topo *topology.Topology) error {
	for i, part := range parts {
		if err := part.SetTopology(topo); err != nil {
			for _, earlier := range parts[:i] {
				err = errors.Join(err, earlier.SetTopology(s.Topology()))
			}
			return err
		}
	}
	return nil
}
