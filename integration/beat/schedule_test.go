package beat_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/child"
)

type listed struct {
	Name, Source, When, Task, Problem string
	Paused                            bool
	Next                              []time.Time
}

// awaitSilence waits until witness has fired five times with no firing of schedule.
func (s *scene) awaitSilence(schedule, witness string) {
	s.t.Helper()
	last := func(name string) time.Time { return slices.MaxFunc(s.firings(name), time.Time.Compare) }
	testbed.Eventually(s.t, schedule+" stops firing", func() bool { return last(witness).Sub(last(schedule)) > 5*period })
}

func TestEntriesInRedisArePickedUpLive(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	s.Env = append(s.Env, "AMQPROUTE_RESULTS="+testbed.NewRedis(t).URL)
	s.join()
	s.Run("schedule", "add", "extra", "job.extra", "--every", "200ms", "--args", "[12345678901234567890]").OK("Next:")
	s.awaitFiring("extra")
	require.True(t, slices.ContainsFunc(s.deliveries(), func(d amqp.Delivery) bool {
		return strings.HasPrefix(string(d.Body), "[[12345678901234567890],{},")
	}))

	s.Run("schedule", "pause", "tick").OK("paused")
	s.awaitSilence("tick", "extra")
	s.Run("schedule", "resume", "tick").OK("resumed")
	s.awaitFiring("tick")
	_, gaps := s.account("tick")
	require.Equal(t, 1, gaps, "the pause is not made up for")
	repeats, gaps := s.account("extra")
	require.Zero(t, repeats+gaps)

	s.Run("schedule", "remove", "extra").OK("removed")
	s.awaitSilence("extra", "tick")
}

func TestARedisOutageLosesNoFiringAndNoPause(t *testing.T) {
	t.Parallel()
	s, redis := newScene(t, ticking+"  held: {every: 200ms, task: job.held}\n"), testbed.NewRedis(t)
	s.Env = append(s.Env, "AMQPROUTE_RESULTS="+redis.URL)
	s.Run("schedule", "add", "extra", "job.extra", "--every", "200ms").OK()
	s.Run("schedule", "pause", "held").OK()
	first := s.join()
	s.awaitFiring("extra")
	_, gapsAtStart := s.account("extra")

	redis.Kill()
	first.Await("cannot read Redis")
	s.awaitFiring("extra")
	s.Run("schedule", "list").Exits(1, "tick")
	second := s.join()
	first.Signal(os.Kill)
	second.Await("INFO leading")
	s.awaitFiring("tick")

	require.NoError(t, redis.Restart(t.Context()))
	s.awaitFiring("extra")
	_, gaps := s.account("extra")
	require.Equal(t, gapsAtStart, gaps)
	require.Empty(t, s.firings("held"))
	require.NotContains(t, second.Output().Stderr, "redis: ", "the client's own log is ours to write")
}

func offline(t *testing.T, env ...string) *clitest.Shell {
	t.Helper()
	closed, err := child.FreePort()
	require.NoError(t, err)
	sh := clitest.New(t, append(env, "AMQPROUTE_URL=amqp://"+child.Addr(closed))...)
	sh.Write("topology.yaml", routes+`  nightly: {cron: "0 3 * * *", timezone: Asia/Tokyo, task: job.sales}`)
	return sh
}

func TestListNeedsNoServer(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.Run("schedule", "list").OK("nightly", "0 3 * * * Asia/Tokyo", "03:00:00 JST")
	entry := clitest.JSON[listed](sh.Run("schedule", "list", "--count", "3", "--json").OK())
	require.Len(t, entry.Next, 3)
	require.Equal(t, 18, entry.Next[0].UTC().Hour())
	require.Equal(t, 48*time.Hour, entry.Next[2].Sub(entry.Next[0]))
	sh.Run("schedule", "pause", "nightly").Fails("--results")
	sh.Run("beat").Fails("connect to")
	require.NotContains(t, sh.Run("schedule", "list", "--results", "redis://:se/cret@127.0.0.1").Fails("Redis").Stderr, "cret")
}

func TestScheduleRefusesMistakes(t *testing.T) {
	t.Parallel()
	sh := offline(t, "AMQPROUTE_RESULTS="+testbed.NewRedis(t).URL)
	sh.Run("schedule", "add", "mine", "job.a", "--cron", "@hourly").OK()
	for line, problem := range map[string]string{
		"add x job.a":                                  "either --cron or --every",
		"add x job.a --every 1s --cron @daily":         "either --cron or --every",
		"add x job.a --every 30":                       "--every",
		"add x job.a --cron daily":                     "not a cron expression",
		"add x job.a --cron @daily --timezone Mars":    "unknown time zone",
		"add x job.a --every 1h --timezone Asia/Tokyo": "goes with a cron expression",
		"add x job.a --every 1s --args {}":             "JSON array",
		"add x job.a --every 1s --kwargs {":            "JSON object",
		"add x typo.a --every 1s":                      "no route matches",
		"add mine job.a --every 1s":                    "--replace",
		"add nightly job.a --every 1s --replace":       "in the topology file",
		"remove nightly":                               "in the topology file",
		"remove x":                                     "no such schedule",
		"pause x":                                      "no such schedule",
		"pause mine --group other":                     "no such schedule",
		"list --group a.b":                             "the group",
	} {
		sh.Run(strings.Fields("schedule " + line)...).Fails(problem)
	}
	sh.Run("schedule", "pause", "mine").OK()
	sh.Run("schedule", "add", "mine", "job.b", "--every", "1h", "--replace").OK("paused")
	entries := clitest.Lines[listed](sh.Run("schedule", "list", "--json").OK())
	require.Len(t, entries, 2)
	require.Equal(t, listed{Name: "mine", Source: "redis", When: "every 1h", Task: "job.b", Paused: true, Next: []time.Time{}}, entries[0])

	sh.Write("topology.yaml", routes+"  mine: {every: 1d, task: job.c}")
	sh.Run("schedule", "list").OK("which fires instead")
	sh.Run("schedule", "remove", "mine").OK()
	require.Equal(t, "job.c", clitest.JSON[listed](sh.Run("schedule", "list", "--json").OK()).Task)
}
