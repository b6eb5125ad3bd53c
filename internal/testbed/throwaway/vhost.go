package throwaway

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// A VHost is an empty vhost made for one use.
type VHost struct {
	// URL leads to this vhost. Both addresses carry a login.
	Name, URL, ManagementURL string

	api *management.Client
}

// CreateVHost makes a vhost in which the broker's user may do everything. name
// must need no escaping in a URL. The caller deletes the vhost.
func (b *Broker) CreateVHost(ctx context.Context, name string) (*VHost, error) {
	dialer, err := broker.NewDialer(broker.Options{URL: b.URL})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", EnvURL, err)
	}
	node := dialer.Endpoints()[0]
	v := &VHost{
		Name:          name,
		URL:           withVHost(b.URL, name),
		ManagementURL: managementURL(b.ManagementURL, node),
	}
	if v.api, err = management.ForBroker(b.ManagementURL, dialer.Endpoints(), nil); err != nil {
		return nil, fmt.Errorf("%s: %w", EnvManagementURL, err)
	}
	defer v.api.Close()
	if err := v.api.CreateVHost(ctx, name, node.User); err != nil {
		return nil, fmt.Errorf("create a vhost on the RabbitMQ from %s (%s names its management API): %w", b.Source, EnvManagementURL, err)
	}
	return v, nil
}

// authorityAndPath matches each URL of a list up to its query.
var authorityAndPath = regexp.MustCompile(`(?i)(amqps?://(?:[^/?]*?@)?[^/?,]*)(?:/[^?,]*)?`)

func withVHost(urls, name string) string {
	return authorityAndPath.ReplaceAllString(urls, "${1}/"+name)
}

// managementURL completes the given address, which may be empty, from node.
func managementURL(given string, node broker.Endpoint) string {
	u, err := url.Parse(cmp.Or(given, management.DefaultURL(node)))
	if err != nil {
		return given // the management client says what is wrong with it
	}
	if u.User == nil {
		u.User = url.UserPassword(node.User, node.Password)
	}
	return u.String()
}

// Apply makes the vhost match topo, which must name no other vhost.
func (v *VHost) Apply(ctx context.Context, topo *topology.Topology) error {
	r, err := reconcile.New(reconcile.Config{URL: v.URL, ManagementURL: v.ManagementURL, Topology: topo})
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = r.Apply(ctx, reconcile.ApplyOptions{})
	return err
}

// Delete removes the vhost with all that it holds, and closes its connections.
func (v *VHost) Delete(ctx context.Context) error {
	defer v.api.Close()
	if err := v.api.DeleteVHost(ctx, v.Name); err != nil {
		return fmt.Errorf("delete vhost %s: %w", v.Name, err)
	}
	return nil
}
