package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter/failmail"
	"github.com/amqproute/amqproute/internal/testbed/child"
	"github.com/amqproute/amqproute/internal/testbed/throwaway"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/service"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
	"github.com/amqproute/amqproute/topology/reload"
)

const (
	// servicesFile has a retry queue and a dead queue for each of its queues.
	servicesFile = `
exchanges:
  jobs: {type: topic}
  regions: {type: headers}
queues:
  q$i: {retry: {delays: [5s]}, bindings: [{exchange: jobs, keys: [job.$i, all]}, {exchange: regions, headers: {region: r$i}}]}
routes: [{task: "#", exchange: jobs}]
policies:
  p$i: {pattern: '^q$i$', apply_to: queues, definition: {max-length: 1000}}
`
	// classicFile has queues that are emptied without waiting for a quorum queue's counts.
	classicFile = `
owns: ["q*"]
defaults: {type: classic, dead_letter: none}
exchanges: {jobs: {type: topic}}
queues:
  q$i: {bindings: [{exchange: jobs, keys: [all, a.$i, b.$i, c.$i]}, {exchange: amq.match, headers: {region: $i}}]}
`
	// quorumFile takes an exchange type and a TTL.
	quorumFile = `
exchanges:
  x$i: {type: %s}
queues:
  q$i: {ttl: %s, bindings: [{exchange: x$i, keys: [job]}]}
`
)

var vhostScenes = []scene{{"vhost: n quorum queues with retries and policies", 1, 20, []step{
	inVHost(""),
	withFile(servicesFile),
	cliEach("plan", "+ queue").as("amqproute plan, all new"),
	cli("apply", ""),
	cli("apply", "").as("amqproute apply, unchanged"),
	cli("plan --exit-code", ""),
	cliEach("status", "\n"),
	cli("export", "q$n"),
	reconciling("Reconciler.Plan", func(s *stage, r *reconcile.Reconciler) error { return errOf(r.Plan(s.ctx)) }),
	reconciling("Reconciler.Status", func(s *stage, r *reconcile.Reconciler) error {
		rows, err := r.Status(s.ctx)
		return atLeast(s.n, len(rows), err)
	}),
	reconciling("Watch.Read, Status, Traffic", func(s *stage, r *reconcile.Reconciler) error {
		w := r.Watch()
		defer w.Close()
		return errors.Join(errOf(w.Read(s.ctx)), errOf(w.Status(s.ctx, s.vhost.Topology)), errOf(w.Traffic(s.ctx)))
	}),
	call("reload.Watcher, from no queues", reloadServices),

	withPublisher,
	call("Publish, to all n", func(s *stage) error { return s.publisher.Publish(s.ctx, publisher.Message{Task: "all"}) }),
	call("Service.Run, until each queue is served", serveAll),
	call("Consumer.SetTopology", func(s *stage) error { return s.setTopology(s.vhost.Topology) }),
	stopping("Service.Run, stopping"),

	withMailServer,
	call("Mailer.Run, until it watches", func(s *stage) error {
		m, err := failmail.New(failmail.Config{
			URL: s.vhost.URL, Topology: s.vhost.Topology, SMTP: s.smtpURL, From: "a@example.com", To: []string{"b@example.com"}, Logger: silent,
		})
		if err != nil {
			return err
		}
		s.setTopology = m.SetTopology
		s.background(m.Run)
		return s.until(func() (bool, error) { return m.Leading() && m.Health() == nil, nil })
	}),
	call("Mailer.SetTopology", func(s *stage) error { return s.setTopology(s.vhost.Topology) }),
	stopping("Mailer.Run, stopping"),

	withMonitor,
	page("/flow", "q1"), page("/api/flow?q=all", "q$n"),
	page("/queues", "q1"), page("/api/queues?limit=1000", "q$n"),
	page("/queue?name=q1", "q1"), page("/metrics", "q$n"),
	call("brokertest.New", newTestVHost),
}}, {"vhost: n classic queues, pruned", 1, 50, []step{
	inVHost(""),
	withFile(classicFile),
	cli("apply --amqp-only", ""),
	withFile(strings.Replace(classicFile, ", b.$i, c.$i]}, {exchange: amq.match, headers: {region: $i}}", "]}", 1)),
	cliEach("apply --prune-bindings", "key c."),
	withFile("owns: ['q*']\nexchanges: {jobs: {type: topic}}"),
	cli("apply --prune", "q$n"),
}}, {"vhost: n classic queues with 100 messages each, migrated", 0, 10, []step{
	inVHost(classicFile),
	given(func(s *stage) error {
		return errOf(invocation{line: "publish --exchange jobs --key all --lines", stdin: strings.Repeat("body\n", 100)}.run(s))
	}),
	withFile(strings.Replace(classicFile, "type: classic", "type: classic, max_priority: 5", 1)),
	cli("apply --migrate", "q$n"),
	given(func(s *stage) error { return s.consume(consumer.Config{Limit: 100}, succeed, s.names("q$i")...) }),
}}, {"vhost: n quorum queues and their exchanges, migrated and pruned", 0, 3, []step{
	inVHost(fmt.Sprintf(quorumFile, "topic", "1h")),
	withFile(fmt.Sprintf(quorumFile, "topic", "2h")),
	cli("apply --migrate", "q$n").as("amqproute apply --migrate, the queues"),
	withFile(fmt.Sprintf(quorumFile, "direct", "2h")),
	cli("apply --migrate", "x$n").as("amqproute apply --migrate, the exchanges"),
	withFile("owns: ['q*', 'x*']"),
	cli("apply --prune", "q$n"),
}}}

func reconciling(name string, do func(*stage, *reconcile.Reconciler) error) step {
	return pure(name, func(s *stage) error {
		r, err := reconcile.New(reconcile.Config{URL: s.vhost.URL, ManagementURL: s.vhost.ManagementURL, Topology: s.vhost.Topology})
		if err != nil {
			return err
		}
		defer r.Close()
		return do(s, r)
	})
}

// reloadServices has a watcher of an empty file adopt the one that is applied.
func reloadServices(s *stage) error {
	if err := s.write("version: 1"); err != nil {
		return err
	}
	w, err := reload.Open(reload.Config{URL: s.vhost.URL, Paths: []string{s.file()}, Logger: silent})
	if err := cmp.Or(err, s.write(servicesFile)); err != nil {
		return err
	}
	ctx, adopted := context.WithCancel(s.ctx)
	defer adopted()
	w.Run(ctx, func(*topology.Topology) error { adopted(); return nil })
	return atLeast(s.n, len(w.Topology().Queues), w.Refusal())
}

// serveAll leaves a service running once it has handled a message from each queue.
func serveAll(s *stage) error {
	svc, err := service.New(service.Config{URL: s.vhost.URL, Paths: []string{s.file()}, Listen: "127.0.0.1:0", Logger: silent})
	if err != nil {
		return err
	}
	c, err := consumer.New(consumer.Config{URL: s.vhost.URL, Topology: svc.Topology(), Hooks: svc.Hooks()})
	if err != nil {
		return err
	}
	s.setTopology = c.SetTopology
	handled := make(chan struct{}, s.n)
	for _, queue := range s.names("q$i") {
		c.Handle(queue, func(context.Context, *consumer.Message) error { handled <- struct{}{}; return nil })
	}
	s.background(func(ctx context.Context) error { return svc.Run(ctx, c) })
	return s.until(func() (bool, error) { return len(handled) == s.n, nil })
}

var withMailServer = given(func(s *stage) error {
	smtp, err := child.FreePort()
	web, webErr := child.FreePort()
	if err := cmp.Or(err, webErr); err != nil {
		return err
	}
	server, err := child.Start(exec.Command("mailpit", "--smtp", child.Addr(smtp), "--listen", child.Addr(web),
		"--database", s.path("mail.db"), "--disable-version-check", "--smtp-disable-rdns"))
	if err != nil {
		return err
	}
	s.Cleanup(func() error { server.Kill(); return nil })
	s.smtpURL, s.inboxURL = "smtp://"+child.Addr(smtp)+"?tls=none", "http://"+child.Addr(web)+"/api/v1/messages"
	s.env = append(s.env, "AMQPROUTE_SMTP="+s.smtpURL, "AMQPROUTE_MAIL_FROM=a@example.com", "AMQPROUTE_MAIL_TO=b@example.com")
	return cmp.Or(server.AwaitPort(s.ctx, smtp), server.AwaitPort(s.ctx, web))
})

// gotMail waits until the mail server has so many mails.
func gotMail(count int) func(*stage) error {
	return func(s *stage) error {
		return s.until(func() (bool, error) {
			var inbox struct{ Total int }
			err := harness.GetJSON(s.ctx, s.inboxURL, &inbox)
			return inbox.Total >= count, err
		})
	}
}

var withMonitor = step{"amqproute monitor, until live", func(s *stage) (cost, error) {
	return s.inMonitor(func(s *stage) (err error) {
		s.monitor, err = startMonitor(s.ctx, s.Run, s.vhost, s.env...)
		return err
	})
}}

// inMonitor times do, and gives the monitor's resident memory after it.
func (s *stage) inMonitor(do func(*stage) error) (cost, error) {
	c, err := call("", do).run(s)
	if err == nil {
		c.mib, err = harness.ResidentMiB(s.monitor.pid)
	}
	return c, err
}

// page reads a page of the monitor, which must have the given text.
func page(path, has string) step { return request(http.MethodGet, path, "", has) }

func request(method, path, body, has string) step {
	return step{method + " " + path, func(s *stage) (cost, error) {
		return s.inMonitor(func(s *stage) error {
			request, err := http.NewRequestWithContext(s.ctx, method, s.monitor.URL+path, strings.NewReader(body))
			if err != nil {
				return err
			}
			request.Header.Set("Content-Type", "application/json")
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			if response.StatusCode != http.StatusOK || !strings.Contains(string(text), s.expand(has)) {
				return fmt.Errorf("%s, without %q: %.500s", response.Status, has, text)
			}
			return err
		})
	}}
}

// newTestVHost has brokertest use the broker that is already running.
func newTestVHost(s *stage) error {
	if err := cmp.Or(os.Setenv(throwaway.EnvURL, s.vhost.URL), os.Setenv(throwaway.EnvManagementURL, s.vhost.ManagementURL)); err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		brokertest.New(stageTest{stage: s}, s.vhost.Topology)
	}()
	<-done
	return context.Cause(s.ctx)
}

// stageTest is as much of a test as brokertest uses. Like a test, it needs a goroutine of its own.
type stageTest struct {
	testing.TB
	stage *stage
}

func (stageTest) Helper()      {}
func (stageTest) Name() string { return "bench" }
func (t stageTest) Cleanup(f func()) {
	t.stage.Cleanup(func() error { f(); return context.Cause(t.stage.ctx) })
}
func (t stageTest) Errorf(format string, args ...any) { t.stage.fail(fmt.Errorf(format, args...)) }
func (t stageTest) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}
