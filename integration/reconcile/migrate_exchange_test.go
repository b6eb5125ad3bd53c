package reconcile_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology/reconcile"
)

// retyped has an exchange x between another exchange and a queue. Its verb takes x's type.
const retyped = `
exchanges:
  upstream: {type: fanout}
  x: {type: %s, bindings: [{exchange: upstream}]}
queues:
  q: {type: classic, dead_letter: none, bindings: [{exchange: x, keys: [a]}]}`

func TestExchangeKeepsItsBindingsAndUpstreamTraffic(t *testing.T) {
	t.Parallel()
	for _, step := range []reconcile.Step{"", reconcile.StepDiverted, reconcile.StepDeleted, reconcile.StepDeclared, reconcile.StepRestored} {
		t.Run("killed at "+string(step), func(t *testing.T) {
			s := newSite(t)
			s.apply(fmt.Sprintf(retyped, "direct"))
			s.declare("theirs", nil)
			require.NoError(t, s.channel().QueueBind("theirs", "a", "x", false, nil))
			before, after := s.names(), fmt.Sprintf(retyped, "topic")
			stop := s.keepPublishing("upstream", "a")
			if step != "" {
				s.killAt(after, step, nil)
			}
			s.refuse(after, reconcile.ApplyOptions{}, "--migrate is needed to migrate exchange x")
			s.applyWith(after, migrate)
			require.Equal(t, before, s.names())
			confirmed := stop()
			s.awaitReady("q", confirmed)
			s.awaitReady("theirs", confirmed)
		})
	}
}

func TestExchangeInUseIsNotReplaced(t *testing.T) {
	t.Parallel()
	before, after := fmt.Sprintf(retyped, "direct"), fmt.Sprintf(retyped, "topic")
	t.Run("publisher", func(t *testing.T) {
		s := newSite(t)
		s.apply(before)
		stop := s.keepPublishing("x", "a")
		s.refuse(after, migrate, "being published to exchange x", "safe steps")
		s.awaitReady("q", stop())
		s.applyWith(after, migrate)
	})
	t.Run("dead letters", func(t *testing.T) {
		s := newSite(t)
		const feeder = "\n  feeder: {dead_letter: {exchange: x, key: a}}"
		s.apply(before + feeder)
		s.refuse(after+feeder, migrate, "queue feeder passes messages on to it", "safe steps")
	})
	t.Run("alternate exchange by policy", func(t *testing.T) {
		s := newSite(t)
		const policy = "\npolicies: {p: {pattern: ^x$, apply_to: exchanges, definition: {alternate-exchange: amq.fanout}}}"
		s.apply(before + policy)
		s.refuse(after+policy, migrate, `policy "p" may give it an alternate exchange`)
	})
	t.Run("exclusive queue", func(t *testing.T) {
		s := newSite(t)
		s.apply(before)
		ch := s.channel()
		_, err := ch.QueueDeclare("private", false, false, true, false, nil)
		require.NoError(t, err)
		require.NoError(t, ch.QueueBind("private", "a", "x", false, nil))
		s.refuse(after, migrate, "exclusive queue private")
	})
}
