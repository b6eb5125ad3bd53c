package rabbitnode

import (
	"context"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed"
)

// Need ends the test, as [testbed.Missing] does, unless RabbitMQ is installed.
func Need(t testing.TB) {
	t.Helper()
	if _, err := findPrograms(); err != nil {
		testbed.Missing(t, err.Error()+": run make test, which installs it")
	}
}

// New starts a node that is removed when the test ends.
func New(t testing.TB, opts Options) *Node {
	t.Helper()
	return NewCluster(t, 1, opts).Nodes[0]
}

// NewCluster starts size nodes that are removed when the test ends.
func NewCluster(t testing.TB, size int, opts Options) *Cluster {
	t.Helper()
	Need(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := Start(ctx, size, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Stop)
	return c
}
