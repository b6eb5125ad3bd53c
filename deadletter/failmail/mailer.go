// Package failmail sends mail when messages are parked, whether by a consumer
// or by the broker itself.
//
// It never reads a dead queue. The broker copies each parked message to a queue
// of notices (tap.go), and one of any number of mailers turns what has gathered
// there into a digest (digest.go) and sends it (smtp.go).
package failmail

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/tap"
	"github.com/amqproute/amqproute/topology"
)

const (
	defaultInterval = 5 * time.Minute
	// gatherTime lets the failures that come together share the first mail.
	gatherTime = 5 * time.Second
	retryPause = 30 * time.Second
	noticePoll = 500 * time.Millisecond
	stopGrace  = 20 * time.Second
)

// Config configures a Mailer. URL, Topology, SMTP, From and To are required.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// Topology names the dead queues to watch.
	Topology *topology.Topology
	// SMTP is smtp://user:password@host:587, which requires STARTTLS, or
	// smtps://user:password@host:465. The parameter cacertfile names a CA to
	// trust, and tls=none allows a relay that has neither TLS nor a login.
	SMTP string
	// From and each of To is an address, with or without a name.
	From string
	// To also identifies the mailer: those with the same addresses share the work.
	To []string
	// Interval is the least time between two mails. The default is 5 minutes.
	Interval time.Duration
	// Bodies adds the start of a message's body to each example.
	Bodies bool
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Mailer is safe for concurrent use.
type Mailer struct {
	interval time.Duration
	bodies   bool
	vhost    string
	log      *slog.Logger
	post     *post
	election *lock.Election

	dead       atomic.Pointer[[]string] // the queues to watch
	tapProblem atomic.Pointer[error]
	unsent     atomic.Pointer[error] // why the last mail failed

	// These belong to Run's goroutine.
	conn     *broker.Conn // of tap
	tap      *tap.Tap
	nextMail time.Time
}

// New checks the configuration. It does not connect; Run does.
func New(config Config) (*Mailer, error) {
	switch {
	case config.Topology == nil:
		return nil, errors.New("a mailer needs a Topology to find the dead queues")
	case config.Interval < 0:
		return nil, errors.New("the interval between mails must not be negative")
	}
	dialer, err := broker.NewDialer(broker.Options{
		URL: config.URL, VHost: config.Topology.VHost, TLS: config.TLS, Name: broker.DefaultName("failure mail"), Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	m := &Mailer{
		interval: cmp.Or(config.Interval, defaultInterval), bodies: config.Bodies,
		vhost: dialer.Endpoints()[0].VHost, log: dialer.Logger(),
	}
	if m.post, err = newPost(config, m.log); err != nil {
		return nil, err
	}
	m.election = &lock.Election{Dialer: dialer, Name: "mail." + m.post.audience(), Grace: stopGrace, Attend: m.attend, Lead: m.lead}
	return m, m.SetTopology(config.Topology)
}

// Run watches and mails until ctx ends, and then returns nil. It fails only at
// the start, if the broker cannot be reached or refuses it. While the mail
// server is down, the notices wait on the broker. Run can be called once.
func (m *Mailer) Run(ctx context.Context) error { return m.election.Run(ctx) }

// Test sends a mail that reports no failure, to prove the settings.
func (m *Mailer) Test(ctx context.Context) error {
	return m.post.send(ctx, "[amqproute] Test of failure mail", "Reports of parked messages will reach this address.\n")
}

// SetTopology switches to the dead queues of another topology, which must already be applied.
func (m *Mailer) SetTopology(topo *topology.Topology) error {
	if topo == nil {
		return errors.New("the topology is nil")
	}
	if err := m.election.Dialer.CheckVHost(topo.VHost); err != nil {
		return err
	}
	var dead []string
	for _, q := range topo.Objects().Queues {
		if q.Role == topology.RoleDead {
			dead = append(dead, q.Name)
		}
	}
	m.dead.Store(&dead)
	return nil
}

// Leading reports whether this mailer is the one that sends.
func (m *Mailer) Leading() bool { return m.election.Leading() }

// Health is nil while every dead queue is watched and the last mail, if any, went out.
func (m *Mailer) Health() error {
	problems := []error{m.election.Health()}
	for _, problem := range []*error{m.tapProblem.Load(), m.unsent.Load()} {
		if problem != nil {
			problems = append(problems, *problem)
		}
	}
	return errors.Join(problems...)
}

// attend keeps this process's dead queues tapped. The leader may know others.
func (m *Mailer) attend(_ context.Context, conn *broker.Conn) error {
	if m.conn != conn {
		m.conn, m.tap = conn, tap.New(conn, "amqproute."+m.election.Name)
	}
	missing, err := m.tap.Renew(*m.dead.Load()...)
	if err != nil {
		return fmt.Errorf("watch the dead queues: %w", err)
	}
	var problem error
	if len(missing) > 0 {
		problem = fmt.Errorf("dead queue %q does not exist (%d in all): apply the topology", missing[0], len(missing))
	}
	if before := m.tapProblem.Swap(&problem); problem != nil && (before == nil || *before == nil) {
		m.log.Warn("cannot watch every dead queue", "error", problem)
	}
	return nil
}

func (m *Mailer) lead(ctx context.Context, conn *broker.Conn, stop <-chan struct{}) error {
	var noticed time.Time // when the oldest waiting notice was first seen
	for {
		if err := m.attend(ctx, conn); err != nil {
			return err
		}
		waiting, err := m.tap.Waiting()
		switch now := time.Now(); {
		case err != nil:
			return err
		case waiting == 0:
			noticed = time.Time{}
			m.unsent.Store(nil)
		case noticed.IsZero():
			noticed = now
		case now.After(m.nextMail) && now.Sub(noticed) >= min(gatherTime, m.interval):
			if err := m.report(ctx, conn); err != nil {
				return err
			}
			noticed = time.Time{}
		}
		select {
		case <-time.After(noticePoll):
		case <-stop:
			return nil
		}
	}
}

// report mails the waiting notices, and removes them once the server has the
// mail. Only the broker's failures are returned.
func (m *Mailer) report(ctx context.Context, conn *broker.Conn) error {
	d := newDigest(m.vhost, m.bodies)
	var failure error
	visit := func(notice *amqp.Delivery) move.Step {
		m.tap.Unwrap(notice)
		return d.visit(notice)
	}
	_, err := move.Drain(ctx, conn, nil, move.Job{Queue: m.tap.Queue(), Visit: visit, Commit: func() error {
		if d.total > 0 {
			failure = m.post.send(ctx, d.subject(), d.text())
		}
		return failure
	}})
	m.unsent.Store(&failure)
	switch {
	case failure != nil:
		m.nextMail = time.Now().Add(min(retryPause, m.interval))
		m.log.Error("cannot send failure mail; it will be tried again", "messages", d.total, "error", failure)
		return nil
	case err == nil:
		m.nextMail = time.Now().Add(m.interval)
		m.log.Info("sent failure mail", "messages", d.total)
	}
	return err
}
