package export

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

const longestDuration = 3650 * 24 * time.Hour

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
func queueFields(q topology.QueueObject, f *folding, byPolicy bool) fields {
	arguments := maps.Clone(q.Arguments)
	delete(arguments, arg.QueueType)
	var fs fields
	fs.addIf(q.Type != topology.Quorum, "type", text(string(q.Type)))
	fs.addIf(!q.Durable, "durable", "false")
	fs.addIf(q.AutoDelete, "auto_delete", "true")

	if delays := f.delays[q.Name]; len(delays) > 0 {
		fs.add("retry", "{delays: "+flow(delays, topology.FormatDuration)+"}")
	}
	auto := f.auto[q.Name]
	guarded := q.Type == topology.Quorum && q.Arguments[arg.DeadExchange] != nil
	deadLetter := deadLetterValue(arguments, auto, guarded && q.Arguments[arg.Overflow] == arg.RejectPublish)
	if byPolicy {
		deadLetter = "policy"
	}
	fs.addIf(deadLetter != "auto" && (q.Type != topology.Stream || deadLetter != "none"), "dead_letter", deadLetter)

	if ttl, ok := take(arguments, arg.TTL, between(0, longestDuration.Milliseconds())); ok {
		fs.add("ttl", topology.FormatDuration(time.Duration(ttl)*time.Millisecond))
	}
	limited := q.Type != topology.Stream && (arguments[arg.MaxLength] != nil || arguments[arg.MaxBytes] != nil)
	if n, ok := take(arguments, arg.MaxLength, between(0, math.MaxInt64)); ok {
		fs.add("max_length", value(n))
	}
	if n, ok := take(arguments, arg.MaxBytes, between(0, math.MaxInt64)); ok {
		fs.add("max_bytes", size(n))
	}
	if overflow, ok := take(arguments, arg.Overflow, oneOf(arg.RejectPublish, arg.DropHead, arg.RejectPublishDead)); ok {
		fs.addIf(overflow != arg.RejectPublish || !guarded && !limited, "overflow", overflow)
	} else {
		fs.addIf(arguments[arg.Overflow] == nil && (guarded || limited), "overflow", "unset")
	}
	if n, ok := take(arguments, arg.MaxPriority, between(0, math.MaxUint8)); ok {
		fs.add("max_priority", value(n))
	}
	if single, ok := take[bool](arguments, arg.SingleActive); ok {
		fs.add("single_active_consumer", value(single))
	}
	const backstop = 1000
	if n, ok := take(arguments, arg.DeliveryLimit, between(-1, math.MaxInt64)); ok {
		fs.addIf(n != backstop || !guarded || !auto, "delivery_limit", value(n))
	} else {
		fs.addIf(arguments[arg.DeliveryLimit] == nil && guarded && auto, "delivery_limit", "unset")
	}
	fs.addTable("arguments", arguments)
	return fs
}

// deadLetterValue takes the dead-letter arguments. Under safe, the loader adds
// the at-least-once strategy by itself.
func deadLetterValue(arguments map[string]any, auto, safe bool) string {
	target, ok := take[string](arguments, arg.DeadExchange)
	if !ok {
		return "none"
	}
	withheld := safe && arguments[arg.DeadStrategy] == nil
	if safe {
		take(arguments, arg.DeadStrategy, oneOf(arg.AtLeastOnce))
	}
	if auto {
		return "auto"
	}
	fs := fields{{"exchange", text(target)}}
	if key, ok := take[string](arguments, arg.DeadKey); ok {
		fs.add("key", text(key))
	}
	if strategy, ok := take(arguments, arg.DeadStrategy, oneOf(arg.AtLeastOnce, arg.AtMostOnce)); ok {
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
