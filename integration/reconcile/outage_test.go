package reconcile_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// One private node serves all the cases, because starting it is the slow part.
func TestAlarmsAndRestarts(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})
	s := &site{t: t, VHost: &brokertest.VHost{Name: "/", URL: node.URL(), ManagementURL: node.ManagementURL()}}
	before, after := queueWith("type: classic"), queueWith("type: quorum")

	t.Log("a quorum queue keeps its messages if the broker dies right after apply")
	_, err := s.reconciler("queues: {newest: {dead_letter: none}}").Apply(t.Context(), reconcile.ApplyOptions{})
	require.NoError(t, err)
	s.publish("", "newest", 5)
	require.NoError(t, node.Restart(t.Context()))
	s.awaitReady("newest", 5)

	s.apply(before)
	s.publish("amq.topic", "a", 40)

	t.Log("an alarm during a migration stops it")
	_, err = s.reconciler(after).Apply(t.Context(), reconcile.ApplyOptions{Migrate: true, Progress: func(_ reconcile.Change, step reconcile.Step) {
		if step == reconcile.StepDiverted {
			assert.NoError(t, node.SetMemoryAlarm(t.Context(), true))
		}
	}})
	require.ErrorContains(t, err, "alarm")
	require.ErrorIs(t, err, reconcile.ErrUnfinished)
	require.Contains(t, s.names(), "amq.topic -> q a")

	t.Log("none starts under an alarm")
	s.refuse(after, migrate, "alarm")
	s.denyingExtras().refuse(after, migrate, "alarm")
	require.NoError(t, node.SetMemoryAlarm(t.Context(), false))

	t.Log("the broker dies between the old queue and the new one")
	_, err = s.reconciler(after).Apply(t.Context(), reconcile.ApplyOptions{Migrate: true, Progress: func(_ reconcile.Change, step reconcile.Step) {
		if step == reconcile.StepDeleted {
			node.Kill()
		}
	}})
	require.ErrorIs(t, err, reconcile.ErrUnfinished)

	t.Log("apply waits for it, no longer than it is told to, and finishes")
	_, err = s.reconciler(after).Apply(t.Context(), reconcile.ApplyOptions{Wait: 300 * time.Millisecond})
	require.ErrorIs(t, err, reconcile.ErrUnreachable)
	require.ErrorContains(t, err, "not ready within 300ms")
	run := s.shell(after).Start("apply", "--migrate", "--wait", "2m")
	require.NoError(t, node.Restart(t.Context()))
	run.Wait().OK("matches the file")
	s.requireTidy()
	require.GreaterOrEqual(t, s.ready("q"), 40)
}
