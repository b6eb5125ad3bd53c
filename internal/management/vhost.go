package management

import (
	"context"
	"errors"
	"net/http"
)

// CreateVHost makes a vhost and gives user every permission in it. It needs the
// administrator tag. A vhost that exists keeps its contents.
func (c *Client) CreateVHost(ctx context.Context, vhost, user string) error {
	if err := put(ctx, c, path("vhosts", vhost), struct{}{}); err != nil {
		return err
	}
	everything := map[string]string{"configure": ".*", "write": ".*", "read": ".*"}
	return put(ctx, c, path("permissions", vhost, user), everything)
}

// DeleteVHost removes a vhost with all that it holds. It needs the administrator tag.
func (c *Client) DeleteVHost(ctx context.Context, vhost string) error {
	return c.remove(ctx, path("vhosts", vhost))
}

// ClusterName returns the name that the cluster also gives its AMQP clients.
// It is the cheapest request that proves the API is up and the login good.
func (c *Client) ClusterName(ctx context.Context) (string, error) {
	cluster, err := get[struct {
		Name string `json:"name"`
	}](ctx, c, path("cluster-name"))
	return cluster.Name, err
}

// Alarmed reports whether any node has a memory or disk alarm, under which the
// broker stops reading from publishers.
func (c *Client) Alarmed(ctx context.Context) (bool, error) {
	_, err := c.do(ctx, http.MethodGet, path("health", "checks", "alarms"), nil)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.failedCheck {
		return true, nil
	}
	return false, err
}
