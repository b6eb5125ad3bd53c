package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/amqproute/amqproute/internal/printable"
	"github.com/amqproute/amqproute/observe/promhook"
)

var errStopping = errors.New("stopping")

// serve answers requests until stop is called. From the end of ctx it reports ill health.
func (s *Service) serve(ctx context.Context, parts []Part) (stop func(), err error) {
	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return nil, fmt.Errorf("cannot serve health and metrics on %q, which should be a free address such as 127.0.0.1:9090: %w", s.listen, err)
	}
	health := func() error {
		if ctx.Err() != nil {
			return errStopping
		}
		problems := make([]error, len(parts))
		for i, part := range parts {
			problems[i] = part.Health()
		}
		return errors.Join(problems...)
	}
	s.register(parts, health)

	mux := http.NewServeMux()
	mux.Handle("GET /livez", verdict(func() error { return nil }))
	mux.Handle("GET /healthz", verdict(health))
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{s.registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{}))
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("no longer serving health and metrics", "error", err)
		}
	}()
	s.log.Info("serving health and metrics", "address", listener.Addr().String())
	return func() {
		_ = server.Close()
		<-done
	}, nil
}

func verdict(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, printable.Text(err.Error()), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// A candidate is a part of which only one at a time does the work.
type candidate interface{ Leading() bool }

func (s *Service) register(parts []Part, health func() error) {
	var candidates []candidate
	for _, part := range parts {
		if source, ok := part.(promhook.Source); ok {
			s.metrics.Watch(source)
		}
		if c, ok := part.(candidate); ok {
			candidates = append(candidates, c)
		}
	}
	if candidates != nil {
		s.registry.MustRegister(flag("amqproute_leading", "1 while a scheduler or mailer of this process leads.",
			func() bool { return slices.ContainsFunc(candidates, candidate.Leading) }))
	}
	s.registry.MustRegister(s.metrics, flag("amqproute_healthy", "1 while /healthz succeeds.", func() bool { return health() == nil }))
	if s.watcher != nil {
		s.registry.MustRegister(flag("amqproute_topology_current", "0 while the topology's files are refused, and an older version is in force.",
			func() bool { return s.watcher.Refusal() == nil }))
	}
}

// flag returns a gauge that is 1 while holds reports true, and otherwise 0.
func flag(name, help string, holds func() bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}
