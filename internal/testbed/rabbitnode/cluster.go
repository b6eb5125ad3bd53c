package rabbitnode

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/testbed/child"
)

// A Cluster is one or more nodes that know each other.
type Cluster struct {
	Nodes []*Node
	site  *site
}

// Start runs size nodes and returns once all take connections. ctx bounds only
// the start; the caller stops the cluster. Without a rabbitmq-server on PATH
// the error is ErrNotInstalled.
func Start(ctx context.Context, size int, opts Options) (*Cluster, error) {
	s, err := openSite(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{site: s}
	if err := c.boot(ctx, size, opts); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) boot(ctx context.Context, size int, opts Options) error {
	for i := range size {
		name := fmt.Sprint("rabbit", i+1)
		n := &Node{Name: name + "@localhost", site: c.site, dir: filepath.Join(c.site.dir.Path, name)}
		for _, port := range []*int{&n.amqpPort, &n.managementPort, &n.distributionPort} {
			var err error
			if *port, err = child.FreePort(); err != nil {
				return err
			}
		}
		c.Nodes = append(c.Nodes, n)
	}
	group, bootCtx := errgroup.WithContext(ctx)
	for _, n := range c.Nodes {
		group.Go(func() error {
			if err := n.writeConfig(opts, c.Nodes); err != nil {
				return err
			}
			return n.Restart(bootCtx)
		})
	}
	if err := group.Wait(); err != nil || size == 1 {
		return err
	}
	_, err := c.Nodes[0].Control(ctx, "await_online_nodes", fmt.Sprint(size))
	return err
}

// URL lists every node's AMQP address, separated by commas.
func (c *Cluster) URL() string {
	urls := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		urls[i] = n.URL()
	}
	return strings.Join(urls, ",")
}

// Stop kills the nodes and deletes their data.
func (c *Cluster) Stop() {
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.site.close()
}
