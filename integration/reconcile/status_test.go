package reconcile_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

const counted = `
queues:
  work: {retry: {delays: [1h, 2h]}}
  old: {type: classic, dead_letter: none, arguments: {x-expires: 3600000}}`

func (s *site) status(text string) []reconcile.QueueStatus {
	s.t.Helper()
	rows, err := s.reconciler(text).Status(s.t.Context())
	require.NoError(s.t, err)
	return rows
}

func TestStatusIsCurrent(t *testing.T) {
	s := newSite(t)
	s.apply(counted)
	for queue, n := range map[string]int{"work": 5, "work.retry.1h": 1, "work.retry.2h": 2, "work.dead": 4, "old": 7} {
		s.publish("", queue, n)
	}
	_, _, err := s.channel().Get("old", false)
	require.NoError(t, err)
	_, err = s.channel().QueueDeclare("private", false, false, true, false, nil)
	require.NoError(t, err)

	testbed.Eventually(t, "the statistics have the consumers of the queue that expires", func() bool { return s.status(counted)[1].Unknown == nil })
	work := reconcile.QueueStatus{Name: "work", Ready: 5, Retrying: 3, Dead: 4}
	old := reconcile.QueueStatus{Name: "old", Ready: 6, Unacked: 1}
	require.Equal(t, []reconcile.QueueStatus{work, old}, s.status(counted))
	require.Equal(t, []reconcile.QueueStatus{old, work}, s.status(""), "with no file")
	require.Equal(t, []reconcile.QueueStatus{work, {Name: "later", Missing: true}},
		s.status(`queues: {work: {}, later: {}}`), "with retry queues that the file no longer has")
}

func TestStatusCountsConsumersAndUnacked(t *testing.T) {
	s := newSite(t)
	s.apply(counted)
	ch := s.channel()
	require.NoError(t, ch.Qos(2, 0, false))
	for _, queue := range []string{"work", "old"} {
		s.publish("", queue, 5)
		_, err := ch.Consume(queue, "", false, false, false, false, nil)
		require.NoError(t, err)
	}
	want := []reconcile.QueueStatus{{Name: "work", Ready: 3, Unacked: 2, Consumers: 1}, {Name: "old", Ready: 3, Unacked: 2, Consumers: 1}}
	testbed.Eventually(t, "status shows the held messages", func() bool { return reflect.DeepEqual(want, s.status(counted)) })
}

func TestStatusSumsDelayedMessages(t *testing.T) {
	s := newSite(t)
	const text = "queues: {work: {}}\ndelayed_delivery: {max: 1h}"
	s.apply(text)
	s.publish("", "amqproute.delay.34m8s", 2)
	s.publish("amqproute.delay.dead.in", "", 1)
	require.Equal(t, []reconcile.QueueStatus{{Name: "work"}, {Name: "amqproute.delay", Retrying: 2, Dead: 1}}, s.status(text))
}

func TestStatusCommand(t *testing.T) {
	s := newSite(t)
	sh := s.shell(counted)
	require.Contains(t, sh.Run("status").OK("work   -").Stderr, "amqproute apply")

	s.apply(counted)
	s.publish("work.in", "", 3)
	sh.Run("status").OK("QUEUE  READY  UNACKED  RETRYING  DEAD  CONSUMERS\nwork   3      0 ")
	got := clitest.JSON[struct{ Queues []reconcile.QueueStatus }](sh.Run("status", "--json").OK())
	require.Equal(t, reconcile.QueueStatus{Name: "work", Ready: 3}, got.Queues[0])
}
