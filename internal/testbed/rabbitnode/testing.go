package rabbitnode

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/amqproute/amqproute/internal/testbed"
)

// New starts a node that is removed when the test ends.
func New(t testing.TB, opts Options) *Node {
	t.Helper()
	return NewCluster(t, 1, opts).Nodes[0]
}

// NewCluster starts size nodes that are removed when the test ends.
func NewCluster(t testing.TB, size int, opts Options) *Cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := Start(ctx, size, opts)
	if errors.Is(err, ErrNotInstalled) {
		testbed.Missing(t, err.Error()+": run make test, which installs it")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Stop)
	return c
}
