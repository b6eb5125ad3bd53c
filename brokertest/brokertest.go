// Package brokertest gives a Go test a fresh vhost on a real RabbitMQ, with a
// topology applied:
//
//	vhost := brokertest.New(t, topo)
//	pub, err := publisher.New(ctx, publisher.Config{URL: vhost.URL, Topology: vhost.Topology})
//
// All the tests of a binary share one broker, the first of these:
//
//   - the one at AMQPROUTE_TEST_URL, whose user needs the administrator tag. Its
//     management API is at AMQPROUTE_TEST_MANAGEMENT_URL, by default the same
//     host on port 15672 (HTTPS on 15671 for amqps);
//   - a Docker container of RABBITMQ_IMAGE, by default the official management image;
//   - the rabbitmq-server on PATH, on free loopback ports in a temporary folder.
//
// A broker started here is removed when the test binary ends, however it ends.
// No TestMain is needed. With none of the three, tests are skipped, or fail if
// AMQPROUTE_TEST_REQUIRED is set, as it should be in CI.
package brokertest

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/throwaway"
	"github.com/amqproute/amqproute/topology"
)

// timeout bounds setting a vhost up, and removing it.
const timeout = 2 * time.Minute

// A VHost belongs to one test.
type VHost struct {
	// Name starts with the test's name, which shows in the broker's UI and log.
	Name string
	// URL is the AMQP address of this vhost, with a login.
	URL string
	// ManagementURL is the address of the broker's management API, with a login.
	ManagementURL string
	// Topology is the one given to New, or nil. If that names a vhost, this is a
	// copy which names this one instead.
	Topology *topology.Topology
}

var sharedBroker = sync.OnceValues(func() (*throwaway.Broker, error) {
	return throwaway.Get(context.Background())
})

// New creates a vhost, applies topo to it, and deletes it when the test ends.
// A nil topo leaves it empty. Parallel tests may call New at the same time; the
// first call waits for the broker to start.
func New(t testing.TB, topo *topology.Topology) *VHost {
	t.Helper()
	broker, err := sharedBroker()
	if errors.Is(err, throwaway.ErrUnavailable) {
		testbed.Missing(t, err.Error())
	}
	if err != nil {
		t.Fatalf("brokertest: %v", err)
	}

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	created, err := broker.CreateVHost(ctx, nameFor(t))
	if err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		if err := created.Delete(ctx); err != nil {
			t.Errorf("brokertest: %v", err)
		}
	})

	vhost := &VHost{Name: created.Name, URL: created.URL, ManagementURL: created.ManagementURL, Topology: topo}
	if topo == nil {
		return vhost
	}
	if topo.VHost != "" {
		moved := *topo
		moved.VHost = vhost.Name
		vhost.Topology = &moved
	}
	if err := created.Apply(ctx, vhost.Topology); err != nil {
		t.Fatalf("brokertest: apply the topology: %v", err)
	}
	return vhost
}

var unplain = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// nameFor returns a unique name that needs no escaping in a URL.
func nameFor(t testing.TB) string {
	name := unplain.ReplaceAllString(t.Name(), "-")
	return name[:min(len(name), 60)] + "-" + strings.ToLower(rand.Text()[:10])
}
