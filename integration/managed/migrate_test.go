package managed_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

var migrate = reconcile.ApplyOptions{Migrate: true}

func queueWith(settings string) string {
	return fmt.Sprintf(`queues: {q: {dead_letter: none, bindings: [{exchange: amq.topic, keys: [a]}], %s}}`, settings)
}

func (s *site) applyWith(text string, opts reconcile.ApplyOptions) error {
	_, err := s.reconciler(text).Apply(s.t.Context(), opts)
	return err
}

func (s *site) plan(text string) *reconcile.Plan {
	s.t.Helper()
	plan, err := s.reconciler(text).Plan(s.t.Context())
	require.NoError(s.t, err)
	return plan
}

func TestMigrationUnderPoliciesThatDropNothing(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("type: classic"))
	s.manage(http.MethodPut, "operator-policies/{}/month", `{"pattern": ".*", "apply-to": "queues", "definition": {"expires": 2419200000}}`)
	s.publish("amq.topic", "a", 50)
	s.shell(queueWith("type: quorum")+"\naccept_hazards: [{operator_policy: month, key: expires}]").Run("apply", "--migrate").OK("matches the file")
	s.awaitReady("q", 50)
}

func TestMigrationIsRefusedIfTheHoldingQueueCouldLoseMessages(t *testing.T) {
	s := newSite(t)
	s.apply(queueWith("type: classic"))
	s.publish("amq.topic", "a", 5)
	for definition, want := range map[string]string{
		`{"max-length": 100, "overflow": "drop-head"}`:    `policy "p" would set overflow`,
		`{"expires": 60000}`:                              `policy "p" would set expires`,
		`{"delivery-limit": 3}`:                           `policy "p" would set delivery-limit`,
		`{"max-length": 4, "overflow": "reject-publish"}`: "backlog of 5 messages is over the new limit of 4",
	} {
		s.manage(http.MethodPut, "policies/{}/p", `{"pattern": "^amqproute", "priority": 1, "definition": `+definition+`}`)
		err := s.applyWith(queueWith("type: quorum"), migrate)
		require.ErrorIs(t, err, reconcile.ErrRefused)
		require.ErrorContains(t, err, want)
	}
}

// Without statistics, nothing counts the messages that go straight to such a consumer.
func TestSingleActiveConsumerHidesNoPublisherByName(t *testing.T) {
	t.Parallel()
	const single = "single_active_consumer: true, "
	consumed := func(t *testing.T, kind string) *site {
		s := newSite(t)
		s.apply(queueWith(single + kind))
		_, err := s.channel().Consume("q", "", true, false, false, false, nil)
		require.NoError(t, err)
		return s
	}
	t.Run("classic", func(t *testing.T) {
		err := consumed(t, "type: classic").applyWith(queueWith(single+"ttl: 1h"), migrate)
		require.ErrorIs(t, err, reconcile.ErrRefused)
		require.ErrorContains(t, err, "stop its consumers")
	})
	t.Run("quorum", func(t *testing.T) {
		require.NoError(t, consumed(t, "type: quorum").applyWith(queueWith(single+"ttl: 1h"), migrate))
	})
	t.Run("quorum with a publisher", func(t *testing.T) {
		s := consumed(t, "type: quorum")
		ch, stop := s.channel(), make(chan struct{})
		stopped := every(20*time.Millisecond, stop, func() { assert.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{})) })
		err := s.applyWith(queueWith(single+"ttl: 1h"), migrate)
		close(stop)
		<-stopped
		require.ErrorContains(t, err, "still arriving through the default exchange")
		require.ErrorContains(t, err, "back in service")
	})
}

// every calls do at an interval until stop is closed. It closes its result after the last call.
func every(interval time.Duration, stop <-chan struct{}, do func()) <-chan struct{} {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(interval):
				do()
			}
		}
	}()
	return stopped
}

func TestExchangeLimitStopsApplyWithNothingChanged(t *testing.T) {
	s := newSiteAlone(t)
	before := queueWith("type: classic")
	s.apply(before)
	s.publish("amq.topic", "a", 5)
	s.leaveRoomForExchanges(1)
	objects := func() topology.Objects {
		live, err := s.reconciler(before).Read(t.Context())
		require.NoError(t, err)
		return live.Objects
	}
	untouched := objects()

	// Declarations that arrive together can all pass the limit, so there must be more than are sent at once.
	var many strings.Builder
	for i := range 120 {
		fmt.Fprintf(&many, "  x%d: {type: fanout}\n", i)
	}
	err := s.applyWith("exchanges:\n"+many.String()+"policies: {p: {pattern: ^none$, definition: {max-length: 1}}}", reconcile.ApplyOptions{})
	require.ErrorIs(t, err, reconcile.ErrRefused)
	require.ErrorContains(t, err, "the file needs 120 more exchanges, and the cluster's limit was reached")
	require.Equal(t, untouched, objects())

	err = s.applyWith(queueWith("type: quorum"), migrate)
	require.ErrorContains(t, err, "have the limit raised. The old queue is still in service")
	require.Equal(t, untouched, objects())
	require.Equal(t, 5, s.ready("q"))
}
