package topology

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// version is a RabbitMQ version. The zero value stands for an unknown one.
type version [3]int

// parseVersion reads a version. The parts left out are taken as the latest.
func parseVersion(text string) (version, error) {
	if text == "" {
		return version{}, nil
	}
	v := version{0, math.MaxInt, math.MaxInt}
	for i, part := range strings.Split(strings.TrimPrefix(text, "v"), ".") {
		n, err := strconv.Atoi(part)
		if err != nil || i >= len(v) || n < 0 || i == 0 && n < 3 {
			return version{}, fmt.Errorf("%q is not a RabbitMQ version such as 4.2 or 3.13.7", text)
		}
		v[i] = n
	}
	return v, nil
}

// before reports whether v is known, and older than another version.
func (v version) before(other version) bool {
	return v != version{} && slices.Compare(v[:], other[:]) < 0
}

func (v version) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]), ".0")
}

// removed reports the use of something that the broker refuses from a version on.
func (c *checker) removed(since version, o *Origin, key, what, fix string) {
	severity := SeverityError
	if c.broker == (version{}) {
		severity, fix = SeverityWarning, fix+"; or name your older version with --broker-version"
	}
	if !c.broker.before(since) {
		c.flag(severity, o, key, ruleBrokerVersion, fmt.Sprintf("RabbitMQ %s and later refuse %s", since, what), fix)
	}
}

// added reports the use of something that the broker lacks before a version.
func (c *checker) added(since version, o *Origin, key, effect, fix string) {
	if c.broker.before(since) {
		c.fail(o, key, ruleBrokerVersion, fmt.Sprintf("before %s, RabbitMQ %s", since, effect), fix)
	}
}

func (c *checker) checkVersions() {
	for _, q := range c.Queues {
		if !q.External {
			c.checkQueueVersion(q)
		}
	}
	for _, b := range c.allBindings() {
		hashes := slices.DeleteFunc(routing.Words(b.Key), func(word string) bool { return word != "#" })
		if len(hashes) > 2 && c.kind(b.Exchange) == routing.Topic {
			c.removed(version{4, 3, 5}, &b.Origin, "", "a binding with more than two #", "split or simplify the pattern")
		}
	}
	for _, p := range c.Policies {
		if slices.ContainsFunc(slices.Collect(maps.Keys(p.Definition)), func(key string) bool { return strings.HasPrefix(key, "ha-") }) {
			c.removed(version{4, 0, 0}, &p.Origin, "definition", "the ha- keys of mirrored queues", "remove them and use quorum queues")
		}
		if slices.Contains([]string{"classic_queues", "quorum_queues", "streams"}, p.ApplyTo) {
			c.added(version{3, 12, 0}, &p.Origin, "apply_to", "refuses apply_to: "+p.ApplyTo, "write apply_to: queues")
		}
	}
}

func (c *checker) checkQueueVersion(q *Queue) {
	if !q.Durable && q.Type == Classic {
		c.removed(version{4, 3, 0}, &q.Origin, "durable", "a queue that is not durable, by default", "make it durable, with x-expires if it should go away")
	}
	for _, name := range []string{"x-queue-master-locator", "x-queue-mode"} {
		if q.Arguments[name] != nil {
			c.removed(version{4, 3, 0}, &q.Origin, argumentKey(name), name, "remove it")
		}
	}
	if q.Arguments["x-queue-version"] == int64(1) {
		c.removed(version{4, 3, 0}, &q.Origin, argumentKey("x-queue-version"), "x-queue-version 1", "remove it")
	}
	if name := "x-queue-leader-locator"; q.Type == Classic && q.Arguments[name] != nil {
		c.added(version{4, 0, 0}, &q.Origin, argumentKey(name), "refuses "+name+" on a classic queue", "remove it")
	}
	if q.Arguments[arg.DeliveryLimit] == int64(-1) {
		c.added(version{4, 0, 0}, &q.Origin, argumentKey(arg.DeliveryLimit), "does not read -1 as no limit", "write a large number, such as 1000000")
	}
	if q.Arguments[arg.DeadStrategy] != nil || len(q.Retry.Delays) > 0 {
		c.added(version{3, 10, 0}, &q.Origin, "", "has no at-least-once dead-lettering, which this queue relies on", "upgrade the broker")
	}
}
