//go:build unix

package beat_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
)

// depose ends the leader of three schedulers again and again, and starts another each time.
func depose(s *scene, signal os.Signal, times int) {
	fleet := []*clitest.Process{s.join(), s.join(), s.join()}
	s.awaitFiring("tick")
	for i := range times {
		testbed.Eventually(s.t, "one leads", func() bool { return slices.ContainsFunc(fleet, hasLed) })
		leader := slices.IndexFunc(fleet, hasLed)
		require.False(s.t, slices.ContainsFunc(fleet[leader+1:], hasLed), "two lead")
		if i%3 > 0 { // and otherwise while it may still be taking over
			s.awaitFiring("tick")
		}
		if i%3 == 2 { // aim between a publish and its checkpoint
			time.Sleep(time.Until(time.Now().Truncate(period).Add(period + time.Duration(i)*time.Millisecond/2)))
		}
		fleet[leader].Signal(signal)
		if ended := fleet[leader].Wait(); signal == syscall.SIGTERM {
			ended.OK()
		}
		fleet[leader] = s.join()
	}
	s.awaitFiring("tick")
}

func TestKilledLeadersSkipNoFiring(t *testing.T) {
	t.Parallel()
	const kills = 20
	s := newScene(t, ticking)
	depose(s, os.Kill, kills)
	repeats, gaps := s.account("tick")
	require.Zero(t, gaps)
	require.LessOrEqual(t, repeats, kills)

	first := s.deliveries()[0]
	require.Equal(t, "job.tick", first.Headers["task"])
	require.Contains(t, string(first.Body), `[[16,2.0],{"unit":"ms"},`)
	require.Len(t, s.deliveries(), len(s.firings("tick")), "every id stands for a firing")
}

func TestStoppedLeadersRepeatNoFiring(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	depose(s, syscall.SIGTERM, 9)
	repeats, gaps := s.account("tick")
	require.Zero(t, gaps)
	require.Zero(t, repeats)

	testbed.Eventually(t, "old checkpoints are gone", func() bool {
		queue, err := s.channel.QueueDeclarePassive("amqproute.beat.checkpoint", true, false, false, false, nil)
		require.NoError(t, err)
		return queue.Messages == 1
	})
	s.Run("plan", "--exit-code").OK()
}

func TestAFrozenLeaderIsReplacedAndFiresNoMore(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	frozen := s.join("--url", s.vhost.URL+"?heartbeat=2")
	s.awaitFiring("tick")
	standby := s.join()
	frozen.Signal(syscall.SIGSTOP)
	standby.Await("INFO leading")
	s.awaitFiring("tick")
	frozen.Signal(syscall.SIGCONT)
	frozen.Await("standing by: another process leads")
	s.awaitFiring("tick")
	repeats, gaps := s.account("tick")
	require.Zero(t, gaps)
	require.LessOrEqual(t, repeats, 2, "one that was on its way, and its resend")
}

func TestRunsMissedWhileAllWereDownCollapse(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	only := s.join()
	s.awaitFiring("tick")
	only.Signal(syscall.SIGTERM)
	only.Wait().OK()
	down := time.Now()
	letPass(10)
	up := time.Now()

	fleet := []*clitest.Process{s.Start("beat"), s.Start("beat"), s.Start("beat")}
	s.awaitFiring("tick")
	repeats, gaps := s.account("tick")
	require.Equal(t, 1, gaps)
	require.Zero(t, repeats)
	for _, at := range s.firings("tick") {
		require.False(t, at.After(down) && at.Before(up.Add(-period)), "%s fired by itself", at)
	}
	require.True(t, slices.ContainsFunc(fleet, func(p *clitest.Process) bool {
		return strings.Contains(p.Output().Stderr, "fired once for several missed runs")
	}))
}

func TestALostConnectionSkipsNoFiring(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	proxy := faultproxy.New(t, s.vhost.URL)
	p := s.join("--url", proxy.URL())
	s.awaitFiring("tick")
	proxy.Refuse()
	proxy.Cut()
	p.Await("the lock went with its connection")
	letPass(5)
	proxy.Resume()
	s.awaitFiring("tick")
	repeats, gaps := s.account("tick")
	require.Zero(t, gaps)
	require.LessOrEqual(t, repeats, 2)
}

func TestAFailingScheduleHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking+"  lost: {every: 200ms, task: spare.work}\n")
	_, err := s.channel.QueueDelete("spare", false, false, false)
	require.NoError(t, err)
	p := s.join("--listen", "127.0.0.1:0")
	p.Await("cannot fire")
	s.awaitFiring("tick")
	p.AwaitPage("/healthz", `schedule "lost"`)
	p.AwaitPage("/metrics", `amqproute_beat_firings_total{result="failed",schedule="lost"}`)

	require.NoError(t, s.channel.QueueBind("jobs", "", "spare.in", false, nil))
	s.awaitFiring("lost")
	require.False(t, s.firings("lost")[0].After(s.firings("tick")[0]), "the first firing was kept")
	_, gaps := s.account("lost")
	require.Zero(t, gaps)
	p.AwaitPage("/healthz", "200 ok")
	p.AwaitPage("/metrics", "amqproute_leading 1")
}

func TestReloadChangesSchedulesAndSkipsNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	p := s.join()
	s.awaitFiring("tick")
	s.Write("topology.yaml", ticking+"  tock: {evry: 200ms}\n")
	p.Await(`has no key \"evry\"`)
	s.awaitFiring("tick")

	rerouted := strings.Replace(ticking, "routes:\n", "routes:\n  - {task: new.tock, queue: jobs}\n", 1)
	s.Write("topology.yaml", rerouted+"  tock: {every: 200ms, task: new.tock}\n")
	s.awaitFiring("tock")
	s.awaitFiring("tick")
	repeats, gaps := s.account("tick")
	require.Zero(t, repeats+gaps)
}

func TestANewcomerSendsWhatItsPredecessorOwed(t *testing.T) {
	t.Parallel()
	s := newScene(t, ticking)
	stuck := s.join("--url", s.vhost.URL+"?heartbeat=600")
	s.awaitFiring("tick")
	testbed.Eventually(t, "it is stuck between two checkpoints", func() bool {
		stuck.Signal(syscall.SIGSTOP)
		letPass(1)
		queue, err := s.channel.QueueDeclarePassive("amqproute.beat.checkpoint", true, false, false, false, nil)
		require.NoError(t, err)
		if queue.Consumers > 0 {
			stuck.Signal(syscall.SIGCONT)
		}
		return queue.Consumers == 0
	})
	letPass(5)
	s.join()
	stuck.Signal(os.Kill)
	s.awaitFiring("tick")
	_, gaps := s.account("tick")
	require.Zero(t, gaps)
}
