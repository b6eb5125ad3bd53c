package managed_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology/reconcile"
)

var pruneBindings = reconcile.ApplyOptions{PruneBindings: true}

// member is a queue on the exchange ring.
func member(name, weight string) string {
	return fmt.Sprintf("\n  %s: {type: classic, dead_letter: none, bindings: [{exchange: ring, keys: [%q]}]}", name, weight)
}

const ring = "exchanges: {ring: {type: x-consistent-hash}}\nqueues:"

// spread sends 400 different keys to the ring, and returns how many each queue got.
func (s *site) spread(queues ...string) []int {
	s.t.Helper()
	const keys = 400
	ch := s.channel()
	var confirms []*amqp.DeferredConfirmation
	for key := range keys {
		confirm, err := ch.PublishWithDeferredConfirm("ring", strconv.Itoa(key), false, false, amqp.Publishing{})
		require.NoError(s.t, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		require.True(s.t, confirm.Wait())
	}
	got, sum := make([]int, len(queues)), 0
	for i, queue := range queues {
		var err error
		got[i], err = ch.QueuePurge(queue, false)
		require.NoError(s.t, err)
		sum += got[i]
	}
	require.Equal(s.t, keys, sum, "every key reaches one queue: %v", got)
	return got
}

func TestChangedWeightTakesEffect(t *testing.T) {
	s := newSite(t)
	s.apply(ring + member("a", "1") + member("b", "1"))
	require.InDelta(t, 200, s.spread("a", "b")[0], 40)

	sh := s.shell(ring + member("a", "3") + member("b", "1"))
	sh.Run("plan").OK("+ binding ring -> a (key 3)\n    changes where exchange ring sends keys")
	sh.Run("apply").Fails("--prune-bindings is needed")
	sh.Run("apply", "--prune-bindings").OK("changes where exchange ring sends keys", "matches the file")
	require.InDelta(t, 300, s.spread("a", "b")[0], 40)

	t.Log("removing a stray second binding leaves the queue in the ring")
	require.NoError(t, s.channel().QueueBind("b", "7", "ring", false, nil))
	sh.Run("apply", "--prune-bindings").OK()
	require.InDelta(t, 300, s.spread("a", "b")[0], 40)
}

func TestOnlyMemberMissesNothingWhileItsWeightChanges(t *testing.T) {
	s := newSite(t)
	s.apply(ring + member("a", "1"))
	ch, stop, sent := s.channel(), make(chan struct{}), 0
	stopped := every(100*time.Microsecond, stop, func() {
		assert.NoError(t, ch.Publish("ring", strconv.Itoa(sent), false, false, amqp.Publishing{}))
		sent++
	})
	err := s.applyWith(ring+member("a", "2"), pruneBindings)
	close(stop)
	<-stopped
	require.NoError(t, err)
	s.awaitReady("a", sent)
}

func TestRelayOfAKilledRunIsRemoved(t *testing.T) {
	s := newSite(t)
	text := ring + member("a", "1") + member("b", "1")
	s.apply(text)
	before := s.spread("a", "b")
	const relay = "amqproute.migrate.relay.ring"
	ch := s.channel()
	require.NoError(t, ch.ExchangeDeclare(relay, amqp.ExchangeFanout, true, false, true, false, nil))
	require.NoError(t, ch.QueueBind("a", "", relay, false, nil))
	require.NoError(t, ch.ExchangeBind(relay, "1", "ring", false, nil))

	require.Equal(t, []string{"ring"}, s.plan(text).Changes[0].Reroutes)
	require.NoError(t, s.applyWith(text, pruneBindings))
	require.Equal(t, before, s.spread("a", "b"))
}

func TestPlanNamesEveryChangeThatMovesKeys(t *testing.T) {
	s := newSite(t)
	text := func(kind, queues string) string {
		return `owns: [b]
exchanges:
  ring: {type: x-consistent-hash}
  shard: {type: ` + kind + `, bindings: [{exchange: ring, keys: ["1"]}]}
queues:
  behind: {type: classic, dead_letter: none, bindings: [{exchange: shard, keys: ["#"]}]}` + queues
	}
	a, b := member("a", "1"), member("b", "1")
	s.apply(text("fanout", a+b))
	for want, after := range map[string]string{
		"binding ring -> c (key 1)": text("fanout", a+b+member("c", "1")),
		"queue b":                   text("fanout", a),
		"queue a":                   text("fanout", strings.Replace(a, "classic", "quorum", 1)+b),
		"exchange shard":            text("topic", a+b),
	} {
		var moving []string
		plan := s.plan(after)
		for _, c := range append(plan.Changes, plan.Extra...) {
			if slices.Equal(c.Reroutes, []string{"ring"}) {
				moving = append(moving, c.Object())
			}
		}
		require.Equal(t, []string{want}, moving)
	}

	t.Log("a migration and new weights in one run")
	after := text("topic", strings.Replace(member("a", "6"), "classic", "classic, ttl: 1h", 1)+b)
	require.NoError(t, s.applyWith(after, reconcile.ApplyOptions{Migrate: true, PruneBindings: true}))
	got := s.spread("a", "b", "behind")
	require.InDelta(t, 300, got[0], 40)
	require.InDelta(t, 50, got[2], 30)
}

func TestMigrationTakesNothingFromAnAlternateRing(t *testing.T) {
	s := newSite(t)
	text := func(kind string) string {
		return `exchanges:
  ring: {type: x-consistent-hash}
  front: {type: ` + kind + `, alternate: ring}
queues:` + member("a", "1")
	}
	s.apply(text("direct"))
	ch, stop, sent := s.channel(), make(chan struct{}), 0
	stopped := every(5*time.Millisecond, stop, func() {
		assert.NoError(t, ch.Publish("ring", strconv.Itoa(sent), false, false, amqp.Publishing{}))
		sent++
	})
	err := s.applyWith(text("topic"), migrate)
	close(stop)
	<-stopped
	require.NoError(t, err)
	s.awaitReady("a", sent)
}

func TestWeightsThatCannotWorkAreRefused(t *testing.T) {
	s := newSite(t)
	for text, want := range map[string]string{
		ring + member("a", "order.*"):                                                      "takes the key for a weight",
		ring + ` {a: {bindings: [{exchange: ring, keys: ["1", "2"]}]}}`:                    "only one binding",
		"exchanges: {ring: {type: x-consistent-hash, arguments: {hash-property: colour}}}": "hash-property",
	} {
		require.Contains(t, s.plan(text).Unsupported()[0], want)
		require.ErrorIs(t, s.applyWith(text, reconcile.ApplyOptions{}), reconcile.ErrRefused)
	}
}
