package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// Live is what a vhost holds.
type Live struct {
	VHost string
	// Missing is set if the vhost does not exist.
	Missing bool
	// BrokerVersion is the broker's release, such as 4.2.5. It is empty if unknown.
	BrokerVersion string
	// Objects are sorted by name. The broker's own exchanges are left out, and so
	// are the default exchange's bindings, and exclusive queues with theirs.
	Objects topology.Objects
	// Builtin names the amq.* exchanges.
	Builtin []string
	// Exclusive names the queues that belong to one connection.
	Exclusive []string

	// bindings is the API's whole list, which alone can identify one for deletion.
	bindings []management.Binding
	// exclusiveBindings lead to the queues in Exclusive.
	exclusiveBindings []topology.BindingObject
	// operatorPoliciesHidden is set if the user may not read them.
	operatorPoliciesHidden bool
	// exchangeTypes lists those that the broker has, and is nil if it does not say.
	exchangeTypes []string
}

// Read loads the vhost through the management API. It changes nothing, and
// needs only the management tag. A vhost that does not exist is no error.
func (r *Reconciler) Read(ctx context.Context) (*Live, error) {
	var checking sync.WaitGroup
	var wrongAPI error
	checking.Go(func() { wrongAPI = r.checkAPI(ctx) })
	live, err := r.read(ctx)
	checking.Wait()
	if err := cmp.Or(wrongAPI, err); err != nil {
		return nil, err
	}
	return live, nil
}

func (r *Reconciler) read(ctx context.Context) (*Live, error) {
	var (
		live      = &Live{VHost: r.vhost}
		exchanges []management.Exchange
		queues    []management.Queue
		errs      [5]error
		overview  management.Overview
		reading   sync.WaitGroup
	)
	listExchanges := sync.OnceValues(func() ([]management.Exchange, error) { return r.api.Exchanges(ctx, r.vhost) })
	reading.Go(func() { exchanges, errs[0] = listExchanges() })
	reading.Go(func() { queues, errs[1] = r.api.Queues(ctx, r.vhost) })
	reading.Go(func() { live.bindings, errs[2] = r.readBindings(ctx, listExchanges) })
	reading.Go(func() { errs[3] = r.readPolicies(ctx, live) })
	reading.Go(func() { overview, errs[4] = r.overview(ctx) })
	reading.Wait()
	live.BrokerVersion, live.exchangeTypes = overview.Version, overview.ExchangeTypes
	if err := cmp.Or(errs[:]...); errors.Is(err, management.ErrNotFound) {
		return &Live{VHost: r.vhost, Missing: true, BrokerVersion: live.BrokerVersion, exchangeTypes: live.exchangeTypes}, nil
	} else if err != nil {
		return nil, err
	}
	live.addExchanges(exchanges)
	live.addQueues(queues)
	live.addBindings()
	return live, nil
}

// readPolicies loads both kinds of policy. It does without the operator's if the
// broker shows them only to a user with a higher tag.
func (r *Reconciler) readPolicies(ctx context.Context, into *Live) error {
	var operator []management.Policy
	var operatorErr error
	var reading sync.WaitGroup
	reading.Go(func() { operator, operatorErr = r.api.OperatorPolicies(ctx, r.vhost) })
	policies, err := r.api.Policies(ctx, r.vhost)
	reading.Wait()
	into.Objects.Policies, into.Objects.OperatorPolicies = policyObjects(policies), policyObjects(operator)
	if into.operatorPoliciesHidden = errors.Is(operatorErr, ErrDenied); into.operatorPoliciesHidden {
		return err
	}
	return cmp.Or(err, operatorErr)
}

// readBindings asks for each exchange's bindings side by side, if there are many
// for each. The broker spends one core on a list, and this is its longest by far.
func (r *Reconciler) readBindings(ctx context.Context, listExchanges func() ([]management.Exchange, error)) ([]management.Binding, error) {
	const worthARequest = 50 // bindings
	pays := func(exchanges int) bool { return len(r.topo.Objects().Bindings) > worthARequest*exchanges }
	if r.topo == nil || !pays(1+len(r.topo.Objects().Exchanges)) {
		return r.api.Bindings(ctx, r.vhost)
	}
	exchanges, err := listExchanges()
	if err == nil && pays(len(exchanges)) {
		// The whole list settles any doubt, as over an exchange that has just gone.
		if bindings, err := r.api.BindingsFrom(ctx, r.vhost, exchanges); err == nil {
			return bindings, nil
		}
	}
	return r.api.Bindings(ctx, r.vhost)
}

// isBuiltin reports whether a name is one that only the broker can declare.
func isBuiltin(name string) bool { return strings.HasPrefix(name, "amq.") }

func (l *Live) addExchanges(exchanges []management.Exchange) {
	slices.SortFunc(exchanges, func(a, b management.Exchange) int { return cmp.Compare(a.Name, b.Name) })
	for _, e := range exchanges {
		if isBuiltin(e.Name) {
			l.Builtin = append(l.Builtin, e.Name)
		} else if e.Name != "" {
			l.Objects.Exchanges = append(l.Objects.Exchanges, topology.ExchangeObject{
				Name: e.Name, Type: routing.Kind(e.Type),
				Durable: e.Durable, AutoDelete: e.AutoDelete, Internal: e.Internal, Arguments: e.Arguments,
			})
		}
	}
}

func (l *Live) addQueues(queues []management.Queue) {
	slices.SortFunc(queues, func(a, b management.Queue) int { return cmp.Compare(a.Name, b.Name) })
	for _, q := range queues {
		if q.Exclusive {
			l.Exclusive = append(l.Exclusive, q.Name)
			continue
		}
		l.Objects.Queues = append(l.Objects.Queues, queueObject(q))
	}
}

func queueObject(q management.Queue) topology.QueueObject {
	return topology.QueueObject{
		Name: q.Name, Type: topology.QueueType(q.Type), Durable: q.Durable, AutoDelete: q.AutoDelete, Arguments: q.Arguments,
	}
}

func (l *Live) addBindings() {
	slices.SortFunc(l.bindings, func(a, b management.Binding) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Source, b.Source),
			cmp.Compare(a.RoutingKey, b.RoutingKey), cmp.Compare(a.PropertiesKey, b.PropertiesKey), cmp.Compare(a.DestinationType, b.DestinationType))
	})
	for _, listed := range l.bindings {
		switch b := bindingObject(listed); {
		case b.Source == "":
		case !b.ToExchange && l.isExclusive(b.Destination):
			l.exclusiveBindings = append(l.exclusiveBindings, b)
		default:
			l.Objects.Bindings = append(l.Objects.Bindings, b)
		}
	}
}

func (l *Live) isExclusive(queue string) bool {
	_, found := slices.BinarySearch(l.Exclusive, queue)
	return found
}

func bindingObject(b management.Binding) topology.BindingObject {
	return topology.BindingObject{
		Source: b.Source, Destination: b.Destination, ToExchange: b.DestinationType == "exchange",
		Key: b.RoutingKey, Arguments: b.Arguments,
	}
}

func policyObjects(policies []management.Policy) []topology.PolicyObject {
	slices.SortFunc(policies, func(a, b management.Policy) int { return cmp.Compare(a.Name, b.Name) })
	var objects []topology.PolicyObject
	for _, p := range policies {
		objects = append(objects, topology.PolicyObject{
			Name: p.Name, Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: p.Definition,
		})
	}
	return objects
}
