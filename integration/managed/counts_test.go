package managed_test

import (
	"io"
	"net/http"
	"regexp"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// subscribe consumes a queue until the test ends, and acks nothing.
func (s *site) subscribe(queue string, prefetch int) <-chan amqp.Delivery {
	s.t.Helper()
	ch := s.channel()
	require.NoError(s.t, ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	require.NoError(s.t, err)
	return deliveries
}

func TestPruneUnbindsNoQueueThatIsConsumed(t *testing.T) {
	s := newSite(t)
	const bound = "dead_letter: none, arguments: {x-expires: 3600000}, bindings: [{exchange: amq.fanout}]"
	s.apply(`
queues:
  old.classic: {type: classic, ` + bound + `}
  old.quorum: {type: quorum, ` + bound + `}
  old.unused: {type: classic, ` + bound + `}`)
	s.subscribe("old.classic", 1)
	s.subscribe("old.quorum", 1)
	const after = "owns: [old.*]"

	s.shell(after).Run("plan").OK("old.quorum (0 messages), kept: it has consumers", "whether it has consumers is unknown")
	done, err := s.reconciler(after).Apply(t.Context(), reconcile.ApplyOptions{Prune: true, Progress: func(c reconcile.Change, _ reconcile.Step) {
		assert.Equal(t, "old.unused", c.Name, "no other queue is touched")
	}})
	require.ErrorIs(t, err, reconcile.ErrInUse)
	require.ErrorContains(t, err, "queue old.classic: it has consumers")
	require.Len(t, done.Changes, 1)
	require.Equal(t, "remove queue old.unused", done.Changes[0].String())
}

func TestLookingKeepsNoQueueFromExpiring(t *testing.T) {
	s := newSite(t)
	const text = "queues: {brief: {type: classic, dead_letter: none}}"
	s.apply(text)
	s.manage(http.MethodPut, "operator-policies/{}/brief", `{"pattern": "^brief$", "apply-to": "queues", "definition": {"expires": 2000}}`)
	r := s.reconciler(text)
	testbed.Eventually(t, "the queue expires", func() bool {
		rows, err := r.Status(t.Context())
		require.NoError(t, err)
		return rows[0].Missing
	})
}

func TestUnknownFiguresAreNeverShownAsZero(t *testing.T) {
	s := newSite(t)
	const text = `
queues:
  plain: {bindings: [{exchange: amq.fanout}]}
  fleeting: {type: classic, dead_letter: none, arguments: {x-expires: 3600000}, bindings: [{exchange: amq.fanout}]}`
	s.apply(text)
	s.publish("amq.fanout", "", 3)
	<-s.subscribe("plain", 1)
	<-s.subscribe("fleeting", 1)
	const (
		plain    = `"ready":2,"unacked":1,"retrying":0,"dead":0,"consumers":1`
		fleeting = `"unknown":["consumers"],"ready":2,"unacked":1,"retrying":0,"dead":0,"consumers":null`
	)
	sh := s.shell(text)
	monitor := sh.Start("monitor", "--listen", "127.0.0.1:0", "--interval", "500ms")
	get := pagesOf(t, monitor)
	testbed.Eventually(t, "the monitor has the quorum queue's counts", func() bool {
		return regexp.MustCompile(plain).MatchString(get("api/queues"))
	})

	sh.Run("status", "--json").OK(plain, fleeting)
	require.Regexp(t, `fleeting +2 +1 +0 +0 +\?`, sh.Run("status").OK().Stdout)
	require.Contains(t, get("api/queues"), fleeting+`,"per_second":null,"conditions":[]`)
	require.Contains(t, get("api/queue?name=plain"), `"in":null`)
	require.Contains(t, get("queues"), "The broker gives no count")
	require.Contains(t, get("queue?name=fleeting"), "consumers unknown")
	require.Contains(t, get(""), "consumers unknown")
	metrics := get("metrics")
	require.Contains(t, metrics, `amqproute_queue_consumers{queue="plain"} 1`)
	require.Contains(t, metrics, `amqproute_queue_messages{queue="fleeting",state="ready"} 2`)
	require.NotContains(t, metrics, `amqproute_queue_consumers{queue="fleeting"}`)
	require.NotContains(t, metrics, `condition="unattended",queue="fleeting"`)
}

// pagesOf waits for a monitor to listen, and returns a function that reads a page of it.
func pagesOf(t *testing.T, monitor *clitest.Process) func(path string) string {
	t.Helper()
	monitor.Await("The monitor is at")
	base := regexp.MustCompile(`http://[\d.:]+`).FindString(monitor.Output().Stdout)
	return func(path string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, base+"/"+path, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(page)
	}
}
