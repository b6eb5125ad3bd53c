package topology

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/amqproute/amqproute/topology/internal/arg"
)

var (
	queueKeys = []string{
		"type", "bindings", "retry", "dead_letter", "prefetch", "concurrency", "rate_limit", "timeout", "ttl",
		"max_length", "max_bytes", "overflow", "max_priority", "single_active_consumer", "delivery_limit",
		"durable", "auto_delete", "arguments", "external", "ignore",
	}
	deadLetterKeys  = []string{"exchange", "key", "strategy"}
	concurrencyKeys = []string{"min", "max"}

	queueTypes     = []string{string(Quorum), string(Classic), string(Stream)}
	overflowModes  = []string{arg.RejectPublish, arg.DropHead, arg.RejectPublishDead}
	deadStrategies = []string{arg.AtLeastOnce, arg.AtMostOnce}
)

// backstopLimit is the delivery limit of a queue with a dead queue. The consumer
// counts crashes itself, so only other clients' requeue loops get this far.
const backstopLimit = int64(1000)

// argumentKeys are the queue keys that each stand for one argument.
var argumentKeys = []struct {
	key, argument string
	decode        func(value) any
}{
	{"ttl", arg.TTL, func(v value) any { return v.duration(0).Milliseconds() }},
	{"max_length", arg.MaxLength, func(v value) any { return v.integer(0, math.MaxInt64) }},
	{"max_bytes", arg.MaxBytes, func(v value) any { n, _ := parsed(v, parseSize, "10MB"); return n }},
	{"overflow", arg.Overflow, func(v value) any { return v.choice(overflowModes...) }},
	{"max_priority", arg.MaxPriority, func(v value) any { return v.integer(0, math.MaxUint8) }},
	{"single_active_consumer", arg.SingleActive, func(v value) any { return v.boolean(false) }},
	{"delivery_limit", arg.DeliveryLimit, func(v value) any { return v.integer(-1, math.MaxInt64) }},
}

// decodeDefaults gathers the defaults of all files, which hold for all queues.
func (l *loader) decodeDefaults(files []mapping) {
	for _, file := range files {
		for _, e := range file.get("defaults").mapping("defaults", queueKeys) {
			if l.define("the default "+e.key, e.name.position()) {
				l.defaults = append(l.defaults, e)
				l.defaultValues += measure(e.node, e.source.anchored).values
			}
		}
	}
	l.buildQueue("", l.defaults, Position{}) // so that one which every queue overrides is still checked
}

func (l *loader) decodeQueue(e entry) *Queue {
	m := e.mapping("a queue", queueKeys)
	for _, d := range l.defaults {
		if !m.get(d.key).present() {
			m = append(m, d)
		}
	}
	l.spend(e.name.position(), l.defaultValues)
	q := l.buildQueue(e.key, m, e.name.position())
	l.spendObjects(q.Position, q.generatedObjects())
	l.topology.queues[q.Name] = q
	return q
}

func (l *loader) buildQueue(name string, m mapping, at Position) *Queue {
	q := &Queue{Origin: m.origin(at), Name: name, Type: Quorum}
	// Withholding a key is the same as not having it, but for the arguments that we add.
	keepsOverflow, keepsLimit := !m.get("overflow").is(unset), !m.get("delivery_limit").is(unset)
	m = slices.DeleteFunc(slices.Clone(m), func(e entry) bool { return e.is(unset) })

	if chosen := m.get("type").choice(queueTypes...); chosen != "" {
		q.Type = QueueType(chosen)
	}
	q.Durable = m.get("durable").boolean(true)
	q.AutoDelete = m.get("auto_delete").boolean(false)
	q.External = m.get("external").boolean(false)
	q.Bindings = l.decodeBindings(m.get("bindings"), &q.Origin)
	q.Retry = decodeRetry(m.get("retry"))
	q.Prefetch = int(m.get("prefetch").integer(1, math.MaxUint16))
	q.Concurrency = decodeConcurrency(m.get("concurrency"))
	q.RateLimit, _ = parsed(m.get("rate_limit"), ParseRate, "100/m")
	q.Timeout = m.get("timeout").duration(time.Millisecond)

	arguments := newArguments(m.get("arguments"), &q.Origin)
	for _, k := range argumentKeys {
		if v := m.get(k.key); v.present() {
			arguments.set(k.argument, v, k.decode(v))
		}
	}
	keepsStrategy := q.decodeDeadLetter(m.get("dead_letter"), arguments)
	if q.Arguments = arguments.table; q.Arguments == nil {
		q.Arguments = map[string]any{}
	}
	q.SingleActiveConsumer = q.Arguments[arg.SingleActive] == true
	if name != "" {
		l.checkRawArguments(q)
	}
	q.addSafeArguments(keepsOverflow, keepsStrategy, keepsLimit)
	return q
}

// checkRawArguments reports the raw arguments that contradict what we send.
func (l *loader) checkRawArguments(q *Queue) {
	if raw, ok := q.Arguments[arg.QueueType]; ok && raw != string(q.Type) {
		l.invalid(q.at(argumentKey(arg.QueueType)), ruleInvalidValue,
			fmt.Sprintf("%s contradicts the queue's type, %s", arg.QueueType, q.Type), fmt.Sprintf("write type: %v instead", raw))
	}
	if _, ok := q.Arguments[arg.DeadExchange]; ok && q.DeadLetter.Mode == Auto && !q.External {
		l.invalid(q.at(argumentKey(arg.DeadExchange)), ruleInvalidValue,
			arg.DeadExchange+" contradicts dead_letter: auto, the default", "write dead_letter: {exchange: NAME} instead")
	}
}

// addSafeArguments adds what keeps a queue from dropping messages, where the
// file has not chosen otherwise.
func (q *Queue) addSafeArguments(overflow, strategy, limit bool) {
	add := func(wanted bool, name string, content any) {
		if _, chosen := q.Arguments[name]; wanted && !chosen && !q.External {
			q.Arguments[name] = content
		}
	}
	q.Arguments[arg.QueueType] = string(q.Type)
	add(q.DeadLetter.Mode == Auto, arg.DeadExchange, Inlet(deadName(q.Name)))
	deadLetters := q.Type == Quorum && (q.DeadLetter.Mode == Auto || q.DeadLetter.Mode == Custom)
	add(overflow && (deadLetters || q.hasLengthLimit()), arg.Overflow, arg.RejectPublish)
	add(strategy && deadLetters && q.Arguments[arg.Overflow] == arg.RejectPublish, arg.DeadStrategy, arg.AtLeastOnce)
	add(limit && deadLetters && q.DeadLetter.Mode == Auto, arg.DeliveryLimit, backstopLimit)
	add(q.Type != Stream && q.Timeout > longTimeout, arg.ConsumerTimeout, q.consumerTimeout())
}

// longTimeout is the longest handler run that safely fits into the broker's
// default consumer timeout of 30 minutes, with its wait in the consumer.
const longTimeout = 25 * time.Minute

// consumerTimeout is how many milliseconds the broker should wait for an ack.
// A prefetched message waits out one run before its own.
func (q *Queue) consumerTimeout() int64 {
	return 2*q.Timeout.Milliseconds() + time.Minute.Milliseconds()
}

// decodeDeadLetter returns false if the file withholds the strategy.
func (q *Queue) decodeDeadLetter(v value, arguments *arguments) (keepsStrategy bool) {
	switch {
	case v.empty():
		if q.Type == Stream || q.External {
			q.DeadLetter.Mode = None
		}
	case v.isMapping():
		m := v.mapping("dead_letter", deadLetterKeys)
		exchange, key, strategy := m.require(v, "dead_letter", "exchange", "NAME"), m.get("key"), m.get("strategy")
		q.DeadLetter = DeadLetter{Mode: Custom, Exchange: exchange.shortText(), Key: key.shortText()}
		arguments.set(arg.DeadExchange, v, q.DeadLetter.Exchange)
		if key.present() {
			arguments.set(arg.DeadKey, key, q.DeadLetter.Key)
		}
		if strategy.is(unset) {
			return false
		}
		if strategy.present() {
			arguments.set(arg.DeadStrategy, strategy, strategy.choice(deadStrategies...))
		}
	case v.is("none"):
		q.DeadLetter.Mode = None
	case v.is("policy"):
		q.DeadLetter.Mode = ByPolicy
	case !v.is("auto"):
		v.reject("dead_letter is not auto, none, policy or a mapping", "write auto, none, policy, or {exchange: NAME}")
	}
	return true
}

func decodeConcurrency(v value) Concurrency {
	const most = math.MaxUint16 // a consumer cannot hold more messages than this
	if !v.isMapping() {
		n := int(v.integer(1, most))
		return Concurrency{n, n}
	}
	m := v.mapping("concurrency", concurrencyKeys)
	c := Concurrency{
		Min: max(int(m.get("min").integer(1, most)), 1),
		Max: int(m.require(v, "concurrency", "max", "64").integer(1, most)),
	}
	if c.Max > 0 && c.Min > c.Max {
		v.reject(fmt.Sprintf("min, %d, is more than max, %d", c.Min, c.Max), "swap them")
	}
	return c
}
