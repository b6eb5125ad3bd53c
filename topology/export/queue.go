package export

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/topology"
)

const (
	argQueueType     = "x-queue-type"
	argDeadExchange  = "x-dead-letter-exchange"
	argDeadKey       = "x-dead-letter-routing-key"
	argDeadStrategy  = "x-dead-letter-strategy"
	argDeliveryLimit = "x-delivery-limit"
	argOverflow      = "x-overflow"

	rejectPublish   = "reject-publish"
	longestDuration = 3650 * 24 * time.Hour
)

// take removes an argument and returns it, if it has the type and passes the tests.
func take[T any](arguments map[string]any, name string, tests ...func(T) bool) (T, bool) {
	v, ok := arguments[name].(T)
	if !ok || slices.ContainsFunc(tests, func(test func(T) bool) bool { return !test(v) }) {
		var none T
		return none, false
	}
	delete(arguments, name)
	return v, true
}

func between(least, most int64) func(int64) bool {
	return func(n int64) bool { return n >= least && n <= most }
}

func oneOf(words ...string) func(string) bool {
	return func(word string) bool { return slices.Contains(words, word) }
}

// queueFields turns each argument into the key that stands for it, drops those
// that the loader adds by itself, and withholds those that it must not add.
// What has no key, or a value that its key refuses, stays a raw argument.
//
// Nothing goes under defaults, where it would weaken the queues that are added later.
func queueFields(q topology.QueueObject, f *folding) fields {
	arguments := maps.Clone(q.Arguments)
	delete(arguments, argQueueType)
	var fs fields
	fs.addIf(q.Type != topology.Quorum, "type", text(string(q.Type)))
	fs.addIf(!q.Durable, "durable", "false")
	fs.addIf(q.AutoDelete, "auto_delete", "true")

	if delays := f.delays[q.Name]; len(delays) > 0 {
		fs.add("retry", "{delays: "+flow(delays, topology.FormatDuration)+"}")
	}
	auto := f.auto[q.Name]
	guarded := q.Type == topology.Quorum && q.Arguments[argDeadExchange] != nil
	deadLetter := deadLetterValue(arguments, auto, guarded && q.Arguments[argOverflow] == rejectPublish)
	fs.addIf(deadLetter != "auto" && (q.Type != topology.Stream || deadLetter != "none"), "dead_letter", deadLetter)

	if ttl, ok := take(arguments, "x-message-ttl", between(0, longestDuration.Milliseconds())); ok {
		fs.add("ttl", topology.FormatDuration(time.Duration(ttl)*time.Millisecond))
	}
	limited := q.Type != topology.Stream && (arguments["x-max-length"] != nil || arguments["x-max-length-bytes"] != nil)
	if n, ok := take(arguments, "x-max-length", between(0, math.MaxInt64)); ok {
		fs.add("max_length", value(n))
	}
	if n, ok := take(arguments, "x-max-length-bytes", between(0, math.MaxInt64)); ok {
		fs.add("max_bytes", size(n))
	}
	if overflow, ok := take(arguments, argOverflow, oneOf(rejectPublish, "drop-head", "reject-publish-dlx")); ok {
		fs.addIf(overflow != rejectPublish || !guarded && !limited, "overflow", overflow)
	} else {
		fs.addIf(arguments[argOverflow] == nil && (guarded || limited), "overflow", "unset")
	}
	if n, ok := take(arguments, "x-max-priority", between(0, math.MaxUint8)); ok {
		fs.add("max_priority", value(n))
	}
	if single, ok := take[bool](arguments, "x-single-active-consumer"); ok {
		fs.add("single_active_consumer", value(single))
	}
	const backstop = 1000
	if n, ok := take(arguments, argDeliveryLimit, between(-1, math.MaxInt64)); ok {
		fs.addIf(n != backstop || !guarded || !auto, "delivery_limit", value(n))
	} else {
		fs.addIf(arguments[argDeliveryLimit] == nil && guarded && auto, "delivery_limit", "unset")
	}
	fs.addTable("arguments", arguments)
	return fs
}

// deadLetterValue takes the dead-letter arguments. Under safe, the loader adds
// the at-least-once strategy by itself.
func deadLetterValue(arguments map[string]any, auto, safe bool) string {
	target, ok := take[string](arguments, argDeadExchange)
	if !ok {
		return "none"
	}
	withheld := safe && arguments[argDeadStrategy] == nil
	if safe {
		take(arguments, argDeadStrategy, oneOf("at-least-once"))
	}
	if auto {
		return "auto"
	}
	fs := fields{{"exchange", text(target)}}
	if key, ok := take[string](arguments, argDeadKey); ok {
		fs.add("key", text(key))
	}
	if strategy, ok := take(arguments, argDeadStrategy, oneOf("at-least-once", "at-most-once")); ok {
		fs.add("strategy", strategy)
	}
	fs.addIf(withheld, "strategy", "unset")
	return fs.flow()
}

// size writes a number of bytes in the largest unit that divides it.
func size(n int64) string {
	for _, unit := range []struct {
		name  string
		bytes int64
	}{{"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}} {
		if n > 0 && n%unit.bytes == 0 {
			return strconv.FormatInt(n/unit.bytes, 10) + unit.name
		}
	}
	return value(n)
}
