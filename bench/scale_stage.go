package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

// silent takes the log of failures that a scene brings about.
var silent = slog.New(slog.DiscardHandler)

// A stage is what the steps of a scene share at one size.
type stage struct {
	*harness.Run
	n int
	// ctx ends when the scene is over, or when fail is called.
	ctx  context.Context
	fail context.CancelCauseFunc

	vhost *harness.VHost
	env   []string // for commands
	// stop ends what was last started in the background, and waits for it.
	stop func() error
	// setTopology belongs to that too, where a step times it.
	setTopology func(*topology.Topology) error

	publisher *publisher.Publisher
	client    *task.Client
	monitor   *runningMonitor
	redisURL  string
	smtpURL   string
	inboxURL  string // lists what the mail server has got
}

func newStage(ctx context.Context, r *harness.Run, n int) *stage {
	s := &stage{Run: r, n: n}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	r.Cleanup(func() error { s.fail(nil); return nil })
	return s
}

// check ends the scene if err is not nil.
func (s *stage) check(err error) {
	if err != nil {
		s.fail(err)
	}
}

// expand fills in a template. $n is the size. A line with $i is repeated for
// each i from 1 to n, and there $h is i-1.
func (s *stage) expand(template string) string {
	var text strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(template, "$n", strconv.Itoa(s.n))) {
		if !strings.Contains(line, "$i") {
			text.WriteString(line)
			continue
		}
		line = strings.TrimSuffix(line, "\n") + "\n"
		for i := range s.n {
			text.WriteString(strings.ReplaceAll(strings.ReplaceAll(line, "$h", strconv.Itoa(i)), "$i", strconv.Itoa(i+1)))
		}
	}
	return text.String()
}

// names returns the n names that a template such as "queue$i" stands for.
func (s *stage) names(template string) []string { return strings.Fields(s.expand(template)) }

func (s *stage) path(name string) string { return filepath.Join(s.vhost.Dir, name) }
func (s *stage) file() string            { return s.path("topology.yaml") }

// inFolder sets a scene in an empty folder, with no broker.
var inFolder = given(func(s *stage) error {
	dir, err := s.TempDir()
	s.vhost = &harness.VHost{Dir: dir}
	return err
})

// inVHost sets a scene in a fresh vhost, with the template applied unless it is empty.
func inVHost(template string) step {
	return given(func(s *stage) (err error) {
		s.vhost, err = s.VHost(s.ctx, s.expand(template))
		return err
	})
}

// withFile writes and loads the topology file, and leaves the broker alone.
func withFile(template string) step { return given(func(s *stage) error { return s.write(template) }) }

func (s *stage) write(template string) (err error) {
	if err = os.WriteFile(s.file(), []byte(s.expand(template)), 0o600); err == nil {
		s.vhost.Topology, err = topology.Load(s.file())
	}
	return err
}

var withRedis = given(func(s *stage) error {
	server, err := testbed.StartRedis(s.ctx)
	if err == nil {
		s.Cleanup(func() error { server.Stop(); return nil })
		s.redisURL, s.env = server.URL, append(s.env, "AMQPROUTE_RESULTS="+server.URL)
	}
	return err
})

// background starts run, which ends at s.stop or with the scene. Its failure ends the scene.
func (s *stage) background(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan error, 1)
	go func() {
		err := run(ctx)
		s.check(err)
		done <- err
	}()
	s.stop = sync.OnceValue(func() error { cancel(); return <-done })
	s.Cleanup(s.stop)
}

// stopping times the end of what was last started in the background.
func stopping(name string) step { return call(name, func(s *stage) error { return s.stop() }) }

// until polls for a condition. An error from it ends the scene.
func (s *stage) until(done func() (bool, error)) error {
	for began := time.Now(); ; {
		ok, err := done()
		if s.check(err); ok {
			return err
		}
		if !broker.Sleep(s.ctx, time.Millisecond+time.Since(began)/50) {
			return context.Cause(s.ctx)
		}
	}
}

// holds waits until a queue has at least count messages ready.
func (s *stage) holds(queue string, count int) error {
	conn, err := amqp.Dial(s.vhost.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel := sync.OnceValues(conn.Channel)
	return s.until(func() (bool, error) {
		ch, err := channel()
		if err != nil {
			return false, err
		}
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return q.Messages >= count, err
	})
}

// times calls do with each of 0 to n-1, until it fails.
func (s *stage) times(do func(i int) error) error {
	for i := range s.n {
		if err := do(i); err != nil {
			return err
		}
	}
	return nil
}

// atLeast passes on err, or else checks that a step gave as many results as it should.
func atLeast(want, got int, err error) error {
	if got < want {
		return cmp.Or(err, fmt.Errorf("got %d results, want %d", got, want))
	}
	return err
}

func errOf[T any](_ T, err error) error { return err }
