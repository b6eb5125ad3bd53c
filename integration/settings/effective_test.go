package settings_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/topology"
)

var cases = flag.Int("cases", 20, "how many generated queues to try under each default queue type")

// A layout is one queue's arguments, with the definitions of the policies on it.
type layout struct {
	name                             string
	arguments, low, policy, operator object
}

func generate(name string, defaultType string, r *rand.Rand) layout {
	l := layout{name, object{}, object{}, object{}, object{}}
	maybe := func(table object, key string, oneIn int, values ...any) {
		if r.IntN(oneIn) == 0 {
			table[key] = values[r.IntN(len(values))]
		}
	}
	const instant, hour = int64(1), int64(3_600_000)
	maybe(l.arguments, "x-queue-type", 2, "classic", "quorum")
	quorum := l.arguments["x-queue-type"] == "quorum" || l.arguments["x-queue-type"] == nil && defaultType == "quorum"
	for i, table := range []object{l.arguments, l.low, l.policy, l.operator} {
		prefix := ""
		if i == 0 {
			prefix = "x-"
		}
		maybe(table, prefix+"max-length", 2, int64(2), int64(4))
		maybe(table, prefix+"overflow", 2, "drop-head", "reject-publish", "reject-publish-dlx")
		maybe(table, prefix+"message-ttl", 6, instant, hour, hour)
		maybe(table, prefix+"expires", 8, int64(300), hour, hour)
		if i > 0 || quorum { // on a classic queue, it makes the broker skip the policy
			maybe(table, prefix+"delivery-limit", 3, int64(-1), int64(1), int64(3))
		}
		if i < 3 {
			maybe(table, prefix+"dead-letter-exchange", 2, fmt.Sprint(name, ".", i))
			if i > 0 || table["x-dead-letter-exchange"] != nil {
				maybe(table, prefix+"dead-letter-routing-key", 2, fmt.Sprint("key", i))
			}
		}
	}
	return l
}

// The model is held to what queues do, and not to what the API says of them.
func TestTheBrokerBehavesAsTheResolverSays(t *testing.T) {
	t.Parallel()
	for seed, defaultType := range []string{"classic", "quorum"} {
		t.Run(defaultType, func(t *testing.T) {
			s := newScene(t)
			s.manage(http.MethodPut, "vhosts/{}", object{"default_queue_type": defaultType})
			r := rand.New(rand.NewPCG(uint64(seed), 12))
			for i := range *cases {
				s.try(generate(fmt.Sprint("q", i), defaultType, r), topology.QueueType(defaultType))
			}
		})
	}
}

func (s *scene) try(l layout, defaultType topology.QueueType) {
	vhost := topology.Objects{DefaultQueueType: defaultType}
	put := func(kind, name string, priority int, definition object) []topology.PolicyObject {
		if len(definition) == 0 {
			return nil
		}
		p := topology.PolicyObject{Name: name, Pattern: "^" + l.name + "$", ApplyTo: "queues", Priority: priority, Definition: definition}
		s.manage(http.MethodPut, kind+"/{}/"+name, object{"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": priority, "definition": definition})
		return []topology.PolicyObject{p}
	}
	vhost.Policies = append(put("policies", l.name+"-low", 0, l.low), put("policies", l.name, 1, l.policy)...)
	vhost.OperatorPolicies = put("operator-policies", l.name, 0, l.operator)
	want := vhost.Resolver().Queue(topology.QueueObject{Name: l.name, Arguments: l.arguments})
	about := fmt.Sprintf("%+v\nresolved to %+v", l, want)

	sink := l.name + ".sink"
	s.queue(sink, object{"x-queue-type": "classic"})
	for i := range 3 {
		s.exchange(fmt.Sprint(l.name, ".", i), "fanout")
		s.bind(fmt.Sprint(l.name, ".", i), "", sink)
	}
	s.queue(l.name, l.arguments)
	find := func() int {
		return slices.IndexFunc(s.read().Objects.Queues, func(q topology.QueueObject) bool {
			return q.Name == l.name && q.Type == want.Type.Value
		})
	}
	switch {
	case want.Expires.IsSet() && want.Expires.Value < time.Second:
		testbed.Eventually(s.t, "the queue expired: "+about, func() bool { return find() < 0 })
	case want.MessageTTL.IsSet() && want.MessageTTL.Value < time.Second:
		s.publish("", l.name, "expiring")
		testbed.Eventually(s.t, "the message expired: "+about, func() bool { return s.ready(l.name) == 0 })
	default:
		require.GreaterOrEqual(s.t, find(), 0, about)
		s.tryLimit(l.name, want, about)
		s.tryGivingUp(l.name, sink, want, about)
	}
	for _, queue := range []string{l.name, sink} {
		_, err := s.ch.QueueDelete(queue, false, false, false)
		require.NoError(s.t, err)
	}
}

// tryLimit overfills a queue, sees which messages stay, and empties it.
func (s *scene) tryLimit(queue string, want topology.QueueSettings, about string) {
	const sent = 7
	var accepted []string
	for i := range sent {
		if s.publish("", queue, strconv.Itoa(i)) {
			accepted = append(accepted, strconv.Itoa(i))
		}
	}
	limit := int(want.MaxLength.Value)
	if want.RejectsWhenFull() {
		require.InDelta(s.t, float64(limit)+0.5, len(accepted), 0.5, about) // a quorum queue takes one more
	} else {
		require.Len(s.t, accepted, sent, about)
	}
	if want.DropsWhenFull() {
		accepted = accepted[sent-limit:]
	}
	require.Equal(s.t, len(accepted), s.ready(queue), about)
	for _, id := range accepted {
		d := s.take(queue)
		require.Equal(s.t, id, d.MessageId, about)
		require.NoError(s.t, d.Ack(false))
	}
}

// tryGivingUp returns a message up to the delivery limit or else rejects it, and follows it.
func (s *scene) tryGivingUp(queue, sink string, want topology.QueueSettings, about string) {
	testbed.Eventually(s.t, "the emptied queue took a message: "+about, func() bool { return s.publish("", queue, "last") })
	const tries = 5
	limited := want.DeliveryLimit.IsSet() && want.DeliveryLimit.Value >= 0
	for i := 0; i < tries && (!limited || i <= int(want.DeliveryLimit.Value)); i++ {
		require.NoError(s.t, s.take(queue).Reject(limited || i < tries-1))
	}
	if !want.DeadLetterExchange.IsSet() {
		require.Zero(s.t, s.ready(sink), about)
		return
	}
	for {
		d := s.take(sink)
		require.NoError(s.t, d.Ack(false))
		if d.MessageId == "last" && d.Headers["x-first-death-reason"] != "maxlen" {
			require.Equal(s.t, want.DeadLetterExchange.Value, d.Exchange, about)
			require.Equal(s.t, cmp.Or(want.DeadLetterKey.Value, queue), d.RoutingKey, about)
			return
		}
	}
}
