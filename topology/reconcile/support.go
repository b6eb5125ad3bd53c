package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

// The deprecated features that a queue can use. A broker's configuration may
// permit or deny each, whatever its version does by default.
const (
	featureTransient     = "transient_nonexcl_queues"
	featureMasterLocator = "queue_master_locator"
	argMasterLocator     = "x-queue-master-locator"
)

// plugins names the well-known plugins, by the exchange types and policy keys that they add.
var plugins = map[string]string{
	string(consistentHash):    "rabbitmq_consistent_hash_exchange",
	string(modulusHash):       "rabbitmq_sharding",
	"x-delayed-message":       "rabbitmq_delayed_message_exchange",
	"x-jms-topic":             "rabbitmq_jms_topic_exchange",
	"x-random":                "rabbitmq_random_exchange",
	"x-recent-history":        "rabbitmq_recent_history_exchange",
	"federation-upstream":     "rabbitmq_federation",
	"federation-upstream-set": "rabbitmq_federation",
	"shards-per-node":         "rabbitmq_sharding",
}

// pluginFor names the plugin that adds an exchange type or a policy key.
func pluginFor(name string) string {
	if plugin, ok := plugins[name]; ok {
		return "the plugin " + plugin
	}
	return "the plugin that adds it"
}

// abilities is what is known of a broker. What it would not tell is left empty,
// and then rules nothing out.
type abilities struct {
	version       string
	exchangeTypes []string
	permits       map[string]bool // by deprecated feature
}

var releaseNumber = regexp.MustCompile(`^\d+\.\d+\.\d+`)

// versionOf returns the release that a connection leads to, without a suffix such as -beta.1.
func versionOf(conn *broker.Conn) string {
	version, _ := conn.Properties["version"].(string)
	return releaseNumber.FindString(version)
}

// withheld reports whether the API lacks an endpoint, or keeps it from this user.
func withheld(err error) bool {
	return errors.Is(err, ErrDenied) || errors.Is(err, management.ErrNotFound)
}

// overview falls back on AMQP, which tells every user the version.
func (r *Reconciler) overview(ctx context.Context) (management.Overview, error) {
	overview, err := r.api.Overview(ctx)
	if !withheld(err) {
		overview.Version = releaseNumber.FindString(overview.Version)
		return overview, err
	}
	if conn, release, err := r.borrow(ctx); err == nil {
		defer release()
		overview.Version = versionOf(conn)
	}
	return overview, ctx.Err()
}

// declares reports whether a change gives the broker new settings to accept.
func declares(c *Change) bool {
	return c.Refusal == "" && c.Kind != VHost && (c.Action == Create || c.Differences != nil)
}

// checkSupport refuses the changes that the broker's version, plugins,
// configuration or limits rule out. It changes nothing on the broker.
func (r *Reconciler) checkSupport(ctx context.Context, d *comparison) error {
	changes := filter(slices.Collect(d.plan.all), declares)
	if len(changes) == 0 {
		return nil
	}
	can := abilities{version: d.live.BrokerVersion, exchangeTypes: d.live.exchangeTypes}
	if slices.ContainsFunc(changes, usesDeprecatedFeature) {
		var err error
		if can.permits, err = r.api.DeprecatedFeatures(ctx); err != nil && !withheld(err) {
			return err
		}
	}
	for _, c := range changes {
		if c.Kind == Policy {
			r.checkPolicy(ctx, d, c, can)
		} else {
			can.judge(r.topo, c)
		}
	}
	return r.checkQueueLimit(ctx, d)
}

func usesDeprecatedFeature(c *Change) bool {
	return c.Kind == Queue && (!c.queue.Durable || c.queue.Arguments[argMasterLocator] != nil)
}

// judge refuses an exchange, a queue or a binding that the broker would refuse.
func (a abilities) judge(topo *topology.Topology, c *Change) {
	var objects topology.Objects
	switch {
	case c.Kind == Exchange:
		if reason := a.exchangeRefusal(c.exchange); reason != "" {
			c.unsupported(reason)
		}
		return
	case c.Kind == Binding:
		objects.Bindings = []topology.BindingObject{*c.binding}
	case a.denies(featureTransient) && !c.queue.Durable:
		c.unsupported("this broker denies queues that are not durable: make it durable, with x-expires if it should go away")
		return
	case a.denies(featureMasterLocator) && c.queue.Arguments[argMasterLocator] != nil:
		c.unsupported("this broker denies " + argMasterLocator + ": remove it")
		return
	default:
		objects.Queues = []topology.QueueObject{a.withoutPermittedFeatures(*c.queue)}
	}
	a.refuseFor(c, topo.Refusals(a.version, objects))
}

func (a abilities) denies(feature string) bool {
	permitted, known := a.permits[feature]
	return known && !permitted
}

// withoutPermittedFeatures hides from the rules about versions what this broker is set to permit.
func (a abilities) withoutPermittedFeatures(q topology.QueueObject) topology.QueueObject {
	q.Durable = q.Durable || a.permits[featureTransient]
	if a.permits[featureMasterLocator] {
		q.Arguments = maps.Clone(q.Arguments)
		delete(q.Arguments, argMasterLocator)
	}
	return q
}

func (a abilities) exchangeRefusal(e *topology.ExchangeObject) string {
	if a.exchangeTypes != nil && !slices.Contains(a.exchangeTypes, string(e.Type)) {
		return fmt.Sprintf("this broker has no exchange type %s: enable %s, or choose one of %s",
			e.Type, pluginFor(string(e.Type)), strings.Join(a.exchangeTypes, ", "))
	}
	property, byProperty := e.Arguments["hash-property"]
	name, _ := property.(string)
	switch {
	case e.Type == "x-delayed-message" && e.Arguments["x-delayed-type"] == nil:
		return "a delayed-message exchange needs the argument x-delayed-type: name the type that it routes as"
	case e.Type != consistentHash || !byProperty:
	case e.Arguments["hash-header"] != nil:
		return "a consistent-hash exchange refuses hash-header together with hash-property: remove one"
	case !slices.Contains([]string{"correlation_id", "message_id", "timestamp"}, name):
		return "a consistent-hash exchange refuses this hash-property: write correlation_id, message_id or timestamp"
	}
	return ""
}

// refuseFor refuses a change if any of the problems is an error.
func (a abilities) refuseFor(c *Change, problems []topology.Problem) {
	var reasons []string
	for _, p := range problems {
		if p.Severity == topology.SeverityError {
			reasons = append(reasons, p.Message+": "+p.Fix)
		}
	}
	if reasons != nil {
		c.unsupported(fmt.Sprintf("the broker is version %s, and %s", a.version, strings.Join(reasons, "; ")))
	}
}

// unknownKeys finds the keys in the broker's objection to settings that it does not know.
var unknownKeys = regexp.MustCompile(`\{<<"([^"]*)">>,`)

// checkPolicy lets the broker judge a policy, since nothing else shows which keys
// its plugins add. For a user who may not ask, the rules of the file decide.
func (r *Reconciler) checkPolicy(ctx context.Context, d *comparison, c *Change, can abilities) {
	problems := r.topo.Refusals(can.version, topology.Objects{Policies: []topology.PolicyObject{*c.policy}})
	if can.refuseFor(c, problems); c.Unsupported {
		return
	}
	objections, err := r.api.PolicyObjections(ctx, r.vhost, apiPolicy(c.policy))
	switch {
	case errors.Is(err, ErrDenied) && r.applying && !d.live.Missing:
		c.Refusal = "this user may not write policies: give it the policymaker tag, or the administrator tag if it has that one"
	case err != nil:
		doubt := func(text string) { d.plan.Warnings = append(d.plan.Warnings, "not verified: "+c.Object()+": "+text) }
		for _, p := range problems {
			doubt(p.Message)
		}
		for _, key := range slices.Sorted(maps.Keys(c.policy.Definition)) {
			if plugins[key] != "" {
				doubt(key + " needs " + pluginFor(key))
			}
		}
	case len(objections) > 0:
		c.unsupported(explainObjections(strings.Join(objections, " ")))
	}
}

func explainObjections(objections string) string {
	if !strings.Contains(objections, "not recognised policy settings") || !unknownKeys.MatchString(objections) {
		return "the broker refuses it: " + objections
	}
	var reasons []string
	for _, match := range unknownKeys.FindAllStringSubmatch(objections, -1) {
		reasons = append(reasons, fmt.Sprintf("this broker has no policy key %s: remove it, or enable %s", match[1], pluginFor(match[1])))
	}
	return strings.Join(reasons, "; ")
}
