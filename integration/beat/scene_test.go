package beat_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task/beat"
	"github.com/amqproute/amqproute/topology"
)

const (
	period = 200 * time.Millisecond

	routes = `
queues:
  jobs: {}
  spare: {}
routes:
  - {task: "spare.*", queue: spare}
  - {task: "job.*", queue: jobs}
schedules:
`
	ticking = routes + "  tick: {every: 200ms, task: job.tick, args: [16, 2.0], kwargs: {unit: ms}}\n"
)

// scene is a vhost whose queue "jobs" is being recorded.
type scene struct {
	*clitest.Shell
	t       *testing.T
	vhost   *brokertest.VHost
	channel *amqp.Channel

	mu       sync.Mutex
	received []amqp.Delivery
}

func newScene(t *testing.T, file string) *scene {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(file))
	require.NoError(t, err)
	s := sceneOn(t, brokertest.New(t, topo), file)
	s.record()
	return s
}

func sceneOn(t *testing.T, vhost *brokertest.VHost, file string) *scene {
	s := &scene{t: t, vhost: vhost}
	s.Shell = clitest.New(t, "AMQPROUTE_URL="+vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+vhost.ManagementURL)
	s.Write("topology.yaml", file)
	return s
}

// record consumes "jobs" for as long as the broker stays up.
func (s *scene) record() {
	t := s.t
	conn, err := amqp.Dial(s.vhost.URL)
	require.NoError(t, err)
	s.channel, err = conn.Channel()
	require.NoError(t, err)
	deliveries, err := s.channel.Consume("jobs", "", true, false, false, false, nil)
	require.NoError(t, err)
	var recording sync.WaitGroup
	recording.Go(func() {
		for d := range deliveries {
			s.mu.Lock()
			s.received = append(s.received, d)
			s.mu.Unlock()
		}
	})
	t.Cleanup(func() { _ = conn.Close(); recording.Wait() })
}

func (s *scene) deliveries() []amqp.Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.received)
}

// firings returns a schedule's times in the order received, if their task ids
// agree. "NAME:TASK" means those of one task only.
func (s *scene) firings(schedule string) (times []time.Time) {
	name, only, _ := strings.Cut(schedule, ":")
	for _, d := range s.deliveries() {
		task, _ := d.Headers["task"].(string)
		at, _ := time.Parse(time.RFC3339, fmt.Sprint(d.Headers[beat.HeaderScheduledAt]))
		f := beat.Firing{Entry: beat.Entry{Name: name, Task: cmp.Or(only, task)}, At: at}
		if f.TaskID() == d.Headers["id"] {
			times = append(times, at)
		}
	}
	return times
}

// awaitFiring waits for a firing that is scheduled later than now.
func (s *scene) awaitFiring(schedule string) {
	s.t.Helper()
	now := time.Now()
	testbed.Eventually(s.t, schedule+" fires", func() bool { return slices.ContainsFunc(s.firings(schedule), now.Before) })
}

// account counts the repeats, and the places at which firings are missing.
func (s *scene) account(schedule string) (repeats, gaps int) {
	all := slices.SortedFunc(slices.Values(s.firings(schedule)), time.Time.Compare)
	for i := 1; i < len(all); i++ {
		if step := all[i].Sub(all[i-1]); step == 0 {
			repeats++
		} else if step > period {
			gaps++
		}
	}
	s.t.Logf("%s: %d firings, %d repeats, %d gaps", schedule, len(all), repeats, gaps)
	return repeats, gaps
}

// join starts a scheduler, and waits until it leads or stands by.
func (s *scene) join(args ...string) *clitest.Process {
	s.t.Helper()
	p := s.Start(append([]string{"beat"}, args...)...)
	p.Await("election=beat")
	return p
}

func hasLed(p *clitest.Process) bool { return strings.Contains(p.Output().Stderr, "INFO leading") }

// letPass waits until n more firings are overdue.
func letPass(n int) { time.Sleep(time.Duration(n) * period) }
