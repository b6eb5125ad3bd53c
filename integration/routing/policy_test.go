package routing_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// A policy with a key that a queue's type lacks is skipped, and the next applies.
func TestPoliciesLandWhereTheBrokerPutsThem(t *testing.T) {
	t.Parallel()
	vhost := brokertest.New(t, nil)
	api := must(management.New(management.Options{URL: vhost.ManagementURL}))(t)
	defer api.Close()
	put := func(p topology.PolicyObject) {
		live := management.Policy{Name: p.Name, Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: p.Definition}
		if err := api.PutPolicy(t.Context(), vhost.Name, live); err != nil {
			t.Fatal(err)
		}
	}
	ch := channel(t, dial(t, vhost))
	for _, name := range []string{"quorum", "classic", "stream"} {
		must(ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": name}))(t)
	}
	low := topology.PolicyObject{Name: "low", Pattern: "^(?!c)", ApplyTo: "queues", Definition: object{"max-length-bytes": int64(1 << 30)}}
	put(low)

	for key, value := range (object{
		"message-ttl": 600_000, "expires": 600_000, "max-length": 5, "max-length-bytes": 1 << 20, "overflow": "drop-head",
		"dead-letter-exchange": "x", "dead-letter-routing-key": "k", "dead-letter-strategy": "at-most-once", "delivery-limit": 5,
		"target-group-size": 1, "max-in-memory-length": 5, "max-in-memory-bytes": 5, "consumer-timeout": 600_000,
		"queue-mode": "lazy", "queue-version": 2, "queue-master-locator": "client-local",
		"max-age": "7D", "stream-max-segment-size-bytes": 1 << 20, "stream-filter-size-bytes": 32, "initial-cluster-size": 1,
		"alternate-exchange": "x",
	}) {
		high := topology.PolicyObject{Name: "high", Pattern: ".", ApplyTo: "all", Priority: 1, Definition: object{key: value}}
		put(high)
		set := topology.NewPolicySet([]topology.PolicyObject{low, high})
		for _, q := range listQueues(t, vhost) {
			want := ""
			for _, p := range set.ForQueue(topology.QueueObject{Name: q.Name, Type: topology.QueueType(q.Name)}) {
				want = p.Name
			}
			if q.Policy != want {
				t.Errorf("with %s, the %s queue has policy %q, and the model says %q", key, q.Name, q.Policy, want)
			}
		}
	}
}

func listQueues(t *testing.T, vhost *brokertest.VHost) (queues []struct{ Name, Policy string }) {
	address := vhost.ManagementURL + "/api/queues/" + url.PathEscape(vhost.Name) + "?disable_stats=true"
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))(t))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&queues); err != nil || len(queues) != 3 {
		t.Fatalf("listed %v: %v", queues, err)
	}
	return queues
}
