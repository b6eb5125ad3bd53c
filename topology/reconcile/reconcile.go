// Package reconcile makes a live vhost match a topology. It keeps no state of
// its own: every run reads the broker, compares, and acts on the difference.
//
// [Reconciler.Read] loads the vhost into the model that a file expands into,
// [Diff] compares the two without any I/O, and [Reconciler.Apply] carries out
// the resulting [Plan] and reads the broker back.
package reconcile

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

var (
	// ErrUnreachable means that the management API did not answer.
	ErrUnreachable = management.ErrUnreachable
	// ErrDenied means that the management API refused the login or the request.
	ErrDenied = management.ErrDenied

	errNoTopology = errors.New("reconcile: Config.Topology is nil, and only Read and Status work without one")
)

// Config says which broker to work on. Only URL is required.
type Config struct {
	// URL is the broker's AMQP URL, or several of one cluster with commas between them.
	URL string
	// ManagementURL is where the HTTP API is. By default it is on URL's host at
	// port 15672, or 15671 with HTTPS for amqps. It has URL's login unless it
	// gives its own.
	ManagementURL string
	// Topology is the wanted state. Read and Status work without one.
	Topology *topology.Topology
	// VHost chooses the vhost where neither URL nor Topology does.
	VHost string
	// TLS configures amqps and HTTPS connections.
	TLS *tls.Config
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Reconciler works on one vhost. It is safe for concurrent use, and holds an
// AMQP connection only during a call.
type Reconciler struct {
	topo   *topology.Topology
	vhost  string
	dialer *broker.Dialer
	api    *management.Client
	log    *slog.Logger
	// guessedAPI is set if the API's address was derived from the AMQP URL.
	guessedAPI bool
	// kept is set in the copy that a Watch works with.
	kept *keptConn
	// applying is set in the copy that Apply works with.
	applying bool
}

// New checks the configuration without touching the network.
func New(config Config) (*Reconciler, error) {
	vhost := config.VHost
	if config.Topology != nil && config.Topology.VHost != "" {
		if vhost != "" && vhost != config.Topology.VHost {
			return nil, fmt.Errorf("vhost %q was asked for, but the topology is for vhost %q", vhost, config.Topology.VHost)
		}
		vhost = config.Topology.VHost
	}
	dialer, err := broker.NewDialer(broker.Options{
		URL: config.URL, VHost: vhost, TLS: config.TLS, Name: broker.DefaultName("topology"), Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	api, err := management.ForBroker(config.ManagementURL, dialer.Endpoints(), config.TLS)
	if err != nil {
		return nil, err
	}
	return &Reconciler{
		topo: config.Topology, vhost: dialer.Endpoints()[0].VHost,
		dialer: dialer, api: api, log: dialer.Logger(), guessedAPI: config.ManagementURL == "",
	}, nil
}

// Close releases idle HTTP connections.
func (r *Reconciler) Close() { r.api.Close() }

// VHost returns the name of the vhost that r works on.
func (r *Reconciler) VHost() string { return r.vhost }

// checkAPI returns an error unless the management API answers. If its address
// was guessed, it must also be that of the broker in the AMQP URL: the usual
// port may belong to another one on the same host.
func (r *Reconciler) checkAPI(ctx context.Context) error {
	cluster, err := r.api.ClusterName(ctx)
	if errors.Is(err, management.ErrNotFound) {
		return fmt.Errorf("the management URL does not lead to RabbitMQ's API: %w", err)
	}
	if err != nil || !r.guessedAPI {
		return err
	}
	conn, release, err := r.borrow(ctx)
	if errors.Is(err, broker.ErrAccess) {
		// The vhost may be yet to create. The usual ports go together.
		if port := r.dialer.Endpoints()[0].Port; port == 5672 || port == 5671 {
			return nil
		}
		return fmt.Errorf("%w; if the vhost is yet to be created, give this broker's management URL", err)
	} else if err != nil {
		return err
	}
	defer release()
	if name, ok := conn.Properties["cluster_name"].(string); ok && name != cluster {
		return fmt.Errorf("the broker at %s is cluster %q, but the management API on the usual port belongs to cluster %q: "+
			"give this broker's management URL", conn.Endpoint.Addr(), name, cluster)
	}
	return nil
}
