// Package throwaway finds or starts the RabbitMQ that tests, the demo and the
// benchmarks run on.
package throwaway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

// The environment variables that choose the broker.
const (
	EnvURL           = "AMQPROUTE_TEST_URL"
	EnvManagementURL = "AMQPROUTE_TEST_MANAGEMENT_URL"
	EnvSource        = "AMQPROUTE_TEST_BROKER"
	EnvImage         = "RABBITMQ_IMAGE"
)

const (
	defaultImage = "rabbitmq:4.2-management"
	startTimeout = 5 * time.Minute // covers pulling the image
)

// ErrUnavailable means that the machine has no means of running a broker, as
// opposed to one that failed to start.
var ErrUnavailable = errors.New("no RabbitMQ to run on: start Docker, put rabbitmq-server on PATH, " +
	"or set " + EnvURL + " to a broker that has the management plugin")

// A Broker is a running RabbitMQ with the management plugin.
type Broker struct {
	// URL and ManagementURL carry an administrator's login. ManagementURL is
	// empty when it is the usual one for URL.
	URL, ManagementURL string
	// Source says where the broker came from, for a log line.
	Source string
	// Stop ends a broker that Get started and deletes its data. The same
	// happens when this process ends.
	Stop func()
}

// Get returns the broker at AMQPROUTE_TEST_URL if that is set. Otherwise it
// starts one in Docker, or failing that from a rabbitmq-server on PATH;
// AMQPROUTE_TEST_BROKER=docker or local allows only that one.
func Get(ctx context.Context) (*Broker, error) {
	if url := os.Getenv(EnvURL); url != "" {
		return &Broker{URL: url, ManagementURL: os.Getenv(EnvManagementURL), Source: EnvURL, Stop: func() {}}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	image := cmp.Or(os.Getenv(EnvImage), defaultImage)
	switch source := os.Getenv(EnvSource); source {
	case "docker":
		return startContainer(ctx, image)
	case "local":
		return startLocal(ctx)
	case "":
	default:
		return nil, fmt.Errorf("%s is %q: set it to docker or local, or leave it unset", EnvSource, source)
	}

	b, dockerErr := startContainer(ctx, image)
	if dockerErr == nil {
		return b, nil
	}
	b, localErr := startLocal(ctx)
	switch {
	case localErr == nil:
		return b, nil
	case errors.Is(dockerErr, ErrUnavailable):
		return nil, localErr
	case errors.Is(localErr, ErrUnavailable):
		return nil, dockerErr
	default:
		return nil, errors.Join(dockerErr, localErr)
	}
}

// Environ returns the variables that lead a child process to this broker.
func (b *Broker) Environ() []string {
	return []string{EnvURL + "=" + b.URL, EnvManagementURL + "=" + b.ManagementURL}
}

func startLocal(ctx context.Context) (*Broker, error) {
	cluster, err := rabbitnode.Start(ctx, 1, rabbitnode.Options{})
	if errors.Is(err, rabbitnode.ErrNotInstalled) {
		return nil, ErrUnavailable
	}
	if err != nil {
		return nil, err
	}
	node := cluster.Nodes[0]
	return &Broker{URL: node.URL(), ManagementURL: node.ManagementURL(), Source: "a local rabbitmq-server", Stop: cluster.Stop}, nil
}
