//go:build unix

package beat_test

import (
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
)

// spareOnly is an application that shares no queue with the others.
const spareOnly = `
queues: {spare: {}}
routes: [{task: "#", queue: spare}]
schedules:
  tick: {every: 200ms, task: job.tick}
`

func (s *scene) wantEachTickOnce(schedules ...string) {
	s.t.Helper()
	for _, name := range schedules {
		s.awaitFiring(name)
		repeats, gaps := s.account(name)
		require.Zero(s.t, repeats+gaps, name)
	}
}

// awaitSpare takes messages from the queue "spare" until one is of the schedule, and returns the schedules of all.
func (s *scene) awaitSpare(schedule string) (all []any) {
	s.t.Helper()
	testbed.Eventually(s.t, schedule+" reaches spare", func() bool {
		d, ok, err := s.channel.Get("spare", true)
		require.NoError(s.t, err)
		if ok {
			all = append(all, d.Headers["periodic_task_name"])
		}
		return ok && all[len(all)-1] == schedule
	})
	return all
}

func TestEachApplicationInAVHostHasItsSchedulesFired(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	s.Write("other.yaml", routes+"  other: {every: 200ms, task: job.other}\n  tick: {every: 200ms, task: job.own}\n")
	s.Write("third.yaml", spareOnly)
	s.join()
	s.awaitFiring("tick")
	first := s.join("-f", "other.yaml")
	s.join("-f", "other.yaml")
	s.join("-f", "third.yaml")
	s.awaitFiring("other")
	s.awaitSpare("tick")

	first.Signal(syscall.SIGTERM)
	first.Wait().OK()
	s.wantEachTickOnce("tick:job.tick", "tick:job.own", "other")
}

func TestARollingDeployFiresEachTickOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking+"  retired: {every: 200ms, task: job.retired}\n")
	moved := strings.NewReplacer("unit: ms", "unit: s", `"job.*", queue: jobs`, `"job.#", queue: jobs`).Replace(ticking)
	s.Write("new.yaml", moved+"  added: {every: 200ms, task: job.added}\n")
	for _, old := range []*clitest.Process{s.join(), s.join()} {
		s.join("-f", "new.yaml")
		s.wantEachTickOnce("tick", "added", "retired")
		old.Signal(syscall.SIGTERM)
		old.Wait().OK()
	}
	s.wantEachTickOnce("tick", "added")
	s.awaitSilence("retired", "tick")
}

func TestAScheduleThatItsLeaderDropsPassesToAStandby(t *testing.T) {
	t.Parallel()
	both := ticking + "  tock: {every: 200ms, task: job.tock}\n"
	s := newScene(t, both)
	s.Write("unchanged.yaml", both)
	s.join()
	standby := s.join("-f", "unchanged.yaml")
	s.awaitFiring("tock")
	s.Write("topology.yaml", ticking)
	standby.Await("INFO leading")
	s.wantEachTickOnce("tick", "tock")
}

func TestAnApplicationThatWasDownCatchesUpWhileAnotherRan(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	s.Write("other.yaml", routes+"  other: {every: 200ms, task: job.other}\n")
	s.join()
	down := s.join("-f", "other.yaml")
	s.awaitFiring("other")
	down.Signal(os.Kill)
	s.awaitSilence("other", "tick")
	s.join("-f", "other.yaml").Await("fired once for several missed runs")
	s.wantEachTickOnce("tick")
}

func TestAnEntryInASharedRedisGoesByTheRoutesThatItWasAddedWith(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	s.Env = append(s.Env, "AMQPROUTE_RESULTS="+testbed.NewRedis(t).URL)
	s.Write("third.yaml", spareOnly)
	s.Run("schedule", "add", "extra", "job.extra", "--every", "200ms").OK()
	s.join("-f", "third.yaml")
	before := s.awaitSpare("tick")
	s.join()
	s.wantEachTickOnce("extra")
	require.NotContains(t, append(before, s.awaitSpare("tick")...), "extra")

	s.Run("schedule", "add", "moved", "spare.work", "--every", "200ms", "-f", "third.yaml").OK()
	s.awaitSpare("moved")
}

func TestAPolicyWithADeliveryLimitDoesNotCostTheCheckpoint(t *testing.T) {
	t.Parallel()
	s := newScene(t, routes+"  rare: {cron: \"0 0 29 2 *\", task: job.rare}\n")
	testbed.Manage(t, s.vhost.ManagementURL, http.MethodPut, "policies/"+url.PathEscape(s.vhost.Name)+"/all",
		`{"pattern": ".*", "apply-to": "quorum_queues", "definition": {"delivery-limit": 3}}`)
	s.join()
	standby := s.join()
	letPass(55) // in which it reads the checkpoint five times
	require.False(t, hasLed(standby))
}
