package consumer

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

const (
	// lookupTimeout bounds the wait of a failed message for the management API.
	lookupTimeout = 5 * time.Second
	// lookupInterval is how long an answer of the API stands. Each failure in a row
	// doubles it, up to maxLookupInterval, so that a silent API costs handlers little.
	lookupInterval    = 10 * time.Second
	maxLookupInterval = 10 * time.Minute
)

// settingsReader reads the settings of a vhost's queues from the management API.
// AMQP does not show them, and to reject a message on the chance that its queue
// has a dead-letter exchange would lose it where there is none.
type settingsReader struct {
	api   *management.Client
	vhost string
}

// newSettingsReader returns nil if it is not known where the API is. The usual
// port is assumed only beside the usual AMQP port: a broker on another one may
// share its host with a second broker, whose policies are not ours.
func newSettingsReader(url string, endpoints []broker.Endpoint, config *tls.Config) (*settingsReader, error) {
	if url == "" && slices.ContainsFunc(endpoints, func(e broker.Endpoint) bool { return e.Port != 5672 && e.Port != 5671 }) {
		return nil, nil //nolint:nilnil // a consumer works without one
	}
	api, err := management.ForBroker(url, endpoints, config)
	return &settingsReader{api, endpoints[0].VHost}, err
}

// read returns a queue's settings and the bindings that lead to it.
func (r *settingsReader) read(ctx context.Context, name string) (topology.QueueSettings, []topology.BindingObject, error) {
	defer r.api.Close() // the next request is a long way off
	var (
		queue              management.Queue
		listed             []management.Binding
		policies, operator []management.Policy
	)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { queue, err = r.api.Queue(ctx, r.vhost, name); return err })
	group.Go(func() (err error) { listed, err = r.api.QueueBindings(ctx, r.vhost, name); return err })
	group.Go(func() (err error) { policies, err = r.api.Policies(ctx, r.vhost); return err })
	group.Go(func() (err error) {
		// A broker may keep these to administrators. They never set a dead-letter exchange.
		if operator, err = r.api.OperatorPolicies(ctx, r.vhost); errors.Is(err, management.ErrDenied) {
			return nil
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return topology.QueueSettings{}, nil, err
	}
	bindings := make([]topology.BindingObject, len(listed))
	for i, b := range listed {
		bindings[i] = topology.BindingObject{Source: b.Source, Key: b.RoutingKey}
	}
	resolver := (&topology.Objects{Policies: policyObjects(policies), OperatorPolicies: policyObjects(operator)}).Resolver()
	settings := resolver.Queue(topology.QueueObject{Name: name, Type: topology.QueueType(queue.Type), Arguments: queue.Arguments})
	return settings, bindings, resolver.Err()
}

func policyObjects(policies []management.Policy) []topology.PolicyObject {
	objects := make([]topology.PolicyObject, len(policies))
	for i, p := range policies {
		objects[i] = topology.PolicyObject{Name: p.Name, Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: p.Definition}
	}
	return objects
}

// liveSettings is what the broker has told about one queue. All the plans of
// that queue share it.
type liveSettings struct {
	reader *settingsReader // nil if there is no API to ask
	queue  string
	log    *slog.Logger

	// parking never goes back to nil, since a message that has been judged on it
	// would then be rejected. A copy is confirmed, so an outdated place loses nothing.
	parking       atomic.Pointer[topology.Parking]
	deliveryLimit atomic.Pointer[int64]

	mu       sync.Mutex // held during a lookup
	asked    time.Time
	interval time.Duration // until the next lookup
	warned   bool
}

// refresh asks the broker, unless it has just been asked. It blocks for up to lookupTimeout.
func (s *liveSettings) refresh(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader == nil || time.Since(s.asked) < s.interval {
		return
	}
	lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	settings, bindings, err := s.reader.read(lookup, s.queue)
	s.asked = time.Now()
	if err != nil {
		if !s.warned && ctx.Err() == nil {
			s.log.Warn("cannot ask the broker whether the queue has a dead-letter exchange; name one in the topology, or check the management URL", "error", err)
		}
		s.warned, s.interval = true, min(max(2*s.interval, lookupInterval), maxLookupInterval)
		return
	}
	s.warned, s.interval = false, lookupInterval
	if settings.Type.Value == topology.Quorum {
		s.deliveryLimit.Store(&settings.DeliveryLimit.Value)
	}
	if parking, ok := settings.Parking(s.queue, bindings); ok {
		s.parking.Store(&parking)
	}
}
